"""Random updates: sound in any order, complete, and no dearer than need be."""

import dataclasses

import hypothesis
import testtools
from hypothesis import given
from hypothesis import strategies as st

from bayplan.formats import plan as plan_format
from bayplan.formats import snapshot as snapshot_format
from bayplan.model.errors import InvalidInput
from bayplan.planner import simulation, verify
from tests.cases import replay
from tests.unit import builders as b
from tests.unit.planner.update import cases, exhaustive
from tests.unit.planner.update.story import moments

_many = hypothesis.settings(
    max_examples=max(200, hypothesis.settings().max_examples)
)
_WORK = ("create", "resize", "migrate", "rebuild")


class UpdatesTest(testtools.TestCase):
    @_many
    @given(cases.updates(most=4))
    def test_a_plan_is_right_in_every_order_and_leaves_no_more_to_do(
        self, case
    ):
        plan = b.plan(*case)
        hypothesis.assume(plan.outcome == "planned")

        replay.judge(replay.World(*case), plan_format.write(plan))
        left = snapshot_format.write(simulation.of(*b.read(*case), plan))

        again = b.plan(left, case.manifest)
        self.assertEqual(
            ("unchanged", plan.servers), (again.outcome, again.servers)
        )

    @given(cases.drifted())
    def test_whatever_has_drifted_one_plan_puts_it_right(self, case):
        try:
            plan = b.plan(*case)
        except InvalidInput as error:
            self.assertIn("cannot adopt", str(error))
            return

        if plan.outcome == "planned":
            left = snapshot_format.write(simulation.of(*b.read(*case), plan))
            self.assertEqual("unchanged", b.plan(left, case.manifest).outcome)

    @_many
    @given(cases.updates())
    def test_it_is_found_if_there_is_one_and_moves_the_fewest(self, case):
        groups = case.manifest["groups"]
        hypothesis.assume(sum(group["count"] for group in groups.values()) < 5)
        plan = b.plan(*case)

        fewest = exhaustive.fewest_moves(*case)

        self.assertNotEqual("undecided", plan.outcome)
        if fewest is not None:
            self.assertIn(plan.outcome, ("planned", "unchanged"), plan.refusal)
            moves = sum(step.action == "migrate" for step in plan.steps)
            self.assertLessEqual(moves, fewest)

    @_many
    @given(cases.updates(most=4), st.integers(0, 99))
    def test_canaries_go_first_and_then_a_few_of_one_zone(self, case, seed):
        plan = b.plan(*case)
        hosts = case.snapshot["hosts"]
        zones = {
            f"app/{server['name']}": hosts[server["host"]]["topology"]["zone"]
            for server in case.snapshot["servers"]
        }
        spans = {}
        for step in plan.steps:
            if step.server in zones and step.action in (*_WORK, "check"):
                spans.setdefault(step.server, []).append(step.id)

        for begun, done in moments(plan.steps, seed):
            for name, group in case.manifest["groups"].items():
                own = [s for s in spans if s.startswith(f"app/{name}-")]
                started = [s for s in own if spans[s][0] in begun]
                flying = [s for s in started if spans[s][-1] not in done]
                policy = group["update"]
                self.assertLessEqual(len(flying), policy["max_in_flight"])
                self.assertLessEqual(len({zones[s] for s in flying}), 1)
                if (
                    policy["canaries"]
                    and group["count"] == len(own)
                    and (len(started) - len(flying) < policy["canaries"])
                ):
                    self.assertLessEqual(len(started), policy["canaries"])

    @_many
    @given(cases.updates(most=4), st.randoms(use_true_random=False))
    def test_the_verifier_passes_no_loosened_plan_that_the_judge_fails(
        self, case, rng
    ):
        plan = b.plan(*case)
        linked = [at for at, step in enumerate(plan.steps) if step.after]
        hypothesis.assume(linked)
        steps = list(plan.steps)
        step = steps[at := rng.choice(linked)]
        lost = rng.choice(step.after)
        after = {*step.after, *steps[lost - 1].after} - {lost}
        steps[at] = dataclasses.replace(step, after=tuple(sorted(after)))
        plan = dataclasses.replace(plan, steps=tuple(steps))

        if not verify.faults(*b.read(*case), plan):
            replay.judge(replay.World(*case), plan_format.write(plan), 40)
