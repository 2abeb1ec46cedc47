"""Steps, member records and saved plans, as they are stored."""

import dataclasses
import json

import hypothesis
import testtools
from hypothesis import strategies as st

from bayplan.formats import member_records, plan, saved_plan, step
from bayplan.model.deployment import Group
from bayplan.model.errors import InvalidInput
from bayplan.model.ledger import MemberRecords
from bayplan.model.plan import Difference
from tests.unit.formats import strategies
from tests.unit.formats.test_plan import REFUSED, planned

few = hypothesis.settings(max_examples=25)


def through_json(doc):
    return json.loads(json.dumps(doc))


class Steps(testtools.TestCase):
    @few
    @hypothesis.given(strategies.steps)
    def test_the_journal_gives_back_the_step(self, each):
        self.assertEqual(each, step.load(through_json(step.dump(each))))


class StoredMemberRecords(testtools.TestCase):
    @few
    @hypothesis.given(strategies.all_member_records)
    def test_the_store_gives_back_the_member_records(self, each):
        self.assertEqual(
            each, member_records.load(through_json(member_records.dump(each)))
        )

    def test_like_servers_share_one_specification(self):
        made = MemberRecords({f"u{n}": Group("db", "large") for n in range(3)})
        (entry,) = member_records.dump(made)["applied"]
        self.assertEqual(["u0", "u1", "u2"], entry["servers"])

    def test_what_could_mean_two_things(self):
        spec = {"group": "db", "flavor": "large"}
        for doc, cause in (
            ({"applied": [{"spec": spec, "servers": "a"}] * 2}, "twice"),
            ({"detached": {"db-0": {"spec": spec}}}, "such as shop/db-0"),
        ):
            error = self.assertRaises(InvalidInput, member_records.load, doc)
            self.assertIn(cause, str(error))


class SavedPlans(testtools.TestCase):
    def setUp(self):
        super().setUp()
        two = planned(2)
        tagged = Difference("tags", None, ["a"])
        change = dataclasses.replace(two.changes[0], differences=(tagged,))
        self.plan = dataclasses.replace(two, changes=(change,))
        self.doc = through_json(plan.write(self.plan))

    def test_a_plan_reads_back_whatever_was_added_to_it(self):
        self.assertEqual(self.plan, saved_plan.read(self.doc | {"later": 1}))

    def test_a_tenants_copy_has_the_steps_and_no_hosts(self):
        found = saved_plan.read(plan.for_tenant(self.doc))
        self.assertEqual(self.plan.changes, found.changes)
        self.assertEqual([None, None], [each.host for each in found.steps])

    def test_a_caller_cannot_say_what_a_step_builds(self):
        self.doc["steps"][0]["spec"] = {"group": "db", "flavor": "huge"}
        error = self.assertRaises(InvalidInput, saved_plan.read, self.doc)
        self.assertIn("steps[0].spec: unknown key", str(error))

    def test_what_is_not_a_plan_to_carry_out(self):
        for doc, cause in (
            ("shop: planned", "save one with 'bayplan plan -f json'"),
            (plan.write(REFUSED), "outcome: is refused, so there is nothing"),
            (self.doc | {"basis": None}, "basis: is required"),
            (self.doc | {"version": 2}, "this release reads version 1"),
        ):
            error = self.assertRaises(InvalidInput, saved_plan.read, doc)
            self.assertIn(cause, str(error))

    @hypothesis.given(st.data())
    def test_junk_is_refused_or_makes_a_plan(self, data):
        doc = data.draw(strategies.damaged(self.doc))
        try:
            found = saved_plan.read(doc)
        except InvalidInput as error:
            self.assertTrue(str(error).isprintable())
        else:
            self.assertEqual(found, saved_plan.read(plan.write(found)))
