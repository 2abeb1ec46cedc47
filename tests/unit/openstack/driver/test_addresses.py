"""Stories of servers that keep their addresses."""

from bayplan.model.deployment import DeploymentKey
from bayplan.model.errors import InvalidInput
from bayplan.openstack.api import Refused
from bayplan.service.deployments import outputs
from tests.unit import builders as b
from tests.unit.executor.with_resources import V4, V6, FurnishedCase, on
from tests.unit.service.runs.test_runs import ABSENT, app

LISTED = on(["192.0.2.10-192.0.2.12"])


class KeepingTest(FurnishedCase):
    def standing(self):
        return [
            (each["server"][4:], each["status"], *each["addresses"])
            for each in self.rig.answer["reservations"]
        ]

    def test_listed_addresses_are_given_out_in_order(self):
        self.start(app(2, networks=LISTED))

        self.apply(app(3, networks=LISTED))

        self.assertEqual(
            [
                ("w-0", "existing", "192.0.2.10"),
                ("w-1", "existing", "192.0.2.11"),
                ("w-2", "desired", "192.0.2.12"),
            ],
            self.standing(),
        )
        self.assertEqual(["192.0.2.12"], self.addresses()["w-2"])

    def test_a_deletion_takes_a_port_that_a_failed_rollback_left(self):
        self.start()
        send = self.nova.send

        def only_to_make_a_port(project, method, path, body):
            if (method, path) == ("POST", "/ports"):
                send(project, method, path, body)
            raise Refused("Neutron is in trouble", 503)

        self.nova.send = only_to_make_a_port
        self.apply(app(1, networks=on("reserved")), "failed")
        self.assertEqual(1, len(self.rig.driver.ports("default")))
        self.nova.send = send

        self.apply(ABSENT)

        self.assertEqual((), self.rig.driver.ports("default"))

    def test_a_replacement_takes_the_addresses_over(self):
        for addresses in (
            "reserved",
            ["192.0.2.8/30", "2001:db8::a-2001:db8::b"],
        ):
            self.start(app(2, networks=on(addresses)), cidrs=(V4, V6))
            servers, before, _ = self.before

            self.apply(app(2, networks=on(addresses), user_data="new"))

            self.assertEqual(before, self.addresses())
            self.assertEqual({2}, set(map(len, before.values())))
            self.assertTrue(servers.keys().isdisjoint(self.nova.machines))

    def test_a_failed_replacement_gives_them_back_to_the_original(self):
        self.start(app(2, networks=LISTED))

        broken = app(2, networks=LISTED, user_data="new", image="bad")
        run = self.apply(broken, "rolled-back")

        self.assertEqual(
            ([], self.before), (run["not_undone"], self.everything())
        )

    def test_handing_over_takes_a_server_down_so_it_must_be_allowed(self):
        self.start(app(2, networks=LISTED))
        never = {"max_unavailable": 0}

        said = self.refusal(
            app(2, networks=LISTED, user_data="x", update=never)
        )

        self.assertIn("takes over its addresses or disk", said)

    def test_a_detached_server_comes_back_to_them(self):
        mixed = ["other", *LISTED]
        self.start()
        self.project_resources.add_network("other", "198.51.100.0/28")
        self.apply(app(2, networks=mixed))
        before = self.addresses()

        self.apply(app(2, networks=mixed, state="detached"))
        self.assertEqual({}, self.addresses())
        self.apply(app(2, networks=mixed))

        self.assertEqual(before, self.addresses())
        self.apply(ABSENT)
        self.assertEqual({}, self.project_resources.ports)

    def test_a_server_that_cannot_be_detached_keeps_its_port(self):
        self.start(app(1, networks=["net"]))
        self.refusing(lambda method, *_: method == "DELETE")

        self.apply(app(1, networks=["net"], state="detached"), "failed")
        self.relent()
        self.apply(app(1, networks=["net"]))

        self.assertEqual(self.before, self.everything())

    def test_a_server_and_port_deleted_by_hand_return_from_the_record(self):
        reserved = on("reserved")
        self.start(app(3, networks=reserved))
        self.apply(app(2, networks=reserved, servers={0: {}, 2: {}}))
        before, gone = self.addresses(), self.server("w-2")
        (port,) = self.project_resources.ports_of(gone.id)
        del (
            self.nova.machines[gone.id],
            self.project_resources.ports[port["id"]],
        )

        self.apply(app(2, networks=reserved))

        self.assertEqual(before, self.addresses())

    def test_a_server_in_error_is_deleted_first_and_its_address_kept(self):
        self.start(app(1, networks=LISTED))
        self.server("w-0").state = "error"

        self.apply(app(1, networks=LISTED), recreate={"w-0"})

        self.assertEqual(
            ["delete w-0", "create w-0", "check w-0"], self.rig.done()
        )
        self.assertEqual({"w-0": ["192.0.2.10"]}, self.addresses())

    def test_what_only_neutron_remembers_is_taken_up_again(self):
        self.start()
        self.project_resources.add_port(
            "default",
            "net",
            name="app/w-0",
            description="reserved by Bayplan",
            fixed_ips=[{"ip_address": "192.0.2.12"}],
        )

        self.apply(app(1, networks=LISTED))

        self.assertEqual({"w-0": ["192.0.2.12"]}, self.addresses())
        self.apply(ABSENT)
        self.assertEqual(1, len(self.project_resources.ports))

    def test_a_dynamic_address_is_pinned_where_it_is(self):
        self.start(app(2, networks=["net"]))

        self.apply(app(2, networks=on("reserved")))
        self.assertEqual(self.before, self.everything())
        self.apply(app(2, networks=on("reserved"), user_data="new"))

        self.assertEqual(self.before[1], self.addresses())

    def test_a_stopped_server_s_address_is_pinned_before_all_else(self):
        self.start(app(1, networks=["net"], state="stopped"))

        self.apply(app(1, networks=on("reserved"), state="stopped"))

        reserve, update = (entry.step for entry in self.rig.steps())
        self.assertEqual((reserve.id,), update.after)
        self.assertEqual(self.before, self.everything())

    def test_a_pinned_slaac_address_outlives_the_port_that_nova_made(self):
        self.start()
        self.project_resources.add_network("auto", slaac=[V6])
        self.apply(app(1, networks=["auto"]))
        before = self.addresses()

        self.apply(app(1, networks=on("reserved", "auto"), user_data="new"))

        self.assertEqual(
            (before, 1), (self.addresses(), len(self.project_resources.ports))
        )

    def test_a_rollback_gives_a_pinned_port_its_own_name_back(self):
        self.start(app(1, networks=["net"]))
        (port,) = self.project_resources.ports.values()
        port |= {"name": "mine", "description": "by hand"}

        self.apply(app(1, networks=on("reserved"), image="bad"), "rolled-back")

        self.assertEqual(
            ("mine", "by hand"), (port["name"], port["description"])
        )

    def test_one_family_s_addresses_change_a_server_at_a_time(self):
        six = "2001:db8::a/127"
        self.start(app(2, networks=on(["192.0.2.8/31", six])), cidrs=(V4, V6))

        self.apply(app(2, networks=on(["192.0.2.12/31", six])))

        readdress = next(e.step for e in self.rig.steps()[2:])
        self.assertEqual(
            ("reserve-address", "app/w-1", (self.rig.steps()[1].step.id,)),
            (readdress.action, readdress.server, readdress.after),
        )
        self.assertEqual(
            ["192.0.2.13", "2001:db8::b"], self.addresses()["w-1"]
        )

    def test_a_group_may_shrink_as_it_takes_listed_addresses(self):
        self.start(app(3, networks=["net"]))
        (kept,) = self.addresses()["w-2"]

        self.apply(app(1, networks=on(kept)))

        self.assertEqual({"w-2": [kept]}, self.addresses())

    def test_a_port_that_was_kept_goes_when_its_network_is_left(self):
        self.start()
        self.project_resources.add_network("other", "198.51.100.0/28")
        for state in ("started", "detached", "started"):
            self.apply(app(1, networks=["net", "other"], state=state))

        self.apply(app(1, networks=["net"]))

        self.assertEqual(1, len(self.project_resources.ports))

    def test_a_second_family_is_added_to_the_same_port(self):
        self.start(app(1, networks=on(["192.0.2.10"])), cidrs=(V4, V6))
        both = on(["192.0.2.10", "2001:db8::a"])

        self.apply(app(1, networks=both, image="bad"), "rolled-back")
        self.assertEqual(self.before, self.everything())
        self.apply(app(1, networks=both))

        self.assertEqual(
            {"w-0": ["192.0.2.10", "2001:db8::a"]}, self.addresses()
        )

    def test_a_changed_address_is_swapped_in_place(self):
        self.start(app(1, networks=on("192.0.2.10")))

        self.apply(app(1, networks=on("192.0.2.13")))

        self.assertEqual(
            [
                ("w-0", "desired", "192.0.2.13"),
                ("w-0", "obsolete", "192.0.2.10"),
            ],
            self.standing(),
        )
        self.assertEqual(self.before[0], self.nova.summary())
        self.assertEqual({"w-0": ["192.0.2.13"]}, self.addresses())
        self.assertEqual(1, len(self.project_resources.ports))

    def test_scaling_in_drops_the_server_whose_address_is_unlisted(self):
        self.start(app(3, networks=LISTED))

        self.apply(app(2, networks=on("192.0.2.11-192.0.2.12")))

        self.assertEqual(
            {"w-1": ["192.0.2.11"], "w-2": ["192.0.2.12"]}, self.addresses()
        )

    def test_a_new_dynamic_port_cannot_take_a_listed_address(self):
        manifest = b.manifest(
            a=b.group(3, "c2", image="one", networks=["net"]),
            z=b.group(
                1, "c2", image="one", networks=on("192.0.2.2"), depends_on="a"
            ),
        )

        self.start(manifest)

        self.assertEqual(["192.0.2.2"], self.addresses()["z-0"])

    def test_groups_tags_and_names_reach_every_port(self):
        def tagged(*tags, **more):
            networks = ["other", *LISTED]
            return app(1, networks=networks, disk=1, **more) | {
                "tags": list(tags)
            }

        def worn():
            ports = self.project_resources.ports.values()
            (volume,) = self.project_resources.volumes.values()
            return (
                {
                    (*p["tags"], *p["security_groups"], p["dns_name"])
                    for p in ports
                },
                [key for key in volume["metadata"] if key.startswith("tag:")],
            )

        self.start()
        self.project_resources.add_network("other", "198.51.100.0/28")
        self.apply(tagged("a", security_groups=["open"]))
        first = {("a", "open", "w-0")}, ["tag:a"]
        self.assertEqual(first, worn())
        self.apply(tagged("b", image="bad"), "rolled-back")
        self.assertEqual(first, worn())
        self.apply(tagged("b"))

        self.assertEqual(({("b", "default", "w-0")}, ["tag:b"]), worn())
        cloud = self.rig.planner.view("default", None).cloud
        told = outputs.of(
            self.rig.driver, cloud, DeploymentKey("default", "app")
        )
        self.assertEqual(
            {
                "addresses": self.addresses()["w-0"],
                "dns_name": "w-0.test.",
                "volume": self.disks()["w-0"][0],
            },
            told["servers"]["app/w-0"],
        )


