"""What is attached by hand follows its server, and is never deleted."""

from tests.lab.applying import ABSENT
from tests.lab.by_hand import ByHandCase
from tests.lab.preflight import RelayedCase
from tests.lab.test_access import one


class AttachmentsTest(ByHandCase):
    def test_it_follows_a_rollback_both_replacements_and_a_detaching(self):
        back = self.network(self.alpha, "198.51.100.0/28", "back")
        self.apply(self.shop())
        original = self.servers()["db-0"]
        volumes = {self.add_volume(original, flag) for flag in (True, False)}
        self.add_floating_ip(original)
        self.add_security_group(original)
        own = self.neutron.create_port(network_id=back, name="mine")
        ports = {
            self.add_interface(original, port_id=own.id),
            self.add_interface(original, net_id=back),
        }
        had = self.has()

        watched = self.shop(user_data="a", health={"watch": 600})
        plan = self.apply(watched, "--no-wait")
        self.heard("bayplan.step.started", "check")
        self.run_command("rollback", plan["id"])
        self.assertEqual(original.id, self.servers()["db-0"].id)
        self.assertEqual(had, self.has())

        plan = self.apply(self.shop(user_data="b"))
        self.assertNotEqual(original.id, self.servers()["db-0"].id)
        self.assertEqual(had, self.has())
        self.assertEqual(
            ["follows"] * 6, [a["status"] for a in plan["attachments"]]
        )

        self.apply(
            self.shop(user_data="c", update={"strategy": "delete-first"})
        )
        self.assertEqual(had, self.has())

        self.apply(self.shop(state="detached"))
        self.apply(self.shop())
        self.assertEqual(had, self.has())

        self.apply(ABSENT, "--remove-storage")
        self.assertEqual(volumes, self.volumes())
        left = self.neutron.ports(project_id=self.project, device_id="")
        self.assertEqual(ports, {p.id for p in left if not p.device_owner})

    def test_a_changed_manifest_and_a_scale_in_leave_it_alone(self):
        back = self.network(self.alpha, "198.51.100.0/28", "back")
        self.network(self.alpha, "198.51.100.16/28", "other")
        self.apply(self.shop())
        server = self.servers()["db-0"]
        volume = self.add_volume(server, True)
        group = self.add_security_group(server)
        port = self.add_interface(server, net_id=back)

        self.apply(self.shop(networks=["other"], security_groups=["default"]))
        ports = self.has()["ports"]
        self.assertIn(port, ports)
        (new,) = ports.keys() - {port}
        self.assertIn(group, ports[new][0])

        self.apply(self.shop(0, networks=["other"]))
        self.assertEqual({volume}, self.volumes())
        self.assertEqual(
            [port], [p.id for p in self.neutron.ports(project_id=self.project)]
        )

    def test_a_pinned_port_keeps_all_it_has_and_its_copy_is_left(self):
        self.neutron.create_subnet(
            network_id=self.front,
            cidr="2001:db8::/64",
            ip_version=6,
            ipv6_address_mode="slaac",
        )

        def own():
            (port,) = self.neutron.ports(device_id=self.servers()["db-0"].id)
            return port

        def settings(port):
            addresses = {each["ip_address"] for each in port.fixed_ips}
            return port.mac_address, addresses, port.security_group_ids

        self.apply(self.shop())
        original = self.servers()["db-0"].id
        old = self.neutron.update_port(own(), security_group_ids=[])
        pinned = [{"name": "front", "addresses": "reserved"}]
        self.apply(self.shop(networks=pinned, user_data="new"))

        new = own()
        self.assertEqual(settings(old), settings(new))
        (detach,) = (
            action.start_time
            for action in self.nova.server_actions(original)
            if action.action == "detach_interface"
        )
        self.assertLessEqual(new.created_at[:19], detach[:19])

        self.apply(self.shop(networks=pinned, state="detached"))
        self.neutron.delete_port(new.id)
        copy = self.neutron.create_port(
            network_id=self.front,
            name=new.name,
            description=new.description,
            fixed_ips=[f for f in new.fixed_ips if "." in f["ip_address"]],
        )
        self.apply(ABSENT)
        left = self.neutron.ports(project_id=self.project)
        self.assertEqual([copy.id], [port.id for port in left])

    def test_an_adopted_server_s_root_volume_and_port_stay_its_owner_s(self):
        root = self.new_volume(
            image_id=self.alpha.image.find_image("image-a").id
        )
        port = self.neutron.create_port(network_id=self.front).id
        disk = {"uuid": root, "boot_index": 0, "delete_on_termination": False}
        disk |= {"source_type": "volume", "destination_type": "volume"}
        old = self.alpha.compute.create_server(
            name="old",
            flavor_id="tiny",
            networks=[{"port": port}],
            block_device_mapping=[disk],
        )
        self.alpha.compute.wait_for_server(old, interval=0.2)
        settings = {"boot_from_volume": True, "protected": False}
        self.apply(self.shop(**settings, servers={0: {"adopt": old.id}}))

        self.apply(self.shop(**settings, state="detached"))
        self.apply(self.shop(**settings))
        self.assertEqual({root: False}, self.has()["volumes"])
        self.apply(self.shop(**settings, state="detached"))
        self.apply(ABSENT)

        self.assertEqual({root}, self.volumes())
        self.assertEqual("", self.neutron.get_port(port).device_id)


class CancelledDetachTest(RelayedCase):
    def test_a_pinned_port_s_address_outlives_it(self):
        def shop(**settings):
            pinned = {"name": network, "addresses": "reserved"}
            return one(**{"networks": [pinned]} | settings)

        def only_port():
            (port,) = self.alpha.network.ports(network_id=network)
            return port.mac_address, port.fixed_ips

        def cancel(method, path):
            if method == "DELETE" and "os-interface" in path:
                self.relay.before = lambda *_: None
                (plan, *_) = self.call("list_plans")["items"]
                self.call("cancel", plan_id=plan["id"], key="cancel")

        network = self.network(self.alpha, "192.0.2.0/26")
        self.apply(shop(networks=[network]))
        had, self.relay.before = only_port(), cancel

        run = self.apply(shop(user_data="new"), status=4)["run"]

        self.assertEqual("cancelled", run["status"])
        self.apply(shop(user_data="new"))
        self.assertEqual(had, only_port())
        self.assertEqual({had[1][0]["ip_address"]}, self.addresses())
