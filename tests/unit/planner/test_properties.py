"""The planner and its verifier against an exhaustive search."""

import dataclasses
import itertools
import json
import os
import subprocess
import sys
from unittest import mock

import hypothesis
import testtools
from hypothesis import assume, given
from hypothesis import strategies as st

from bayplan.planner import verify
from bayplan.planner.placement import search
from tests.support import paths
from tests.unit import builders as b
from tests.unit.planner import strategies
from tests.unit.planner.oracle import Oracle

_PRINT_PLANS = """
import json, sys
from tests.unit import builders
for case in json.load(sys.stdin):
    print(builders.plan(*case))
"""

# For properties that only a request with a layout can show.
_choosy = hypothesis.settings(
    suppress_health_check=[
        hypothesis.HealthCheck.too_slow,
        hypothesis.HealthCheck.filter_too_much,
    ]
)


def _settled(case):
    """Leave the cases in which existing servers must move to test_updates."""
    oracle = Oracle(*case)
    assume(not oracle.needs_moves())
    return oracle


class DecisionTest(testtools.TestCase):
    def assert_sound(self, oracle, plan):
        if plan.outcome == "planned":
            self.assertEqual([], list(oracle.faults(b.layout(plan))))
        else:
            self.assertEqual((), plan.steps)

    @given(strategies.cases())
    def test_a_request_is_planned_exactly_when_a_layout_exists(self, case):
        oracle, plan = _settled(case), b.plan(*case)

        self.assertEqual(oracle.outcome(), plan.outcome)
        self.assert_sound(oracle, plan)

    @given(strategies.cases())
    def test_a_quick_answer_may_be_undecided_but_is_never_wrong(self, case):
        oracle, plan = _settled(case), b.plan(*case, quick=True)

        self.assertIn(plan.outcome, (oracle.outcome(), "undecided"))
        self.assert_sound(oracle, plan)

    @given(strategies.cases(), st.sampled_from([0, 600_000]), st.booleans())
    def test_the_later_tiers_decide_as_well_with_no_greedy_start(
        self, case, local_work, patterns_first
    ):
        def place(problem, budget, start=None):
            return start or [[] for _ in problem.needs]

        with mock.patch.multiple(
            search,
            greedy=mock.Mock(place=place),
            _LOCAL_WORK=local_work,
            _LOCAL_HOSTS=1,
            _PATTERN_ROUND=0 if patterns_first else 2,
        ):
            oracle, plan = _settled(case), b.plan(*case)

        self.assertEqual(oracle.outcome(), plan.outcome)
        self.assert_sound(oracle, plan)

    @_choosy
    @given(strategies.cases(soft_rules=1))
    def test_a_lone_soft_rule_falls_as_little_short_as_it_can(self, case):
        oracle, rule = Oracle(*case), case.manifest["rules"][0]
        assume(oracle.outcome() == "planned")

        plan = b.plan(*case)

        short = sum(shortfall.servers for shortfall in plan.shortfalls)
        self.assertEqual(oracle.shortfall(rule, b.layout(plan)), short)
        for layout in oracle.layouts() if short else ():
            self.assertLessEqual(short, oracle.shortfall(rule, layout), layout)


class RepeatabilityTest(testtools.TestCase):
    @given(strategies.cases(), st.randoms())
    def test_the_order_of_a_document_changes_nothing(self, case, random):
        def shuffled(items):
            if isinstance(items, dict):
                return dict(shuffled(list(items.items())))
            return random.sample(items, len(items))

        def gist(plan):
            servers = sorted(plan.servers, key=lambda server: server.id)
            return dataclasses.replace(plan, servers=servers, steps=())

        snapshot = case.snapshot | {
            key: shuffled(case.snapshot[key])
            for key in ("hosts", "servers", "flavors", "holds")
        }
        manifest = case.manifest | {
            "groups": shuffled(case.manifest["groups"])
        }

        self.assertEqual(gist(b.plan(*case)), gist(b.plan(snapshot, manifest)))

    def test_every_process_makes_the_same_plans(self):
        cases = []
        given(strategies.cases())(lambda case: cases.append(case))()

        first, second = (
            subprocess.run(
                [sys.executable, "-c", _PRINT_PLANS],
                input=json.dumps(cases),
                env=os.environ | {"PYTHONHASHSEED": seed},
                cwd=paths.ROOT,
                capture_output=True,
                text=True,
                check=True,
            ).stdout.splitlines()
            for seed in ("1", "2")
        )

        self.assertEqual(len(cases), len(first))
        self.assertEqual(first, second)


class VerifierTest(testtools.TestCase):
    @_choosy
    @given(strategies.cases(), st.data())
    def test_it_agrees_with_the_oracle_on_any_layout(self, case, data):
        oracle = Oracle(*case)
        assume(oracle.missing and not oracle.needs_moves())
        cloud, deployment = b.read(*case)
        any_layout = strategies.layouts(case, oracle.missing)
        layouts = data.draw(st.lists(any_layout, min_size=5, max_size=5))

        for layout in [*layouts, *itertools.islice(oracle.layouts(), 5)]:
            plan = b.plan_to(cloud, deployment, layout)
            faults = verify.faults(cloud, deployment, plan)

            expected = list(oracle.faults(layout))
            self.assertEqual(bool(expected), bool(faults), (expected, faults))

    @given(strategies.cases(soft_rules=1), st.data())
    def test_it_counts_a_shortfall_as_the_oracle_does(self, case, data):
        oracle, rule = Oracle(*case), case.manifest["rules"][0]
        cloud, deployment = b.read(*case)
        layout = data.draw(strategies.layouts(case, oracle.missing))

        plan = b.plan_to(cloud, deployment, layout)
        shortfalls = verify.shortfalls(cloud, deployment, plan)

        self.assertEqual(
            oracle.shortfall(rule, layout), sum(s.servers for s in shortfalls)
        )
