"""Making room where every host is nearly full."""

from hypothesis import given, settings
from hypothesis import strategies as st

from bayplan.formats import manifest
from bayplan.planner import moves
from tests.unit import builders as b
from tests.unit.planner.moves.story import MovesTest, cloud


def _filled(*contents, **more):
    """Hosts of eight VCPUs, each with servers of these sizes."""
    servers = [
        (f"s{host}-{n}", f"h{host}", f"c{size}")
        for host, sizes in enumerate(contents, 1)
        for n, size in enumerate(sizes)
    ]
    return cloud(b.hosts(*[8] * len(contents)), *servers, **more)


def _quickly(found, count, flavor):
    """Only the first tier runs, as in a cloud too large for the others."""
    wanted = manifest.read(b.manifest(w=b.group(count, flavor)), "default")
    return moves.make_room(found, wanted, b.endless(quick=True))


class EvictionsTest(MovesTest):
    def test_hosts_that_lack_least_are_passed_over_if_nothing_can_leave(self):
        found = _filled(*[[3, 3]] * 40, [2, 2, 2, 2])

        plan = _quickly(found, 1, "c6")

        self.assertEqual(["h41"] * 3, [move.source for move in plan.moves])

    def test_the_host_with_the_fewest_evictions_is_chosen(self):
        found = _filled(*[[1] * 6] * 40, [2, 2, 2, 1])

        plan = _quickly(found, 1, "c5")

        self.assertEqual(["h41"] * 2, [move.source for move in plan.moves])

    def test_an_evicted_server_leaves_the_larger_gap_to_the_next(self):
        found = _filled([2, 4], [3, 4], [5], [6], policy={"fill": "spread"})

        plan = _quickly(found, 2, "c4")

        self.assertEqual(("planned", 2), (plan.outcome, len(plan.moves)))

    def test_an_undecided_answer_does_not_open_as_a_refusal(self):
        plan = _quickly(_filled([5], [5], [5]), 1, "c4")

        self.assertEqual("undecided", plan.outcome)
        self.assertRegex(
            plan.undecided.message,
            "^The search found no way.* Without migrations it is refused: ",
        )

    @settings(max_examples=15, derandomize=True, deadline=None)
    @given(st.integers(1, 4), st.integers(4, 8), st.randoms())
    def test_room_is_made_in_no_more_moves_than_were_planted(
        self, count, size, pick
    ):
        # Each gap takes one small server, and only the planted hosts have any.
        contents = [[1] * 8] * count + [[7]] * (count * size + 20)
        pick.shuffle(contents)

        plan = _quickly(_filled(*contents), count, f"c{size}")

        self.assertEqual("planned", plan.outcome)
        self.assertLessEqual(len(plan.moves), count * size)
