"""`runs_out` against every state that a plan's steps can reach."""

import itertools

import testtools
from hypothesis import given
from hypothesis import strategies as st

from bayplan.model.plan import Outcome, Plan
from bayplan.model.step import Action, Step
from bayplan.planner.verify.order import Order

# Each step is an amount taken (or freed, below 0) and the steps it waits for.
_USES = st.lists(
    st.tuples(st.sampled_from([-2, -1, 1, 2]), st.sets(st.integers(1, 5))),
    max_size=6,
)


def _steps(uses):
    return [
        (Step(n, Action.WAIT, None, None, tuple(after), ""), amount)
        for n, (amount, waits) in enumerate(uses, 1)
        for after in [sorted(each for each in waits if each < n)]
    ]


def _runs_out(unused, uses):
    steps = tuple(step for step, _ in uses)
    order = Order(Plan(Outcome.PLANNED, "", "", steps=steps))
    return order.runs_out(unused, uses)


class RunsOutTest(testtools.TestCase):
    @given(st.integers(-2, 3), _USES.map(_steps))
    def test_it_passes_no_plan_that_could_run_out(self, unused, uses):
        if _runs_out(unused, uses):
            return
        for size in range(len(uses) + 1):
            for done in itertools.combinations(uses, size):
                ids = {step.id for step, _ in done}
                amounts = [amount for _, amount in done]
                if max(amounts, default=0) > 0 and all(
                    ids.issuperset(step.after) for step, _ in done
                ):
                    self.assertLessEqual(sum(amounts), unused)

    def test_any_step_may_make_up_a_deficit(self):
        frees = [(-1, []), (-2, [])]

        self.assertFalse(_runs_out(-1, _steps([*frees, (1, [2])])))
        self.assertTrue(_runs_out(-1, _steps([*frees, (1, [1])])))