class RefusingTest(FurnishedCase):
    def test_a_clash_names_the_address_and_not_the_other_project(self):
        self.start()
        self.project_resources.add_port(
            "secret", "net", fixed_ips=[{"ip_address": "192.0.2.11"}]
        )

        self.assertEqual(
            "No listed IPv4 address on net is left for app/w-2: 192.0.2.11 is "
            "in use by another port; the group needs 2 others already.",
            self.refusal(app(3, networks=LISTED)),
        )

    def test_two_groups_never_get_one_address(self):
        self.start()
        group = b.group(1, "c2", image="one", networks=on("192.0.2.10"))

        said = self.refusal(b.manifest(a=group, z=group))

        self.assertIn("192.0.2.10 is reserved for app/a-0", said)

    def test_an_address_that_no_port_could_have(self):
        self.start()
        for listed, why in (
            (
                "192.0.2.10-192.0.2.20",
                "outside the subnets of net (192.0.2.0/28)",
            ),
            ("2001:db8::1", "outside the subnets"),
            ("192.0.2.1", "is the gateway"),
            ("192.0.2.15", "an end of 192.0.2.0/28"),
        ):
            self.assertIn(why, self.refusal(app(1, networks=on(listed))))

    def test_on_another_project_s_network_only_the_pools_are_open(self):
        self.start()
        self.project_resources.add_network(
            "wide", "2001:db8:1::/48", owner="operator"
        )
        self.project_resources.subnets[-1]["allocation_pools"][0]["start"] = (
            "2001:db8:1:f::"
        )

        said = self.refusal(app(1, networks=on("2001:db8:1::5", "wide")))
        self.apply(app(1, networks=on("2001:db8:1::/48", "wide")))

        self.assertIn("which another project owns", said)
        self.assertEqual({"w-0": ["2001:db8:1:f::"]}, self.addresses())

    def test_a_tenant_is_not_told_how_full_another_s_network_is(self):
        self.start()
        self.project_resources.add_network(
            "shared", "198.51.100.0/29", owner="another"
        )

        said = self.refusal(app(6, networks=["shared"]))

        self.assertIn("have 5 left", said)
        told = self.rig.answer["refusal"]["tenant_message"]
        self.assertIn("have too few left", told)

    def test_an_exhausted_pool(self):
        self.start(cidrs=["192.0.2.0/29"])
        for networks in (["net"], on("reserved")):
            self.assertEqual(
                "The new servers of w need 6 more of the IPv4 addresses of "
                "net, and its pools have 5 left.",
                self.refusal(app(6, networks=networks)),
            )
        self.apply(app(5, networks=on("reserved")))
        self.apply(app(5, networks=on("reserved"), user_data="new"))

    def test_an_unknown_security_group_stops_it_before_anything_is_made(self):
        self.start()

        error = self.assertRaises(
            InvalidInput,
            self.rig.begin,
            app(1, networks=LISTED, security_groups="x"),
        )

        self.assertEqual("groups.w: no security group 'x'", str(error))
        self.assertEqual([], self.nova.calls)
