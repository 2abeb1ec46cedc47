"""Ranks that are kept between groups stay true as hosts fill."""

import hypothesis
import testtools
from hypothesis import strategies as st

from bayplan.model.plan_options import DEFAULT_OPTIONS
from bayplan.planner.placement.compiler import compile_request
from bayplan.planner.placement.fill_policy import HostRanking
from bayplan.planner.update.diff.pairing import diff
from tests.unit import builders as b

ARRIVALS = st.tuples(st.integers(0, 2), st.integers(0, 2))


class PackingTest(testtools.TestCase):
    @hypothesis.settings(max_examples=30, derandomize=True, deadline=None)
    @hypothesis.given(st.lists(ARRIVALS, max_size=6))
    def test_kept_ranks_equal_those_made_at_the_end(self, arrivals):
        case = b.read(
            b.snapshot(b.hosts(12, 16, 24)),
            b.manifest(x=b.group(), y=b.group(), z=b.group(1, "c2")),
        )
        request = diff(*case, DEFAULT_OPTIONS).request
        problem = compile_request(request, b.endless())
        usage = problem.usage.fork()
        kept, fresh = HostRanking(problem, usage), HostRanking(problem, usage)

        for group, host in arrivals:
            kept.packing(group)
            usage.claim(problem.amounts[group], host)
            kept.update(group, host, 1)
            fresh.update(group, host, 1)

        for group in range(3):
            self.assertEqual(
                fresh.packing(group).tolist(), kept.packing(group).tolist()
            )
