"""What is derived from a fleet outlives a change in its hosts' states."""

import unittest

from bayplan.model.fleet import Fleet, Host, HostState
from bayplan.planner.fit.columns import Columns


class ColumnsTest(unittest.TestCase):
    def test_a_host_that_goes_down_changes_only_the_states(self):
        before = Fleet(Host(name, {}, {"rack": "r1"}) for name in "ab")
        racks = Columns(before).level("rack")

        def up(fleet):
            return Columns(fleet).in_state(HostState.UP).tolist()

        self.assertEqual([True, True], up(before))
        after = before.with_states({"b": HostState.DOWN})
        last = after.with_states({"a": HostState.DISABLED})
        self.assertEqual([False, False], up(last))
        self.assertEqual([True, False], up(after))
        self.assertEqual([True, True], up(before))
        self.assertEqual(list(last.hosts), last.domains("rack")["r1"])
        self.assertIs(racks, Columns(last).level("rack"))
