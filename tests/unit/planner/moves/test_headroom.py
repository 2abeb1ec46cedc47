"""How many of a failed domain's servers an audit finds hosts for."""

import random

import hypothesis
import testtools
from hypothesis import strategies as st

from bayplan.formats import move_plan
from bayplan.formats.text import moves as text
from bayplan.planner import moves
from tests.unit import builders as b
from tests.unit.planner.moves.story import cloud, nova_group, ticking


def counts(found):
    return found.answer, found.rehomed, found.at_most, found.stranded


class HeadroomTest(testtools.TestCase):
    def with_a_pair(self):
        servers = [(f"s{n}", f"r1-h{n % 2 + 1}") for n in range(15)]
        servers += ("a", "r1-h1"), ("b", "r1-h1")
        return cloud(
            b.racks(3, 2, vcpus=16),
            *servers,
            server_groups=[nova_group("affinity", "a", "b")],
        )

    def test_a_pair_that_cannot_move_does_not_hide_that_the_rest_fit(self):
        audit = moves.audit(self.with_a_pair(), b.endless(), ["rack"])

        (rack,) = audit.headroom
        self.assertEqual(("no", 15, 15, {"nova-affinity": 2}), counts(rack))
        self.assertIn(
            "15 of 17 servers could be rehomed (left: 2 nova-affinity).",
            text.why_not_survived(move_plan.write_audit(audit)["headroom"][0]),
        )

    def test_small_servers_are_counted_though_a_large_one_stays(self):
        small = [(name, "h1") for name in "abcd"]
        tight = cloud(b.hosts(8, 4), ("large", "h1", "c4"), *small)

        (found,) = moves.audit(tight, b.endless()).headroom

        self.assertEqual(("no", 4, 4, {"capacity": 1}), counts(found))

    def test_each_level_gets_answers_when_time_is_short(self):
        hosts = b.racks(40, 4)
        wide = cloud(hosts, *((f"on-{name}", name) for name in hosts))

        headroom = moves.audit(wide, ticking(400)).headroom

        self.assertEqual(
            {(n, a) for n in ("host", "rack") for a in ("yes", "undecided")},
            {(each.level, each.answer) for each in headroom},
        )
        self.assertEqual(
            ("undecided", 0, 4, {"time-limit": 4}),
            counts(next(h for h in headroom if h.domain == "r9")),
        )

    @hypothesis.settings(max_examples=25)
    @hypothesis.given(st.integers(0, 10**6))
    def test_the_counts_enclose_the_most_that_one_other_host_takes(self, seed):
        pick = random.Random(seed)
        sizes = sorted(pick.randint(1, 4) for _ in range(pick.randint(1, 6)))
        room = pick.randint(1, 12)
        servers = [(f"s{n}", "h1", f"c{c}") for n, c in enumerate(sizes)]
        most = sum(sum(sizes[: n + 1]) <= room for n in range(len(sizes)))

        audit = moves.audit(cloud(b.hosts(24, room), *servers), b.endless())

        (found,) = audit.headroom
        self.assertEqual((most, most), (found.rehomed, found.at_most))
        self.assertEqual(len(sizes) - most, sum(found.stranded.values()))
        self.assertEqual(most == len(sizes), found.answer == "yes")
