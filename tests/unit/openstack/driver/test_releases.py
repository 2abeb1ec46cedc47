"""Plans on the oldest cloud, whose Nova refuses every later microversion."""

from bayplan.model.move_request import MoveRequest
from bayplan.model.moves import Purpose
from tests.unit import builders as b
from tests.unit.service.maintenance.story import DayTwoCase
from tests.unit.service.maintenance.test_moves import unmanaged
from tests.unit.service.runs.test_runs import ABSENT, app

USSURI = {"compute_microversion": "2.87"}


class UssuriTest(DayTwoCase):
    def test_a_deployment_is_created_changed_in_each_way_and_deleted(self):
        rig = self.start(**USSURI)
        steps, settings = set(), {"disk": 5}

        for change in (
            {},
            {"flavor": "c3"},
            {"image": "two"},
            {"tags": ["new"]},
            {"user_data": "new"},
            {"boot_from_volume": True},
            {"state": "detached"},
            {"state": "started"},
        ):
            settings |= change
            self.assert_ends("completed", rig.apply(app(1, **settings)))
            steps.update(step.split()[0] for step in rig.done())
        self.assert_ends("completed", rig.apply(ABSENT))

        self.assertLessEqual(
            {"create", "resize", "rebuild", "update", "detach", "delete"},
            steps,
        )
        self.assertEqual({}, self.nova.machines)

    def test_servers_are_moved_live_and_cold_and_evacuated(self):
        host = b.host(traits=["COMPUTE_STORAGE_VIRTIO_FS"])
        rig = self.start(
            hosts={"h1": host, "h2": host},
            servers=unmanaged("h1", "h1"),
            **USSURI,
        )
        self.machine("s1").state = "stopped"
        rig.notice()

        rig.begin_drain("h1")
        self.assert_ends("completed", rig.finish())
        self.assertEqual({"s0": "h2", "s1": "h2"}, self.places())

        self.nova.set_service("h1", disabled=False)
        self.nova.set_service("h2", forced_down=True, alive=False)
        rig.notice()
        rig.begin_move_request(MoveRequest(Purpose.REPAIR))
        self.assert_ends("completed", rig.finish())
        self.assertEqual({"s0": "h1", "s1": "h1"}, self.places())

    def test_a_group_that_would_have_to_be_shelved_is_refused_untouched(self):
        members = {"project": "other", "members": ["s0", "s1"]}
        rig = self.start(
            servers=unmanaged("h1", "h1"),
            server_groups=[{"name": "pair", "policy": "affinity"} | members],
            **USSURI,
        )

        answer = rig.begin_drain("h1", allow_downtime=True)

        self.assertEqual("refused", answer["outcome"])
        self.assertIn("needs compute API 2.91", answer["refusal"]["message"])
        self.assertEqual([], self.nova.calls)
