"""Cases with known answers, each replayed in many orders of its steps."""

import json
from collections import Counter

import testtools
import yaml

from tests.cases import answers, replay
from tests.support import paths

CASES = paths.ROOT / "tests" / "cases"


class CasesTest(testtools.TestCase):
    def check(self, path):
        case = yaml.safe_load(path.read_text())
        plan = answers.to(case)
        expected = case["expect"]

        for word in expected.pop("refusal_names", ()):
            self.assertIn(word, json.dumps(plan["refusal"]))
        found = {"outcome": plan["outcome"]}
        if plan["outcome"] in ("planned", "partial"):
            found |= self.replayed(case, plan)
        else:
            self.assertEqual([], plan["steps"])
        self.assertEqual(expected, {key: found.get(key) for key in expected})

    def replayed(self, case, plan):
        world = answers.world(case)
        everyone = replay.judge(world, plan)
        end = [copy for copy in everyone if "/" in copy.id]
        actions = Counter(step["action"] for step in plan["steps"])
        expected = case["expect"]
        found = {
            "moves": sum(actions[move] for move in replay.MOVES),
            "stranded": sum(not world.usable(c.host, "") for c in everyone),
            "actions": {a: actions[a] for a in expected.get("actions", ())},
            "hosts": {
                c.id: c.host
                for c in everyone
                if c.id in expected.get("hosts", ())
            },
        }
        for level in ("host", "rack", "zone"):
            sizes = Counter(world.domain(copy.host, level) for copy in end)
            found[f"per_{level}"] = sorted(sizes.values(), reverse=True)
        return found

    def test_the_judge_rejects_a_plan_that_breaks_a_rule(self):
        case = yaml.safe_load((CASES / "place/two-per-host.yaml").read_text())
        plan = answers.to(case)
        for entry in plan["steps"] + plan["servers"]:
            entry["host"] = "h1"

        self.assertRaises(replay.Wrong, self.replayed, case, plan)


def _add_test(path):
    name = f"test_{path.parent.name}_{path.stem.replace('-', '_')}"
    setattr(CasesTest, name, lambda self: self.check(path))


for _path in sorted(CASES.glob("*/*.yaml")):
    _add_test(_path)
