"""What only looks like Bayplan's is its owner's, and is never deleted."""

from unittest import mock

from bayplan.formats.text import plans as text
from bayplan.openstack.driver.clients import ProjectClients
from bayplan.openstack.driver.reading import provenance
from tests.unit import builders as b
from tests.unit.executor.by_hand import ByHandCase, web
from tests.unit.executor.with_resources import on
from tests.unit.service.deployments.test_drift import FLAVORS, HOSTS, DriftCase
from tests.unit.service.runs.test_runs import ABSENT


class OwnershipTest(ByHandCase):
    def swap_port(self, **labels):
        self.project_resources.unplug(self.server("w-0"), self.port()["id"])
        port = self.project_resources.add_port("default", "net", **labels)
        self.project_resources.plug(self.server("w-0"), port["id"])
        return port

    def test_an_old_root_volume_that_was_attached_by_hand_follows(self):
        for age in "older", "as old":
            self.start(web())
            born = self.server("w-0").created
            volume = self.add_volume(
                doomed=True,
                user_id="bayplan",
                created_at="2025-01-01T00:00:00" if age == "older" else born,
                volume_image_metadata={"image_id": "one"},
            )

            self.apply(web(user_data="new"))

            self.assertEqual({volume: True}, self.has()["volumes"])

    def test_a_step_keeps_an_image_s_volume_that_its_plan_kept(self):
        apis = [mock.Mock(user=lambda: "bayplan")] * 6
        for user, deleted in ("bayplan", True), ("alice", False):
            server = {"id": "s", "user_id": user, provenance.LAUNCHED: "then"}
            volume = {"user_id": user, "description": provenance.made_for("s")}
            for known in None, "alice":
                clients = ProjectClients("alpha", *apis, delegate_user=known)
                self.assertEqual(
                    deleted, provenance.from_image(clients, server, volume)
                )

    def test_an_owner_s_port_outlives_its_reservation(self):
        for labels in {"name": "mine", "description": "in DNS"}, {}:
            self.start(web())
            port = self.swap_port(**labels)
            before = port["name"], port["description"]
            self.apply(web(networks=on("reserved")))
            self.apply(web(networks=on("reserved"), user_data="new"))

            self.apply(ABSENT)

            self.assertEqual([port["id"]], list(self.project_resources.ports))
            self.assertEqual(before, (port["name"], port["description"]))

    def test_so_it_does_when_its_network_is_dropped(self):
        self.start(web())
        port = self.add_port()
        self.apply(web(networks=["net", *on("reserved", "back")]))

        self.apply(web())

        self.assertEqual("mine", self.project_resources.ports[port]["name"])

    def test_a_copy_of_a_reservation_is_left_alone(self):
        self.start(manifest := web(networks=on("reserved")))
        labels = {key: self.port()[key] for key in ("name", "description")}
        copy = self.project_resources.add_port("default", "net", **labels)

        self.rig.apply(manifest)
        self.assertFalse(self.rig.answer["changed"])
        self.rig.apply(ABSENT)

        self.assertEqual([copy["id"]], list(self.project_resources.ports))

    def test_an_unnamed_port_is_not_purged_after_a_detach(self):
        self.start(web())
        port = self.swap_port()
        self.apply(web(state="detached"))

        self.apply(ABSENT)

        self.assertEqual([port["id"]], list(self.project_resources.ports))

    def test_to_name_a_network_does_not_make_its_port_ours(self):
        for then in web(), ABSENT:
            self.start(web())
            port = self.add_network()
            self.apply(web(networks=["net", "back"]))

            self.apply(then)

            self.assertIn(port, self.project_resources.ports)

    def test_a_port_that_bayplan_added_goes_with_its_network(self):
        for then in web(), ABSENT:
            self.start(web())
            self.apply(web(networks=["net", "back"]))
            port = self.port(network="back")["id"]

            self.apply(then)

            self.assertNotIn(port, self.project_resources.ports)

    def test_a_member_returns_though_a_kept_port_was_deleted(self):
        self.start(manifest := web(networks=["net", "back"]))
        lost, other = self.port()["id"], self.port(network="back")["id"]
        self.apply(web(networks=["net", "back"], state="detached"))
        del self.project_resources.ports[lost]

        self.apply(manifest)

        self.assertNotEqual(lost, self.port()["id"])
        self.assertEqual(other, self.port(network="back")["id"])


class LossTest(ByHandCase):
    def assert_removal_names(self, uuids):
        self.rig.begin(ABSENT)
        told = "\n".join(text.plan(self.rig.answer))
        self.assertTrue(uuids)
        self.assertEqual([], [uuid for uuid in uuids if uuid not in told])

    def test_every_server_is_named_however_many(self):
        self.start(None, {f"h{n}": b.host(16) for n in range(4)})
        self.project_resources.add_network("big", "10.0.0.0/24")
        self.apply(web(25, flavor="c1", networks=["big"]))

        self.assert_removal_names(list(self.nova.machines))

    def test_so_is_a_detached_member_s_root_volume(self):
        settings = {"boot_from_volume": True, "flavor": "thin"}
        self.start(web(**settings), HOSTS, flavors=FLAVORS)
        self.apply(web(state="detached", **settings))

        self.assert_removal_names(list(self.nova.volumes))


class SecurityTest(DriftCase):
    def test_default_is_not_put_back(self):
        for groups in ["open"], []:
            (port,) = self.project_resources_of(web())
            port["security_groups"] = groups

            self.assert_stays(
                ("security_groups", ["default"], groups, "nothing", None)
            )

    def test_port_security_that_was_turned_off_is_told(self):
        (port,) = self.project_resources_of(web(security_groups=["open"]))
        port |= {"security_groups": [], "port_security_enabled": False}

        off = ["(port security is off)"]
        self.assert_stays(("security_groups", ["open"], off, "nothing", None))
        self.project_resources.networks["net"]["port_security_enabled"] = False
        self.assert_stays()

    def project_resources_of(self, manifest):
        machine = self.given(manifest)
        return self.project_resources.ports_of(machine.id)
