"""What the engine notices of server groups whose names end in a level."""

from bayplan.service.notifications import events
from tests.unit import builders as b
from tests.unit.service.maintenance.story import DayTwoCase
from tests.unit.service.maintenance.test_moves import unmanaged


class GroupLevelTest(DayTwoCase):
    def start_with(self, name):
        group = {"name": name, "id": "g", "policy": "anti-affinity"}
        return self.start(
            hosts=b.racks(2, 2),
            servers=unmanaged("r1-h1", "r2-h1"),
            server_groups=[group | {"members": ["s0", "s1"]}],
            automation={"repair": "act"},
        )

    def test_a_member_moved_while_the_engine_is_down_is_moved_back(self):
        rig = self.start_with("m@rack")

        self.machine("s1").host = "r1-h2"
        rig.restart()
        rig.settle()

        self.assertEqual(
            ["rule.violated", "rule.restored"], self.heard("rule")
        )
        violation = self.told["rule.violated"]["violation"]
        self.assertEqual("server-group:g@rack", violation["rule"])
        self.assertEqual({"r1", "r2"}, {h[:2] for h in self.places().values()})

    def test_the_project_is_told_once_of_a_misspelt_level(self):
        rig = self.start_with("m@racks")

        rig.settle()
        rig.restart()
        rig.settle()

        (event,), _ = rig.store.events(0, "default", 1000, 2**30)
        told = events.for_tenant(event)["payload"][events.DATA]["ignored"]
        self.assertEqual("bayplan.rule.ignored", event["event_type"])
        self.assertEqual("g", told["server_group"])
        self.assertIn("did you mean '@rack'?", told["message"])
