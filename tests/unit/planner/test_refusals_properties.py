"""Refusals of small random requests, judged by exhaustive search."""

import copy
import json
import re

import hypothesis
import testtools
from hypothesis import strategies as st

from bayplan.formats import plan as plan_format
from bayplan.formats.text import plans as plan_text
from tests.unit import builders as b
from tests.unit.planner import strategies
from tests.unit.planner.fixing import changed
from tests.unit.planner.oracle import Guest, Oracle


class Judge(Oracle):
    """An oracle that knows of orphans, and of room that has been freed."""

    def __init__(self, snapshot, manifest):
        super().__init__(snapshot, manifest)
        for host, consumers in snapshot.get("allocations", {}).items():
            self.shadows += (
                Guest(name, host, sizes) for name, sizes in consumers.items()
            )


class Within(Judge):
    """An oracle that heeds only some limits."""

    def __init__(self, case, causes):
        snapshot, manifest = copy.deepcopy(case)
        manifest["rules"] = [
            rule for rule in manifest["rules"] if rule["name"] in causes
        ]
        for name, group in manifest["groups"].items():
            if f"{name}.zones" not in causes:
                group.pop("zones", None)
            if not any(c.startswith("server-group:") for c in causes):
                group.pop("server_group", None)
        if "quota" not in causes:
            snapshot.pop("quota", None)
        for host in snapshot["hosts"].values():
            for name in {"VCPU", "MEMORY_MB"}.difference(causes):
                host["capacity"][name] = 10**6
        super().__init__(snapshot, manifest)
        # The domains that a spread covers are part of the rule.
        self._open_domains = Oracle(*case)._open_domains

    def has_layout(self):
        return next(self.layouts(), None) is not None


@st.composite
def refused(draw):
    snapshot, manifest = case = draw(strategies.cases())
    if draw(st.integers(0, 3)) == 3:
        host = draw(st.sampled_from(sorted(snapshot["hosts"])))
        sizes = {"VCPU": draw(st.integers(1, 8)), "MEMORY_MB": 1024}
        snapshot["allocations"] = {host: {"lost": sizes}}
    hypothesis.assume(Judge(snapshot, manifest).outcome() == "refused")
    return case


def written(snapshot, manifest, quick=False):
    return plan_format.write(b.plan(snapshot, manifest, quick))


class Conflicts(testtools.TestCase):
    @hypothesis.given(refused())
    def test_a_conflict_is_one_and_needs_all_its_parts(self, case):
        refusal = b.plan(*case).refusal
        causes = set(refusal.conflict)
        self.assertFalse(Within(case, causes).has_layout())
        self.assertTrue(refusal.minimal or refusal.code == "quota")
        for cause in causes if refusal.minimal else ():
            self.assertTrue(Within(case, causes - {cause}).has_layout(), cause)

    @hypothesis.given(refused())
    def test_a_quick_refusal_is_true_too(self, case):
        if refusal := b.plan(*case, quick=True).refusal:
            self.assertFalse(Within(case, refusal.conflict).has_layout())
            self.assertEqual((), refusal.fixes)

    @hypothesis.given(refused())
    def test_the_words_are_sound_and_blame_no_other_rule(self, case):
        refusal = written(*case)["refusal"]
        fixes = [f for f in refusal["fixes"] if f["code"] != "several"]
        words = json.dumps(refusal | {"fixes": fixes})
        named = set(re.findall(r"rule\d|server-group:sg[@a-z]*", words))
        self.assertLessEqual(named, set(refusal["conflict"]))
        self.assertNotRegex(
            refusal["message"],
            r"\b1 (more |new )?(`\w+` )?(\w+s|have|are)\b(?<!has)(?<!is)"
            r"|\b0 |-\d|  |None",
        )


class Fixes(testtools.TestCase):
    @hypothesis.given(refused())
    def test_each_fix_places_the_request(self, case):
        for fix in written(*case)["refusal"]["fixes"]:
            plan = b.plan(*changed(case, fix["changes"]))
            self.assertEqual("planned", plan.outcome, fix)

    @hypothesis.given(refused())
    def test_a_rule_or_a_count_changes_no_more_than_it_must(self, case):
        for fix in written(*case)["refusal"]["fixes"]:
            match fix["code"], fix["changes"]:
                case "relax-rule", [{"rule": name, **setting}]:
                    ((key, value),) = setting.items()
                    milder = [{"rule": name, key: value - 1}]
                case "lower-count", [{"group": name, "count": count}]:
                    before = case.manifest["groups"][name]["count"]
                    milder = [
                        {"group": name, "count": more}
                        for more in range(count + 1, before)
                    ]
                case _:
                    continue
            for change in milder:
                outcome = Judge(*changed(case, [change])).outcome()
                self.assertNotEqual("planned", outcome, fix)

    @hypothesis.given(refused())
    def test_a_rule_whose_softening_would_do_gets_a_fix(self, case):
        refusal = written(*case)["refusal"]
        offered = [fix["changes"] for fix in refusal["fixes"]]
        for name in refusal["conflict"]:
            changes = [{"rule": name, "soft": True}]
            if name.startswith("rule"):
                works = Judge(*changed(case, changes)).outcome() == "planned"
                self.assertEqual(works, changes in offered)


class Tenants(testtools.TestCase):
    @hypothesis.given(refused())
    def test_a_tenant_learns_no_name_that_is_not_its_own(self, case):
        snapshot, manifest = case
        for hold in snapshot["holds"]:
            if hold["manifest"]["name"] != manifest["name"]:
                hold["project"] = "stranger"
        hypothesis.assume((doc := written(snapshot, manifest))["refusal"])
        seen = plan_format.for_tenant(doc)
        self.assertNotRegex(
            json.dumps(seen) + "\n".join(plan_text.plan(seen)),
            r"\b[hr]\d\b|stranger|hold-|for (held|other\.)|legacy|lost",
        )
        self.assertEqual(
            doc["refusal"]["conflict"], seen["refusal"]["conflict"]
        )
