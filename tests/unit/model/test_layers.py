"""Snapshots share memory, and yet none changes once it is taken."""

import unittest

from hypothesis import given
from hypothesis import strategies as st

from bayplan.model.layered_dict import Snapshots

SIZE = 600
KEYS = st.integers(0, 5) | st.integers(SIZE - 2, SIZE + 5)
BURSTS = st.lists(st.lists(st.tuples(KEYS, st.none() | st.integers(0, 3))))


class SnapshotsTest(unittest.TestCase):
    @given(BURSTS)
    def test_each_stays_as_a_copy_would(self, bursts):
        live = dict.fromkeys(range(SIZE), 0)
        snapshots = Snapshots(live)
        taken = [(snapshots.take(), live.copy())]
        for burst in bursts:
            for key, value in burst:
                live[key] = value
                if value is None:
                    del live[key]
                snapshots.changed(key)
            taken.append((snapshots.take(), live.copy()))
        for snapshot, copy in taken:
            self.assertEqual(sorted(copy), sorted(snapshot))
            self.assertEqual(len(copy), len(snapshot))
            for key in range(SIZE + 6):
                self.assertEqual(copy.get(key), snapshot.get(key))
