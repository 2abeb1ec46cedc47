"""How regions spread over engines."""

from collections import Counter

import testtools
from hypothesis import given
from hypothesis import strategies as st

from bayplan.service.leadership.region_assignment import share_out
from bayplan.store.service_records import ServiceList, ServiceRecord

LEASE = 8


def roll(offers, leaders=(), silent=()):
    """`offers` are pairs of a region and an engine."""
    leaders = dict(leaders)
    records = [
        ServiceRecord(r, e, int(leaders.get(r) == e), LEASE * (e in silent))
        for r, e in offers
    ]
    return ServiceList(tuple(records), dict.fromkeys(leaders, 1))


def every(regions, engines):
    return [(region, engine) for region in regions for engine in engines]


class SharingTest(testtools.TestCase):
    def test_vacant_regions_are_dealt_evenly(self):
        shares = share_out(roll(every("12345", "ab")), LEASE)
        self.assertEqual([2, 3], sorted(Counter(shares.values()).values()))

    def test_a_leader_keeps_its_one_region_from_an_idle_engine(self):
        shares = share_out(roll(every("1", "ab"), {"1": "b"}), LEASE)
        self.assertEqual({"1": "b"}, shares)

    def test_a_newcomer_gets_its_share_and_no_more(self):
        before = dict(zip("123456", "aaabbb", strict=True))
        after = share_out(roll(every("123456", "abc"), before), LEASE)
        moved = [after[r] for r in before if after[r] != before[r]]
        self.assertEqual(["c", "c"], moved)

    def test_a_silent_engine_gets_nothing(self):
        found = roll(every("12", "ab"), {"1": "a"}, silent="a")
        self.assertEqual({"1": "b", "2": "b"}, share_out(found, LEASE))

    @given(
        st.sets(st.sampled_from(every("12345", "abc")), min_size=1),
        st.dictionaries(st.sampled_from("12345"), st.sampled_from("abc")),
    )
    def test_once_shared_out_nothing_moves_again(self, offers, leaders):
        shares = share_out(roll(offers, leaders), LEASE)
        self.assertEqual({region for region, _ in offers}, shares.keys())
        self.assertLessEqual(set(shares.items()), offers)
        self.assertEqual(shares, share_out(roll(offers, shares), LEASE))
