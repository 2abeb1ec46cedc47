"""Which servers the rule monitor checks again."""

import dataclasses

import testtools

from bayplan.model.fleet import HostState
from bayplan.service.maintenance.dirty_set import DirtySet
from tests.unit import builders as b
from tests.unit.planner.moves.story import cloud, pair


class SuspectsTest(testtools.TestCase):
    def after(self, fleet, kind="anti-affinity"):
        servers = ("app/w-0", "r1-h1"), ("app/w-1", "r2-h1")
        first = cloud(b.racks(3), *servers, apps=[pair(kind, level="rack")])
        later = dataclasses.replace(first, fleet=fleet(first.fleet))
        return sorted(DirtySet(first).take(later))

    def test_those_of_a_host_that_has_changed_racks(self):
        hosts = b.racks(3) | {"r2-h1": b.host(rack="r1")}

        self.assertEqual(["app/w-1"], self.after(lambda _: cloud(hosts).fleet))

    def test_a_host_s_state_concerns_only_a_spread(self):
        def closing(fleet):
            return fleet.with_states({"r3-h1": HostState.DISABLED})

        self.assertEqual([], self.after(closing))
        self.assertEqual(["app/w-0", "app/w-1"], self.after(closing, "spread"))
