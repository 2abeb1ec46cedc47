"""A port is Bayplan's by its UUID on record, and keeps what it had."""

import dataclasses
import itertools

from bayplan.formats import run as run_format
from bayplan.model.deployment import DeploymentKey
from bayplan.model.project_resources import MemberResources
from bayplan.openstack.api import Refused
from tests.unit import builders as b
from tests.unit.executor.by_hand import ByHandCase, web
from tests.unit.executor.rig import Crash, Rig
from tests.unit.executor.with_resources import V4, V6, on
from tests.unit.service.runs.test_faults import Fault
from tests.unit.service.runs.test_runs import ABSENT

KEY = DeploymentKey("default", "app")
RESERVED = {"networks": on("reserved")}


class PortCase(ByHandCase):
    @property
    def ports(self):
        return self.project_resources.ports

    def copy(self, port, *more):
        labels = {key: port[key] for key in ("name", "description", *more)}
        return self.project_resources.add_port("default", "net", **labels)

    def as_released(self):
        """Leave out of the record what the last release did not store."""
        with self.rig.region.transaction() as tx:
            record = tx.state.deployments[KEY]
            records = record.member_records
            resources = {
                member: MemberResources(
                    tuple(dataclasses.replace(p, id=None) for p in had.ports)
                )
                for member, had in records.member_resources.items()
            }
            records = dataclasses.replace(
                records, member_resources=resources, ports={}
            )
            tx.change.deployments[KEY] = dataclasses.replace(
                record, member_records=records
            )


class ReservedTest(PortCase):
    def test_a_lone_copy_is_neither_used_nor_released(self):
        self.start(web(**RESERVED))
        before = dict(copy := self.copy(self.port()))

        for manifest in web(0, **RESERVED), web(**RESERVED), ABSENT:
            self.apply(manifest)

        self.assertEqual({copy["id"]: before}, self.ports)

    def test_nor_is_one_with_the_address_of_the_deleted_port(self):
        for released in False, True:
            self.start(web(**RESERVED))
            if released:
                self.as_released()
                self.assertFalse(self.rig.begin(web(**RESERVED))["changed"])
            copy = self.copy(self.ports.pop(self.port()["id"]), "fixed_ips")

            self.assertIn("another has taken", self.refusal(web(**RESERVED)))
            self.apply(ABSENT)

            self.assertEqual([copy["id"]], list(self.ports))

    def test_one_whose_address_was_changed_by_hand_is_still_ours(self):
        listed = {"networks": on("192.0.2.10")}
        for way, after in (RESERVED, "192.0.2.13"), (listed, "192.0.2.10"):
            self.start(web(**way))
            self.port()["fixed_ips"][0]["ip_address"] = "192.0.2.13"

            for change in {"metadata": {"a": "b"}}, {"user_data": "new"}:
                self.apply(manifest := web(**way, **change))
                self.assertEqual({"w-0": [after]}, self.addresses())
                self.assertFalse(self.rig.begin(manifest)["changed"])

            self.apply(ABSENT)
            self.assertEqual({}, self.ports)
            self.assertNotIn(KEY, self.rig.region.snapshot().deployments)

    def test_one_that_its_owner_has_relabelled_is_borrowed(self):
        cases = {}, {"user_data": "new"}
        for key, more in zip(("name", "description"), cases, strict=True):
            self.start(web(**RESERVED))
            port, before = self.port(), self.addresses()
            port[key] = "mine"

            self.apply(web(**RESERVED, **more))

            self.assertEqual(before, self.addresses())
            self.apply(ABSENT)
            self.assertEqual("mine", self.ports[port["id"]][key])

    def test_the_one_on_its_server_is_known_after_the_database_is_lost(self):
        self.start(web(**RESERVED))
        copy = self.copy(self.port())
        nova, self.rig = self.nova, Rig(b.snapshot(b.hosts(8, 8, 8, 8)))
        self.rig.nova = nova
        self.rig.restart()

        self.assertEqual([], self.rig.begin(web(**RESERVED))["steps"])
        self.apply(ABSENT)

        self.assertEqual([copy["id"]], list(self.ports))

    def test_one_that_the_last_release_was_making_is_taken_up(self):
        for addresses in "reserved", ["192.0.2.9"]:
            rig = self.start()
            rig.begin(web(networks=on(addresses)))
            rig.conductor.advance()
            doc = run_format.dump_entry(rig.steps()[0])
            del doc["awaits"]
            with rig.region.transaction() as tx:
                entry = run_format.load_entry(doc)
                tx.runs.put_steps(tx.state.runs[rig.id], [entry])
            port = self.project_resources.add_port(
                "default",
                "net",
                name="app/w-0",
                description="reserved by Bayplan",
                fixed_ips=[{"ip_address": "192.0.2.9"}],
            )
            rig.restart()

            self.assert_ends("completed", rig.finish())

            self.assertEqual([port["id"]], list(self.ports))

    def test_a_late_rollback_gives_released_addresses_back_if_free(self):
        self.start(web(**RESERVED))
        spare = self.project_resources.add_port("default", "net")
        self.apply(web(4, **RESERVED))
        before = self.addresses()
        self.apply(web(**RESERVED))
        del self.ports[spare["id"]]
        taken = [{"ip_address": before["w-3"][0]}]
        self.project_resources.add_port("another", "net", fixed_ips=taken)

        self.assert_ends("completed", self.rig.roll_back())

        self.assertEqual(before | {"w-3": ["192.0.2.3"]}, self.addresses())

    def test_it_stores_them_in_case_it_is_planned_again(self):
        self.start(web(**RESERVED))
        self.apply(web(2, **RESERVED))
        self.apply(web(**RESERVED))
        self.rig.roll_back()

        (port,) = self.rig.region.run(self.rig.id).options.released

        self.assertEqual(self.addresses()["w-1"], [*map(str, port.addresses)])


class DynamicTest(PortCase):
    def test_one_that_only_looks_as_if_it_came_with_the_boot_stays(self):
        endings = web(state="detached"), web(**RESERVED)
        for released, ending in itertools.product((False, True), endings):
            self.start(web())
            if released:
                self.as_released()
            machine, own = self.server("w-0"), self.port()
            self.project_resources.unplug(machine, own["id"])
            port = self.copy(own, "created_at")
            self.project_resources.plug(machine, port["id"])

            self.apply(ending)
            self.apply(ABSENT)

            self.assertEqual([port["id"]], list(self.ports))

    def test_so_does_one_with_a_copy_of_the_mark(self):
        self.start(web())
        self.project_resources.unplug(self.server("w-0"), self.port()["id"])
        port = self.copy({"name": "", "description": "kept by Bayplan"})
        self.project_resources.plug(self.server("w-0"), port["id"])

        self.apply(web(state="detached"))
        self.apply(ABSENT)

        self.assertEqual([port["id"]], list(self.ports))

    def test_that_of_an_untouched_server_of_the_last_release_goes(self):
        self.start(web())
        self.as_released()

        self.apply(ABSENT)

        self.assertEqual({}, self.ports)

    def test_a_named_one_that_nova_made_outlives_its_network(self):
        self.start(web())
        port = self.ports[self.add_network()]
        port["name"] = "mine"
        self.apply(web(networks=["net", "back"]))

        self.apply(web())

        (left,) = (p for p in self.ports.values() if p["name"])
        self.assertEqual(port["fixed_ips"], left["fixed_ips"])


class PinnedTest(PortCase):
    def pin(self):
        self.start()
        self.project_resources.add_network("net", slaac=[V6])
        self.apply(web())
        self.add_floating_ip()
        self.apply(web(**RESERVED))
        return self.addresses(), self.has(), self.port()["mac_address"]

    def assert_replaced(self, before):
        mac = self.port()["mac_address"]
        self.assertEqual(before, (self.addresses(), self.has(), mac))
        self.assertEqual(1, len(self.ports))

    def test_the_address_is_taken_all_the_while_that_nova_detaches(self):
        for released in False, True:
            before, free = self.pin(), []
            if released:
                self.as_released()

            def intercept(method, path, body, do, free=free):
                answer = do()
                used = [f for p in self.ports.values() for f in p["fixed_ips"]]
                if not any(V4[:7] in f["ip_address"] for f in used):
                    free.append((method, path[:7]))
                return answer

            self.nova.intercept = intercept
            self.apply(web(user_data="new", **RESERVED))

            self.assertEqual([("PUT", "/ports/")], free)
            self.assert_replaced(before)

    def test_a_relabelled_one_is_known_after_a_rollback_has_remade_it(self):
        before = self.pin()
        self.port()["name"] = "mine"
        self.apply(web(user_data="a", image="bad", **RESERVED), "rolled-back")

        self.apply(web(**RESERVED))

        self.assert_replaced(before)

    def test_a_crash_at_any_call_of_the_detach_loses_nothing(self):
        for nth in range(2, 12):
            before = self.pin()
            self.rig.begin(web(user_data="new", **RESERVED))
            self.nova.intercept = Fault(nth, Crash(), True)

            self.assert_ends("completed", self.rig.finish())

            self.assert_replaced(before)


class FailedDetachTest(PortCase):
    """The port is pinned, or else its owner has named it."""

    def begin(self, way):
        self.start(web())
        self.add_floating_ip()
        if way:
            self.apply(web(**way))
        else:
            self.port()["name"] = "mine"
        self.was = self.port_settings()
        self.rig.begin(web(user_data="new", **way))

    def port_settings(self):
        keys = "name", "description", "mac_address", "fixed_ips"
        (address,) = self.project_resources.floating_ips.values()
        return [
            (
                [port[key] for key in keys],
                port["device_id"] == self.server("w-0").id,
                port["id"] == address["port_id"],
            )
            for port in self.ports.values()
        ]

    def test_a_rollback_leaves_it_whole_if_a_request_is_refused(self):
        # To give the addresses, to detach, and to give the MAC.
        for way, nth in itertools.product((RESERVED, {}), (5, 6, 8)):
            self.begin(way)
            self.nova.intercept = Fault(nth, Refused("no", 400), False)

            self.assert_ends("rolled-back", self.rig.finish())

            self.assertEqual(self.was, self.port_settings())

    def test_or_if_neutron_is_down_until_the_step_has_failed(self):
        def intercept(method, path, body, do):
            failed = any(each.error for each in self.rig.steps())
            if "mac_address" in (body or {}).get("port", ()) and not failed:
                raise Refused("down", 503)
            return do()

        self.begin({})
        self.nova.intercept = intercept

        self.assert_ends("rolled-back", self.rig.finish())

        self.assertEqual(self.was, self.port_settings())

    def test_the_next_apply_finds_it_after_a_cancel_during_the_detach(self):
        def intercept(method, path, body, do):
            if method != "DELETE" or "os-interface" not in path:
                return do()
            self.rig.run_actions.cancel(self.rig.keyed_call(), self.rig.id)
            return {}

        for way in RESERVED, {}:
            self.begin(way)
            plain, self.nova.intercept = self.nova.intercept, intercept
            self.assert_ends("cancelled", self.rig.finish())
            self.nova.intercept = plain

            self.apply(web(user_data="new", **way))

            self.assertEqual(self.was, self.port_settings())


class DefaultGroupTest(PortCase):
    def test_it_is_not_given_to_a_port_after_its_owner_has_removed_it(self):
        first = {"update": {"strategy": "delete-first"}}
        cases = ({}, ["db"]), (first, ["db"]), (RESERVED, []), ({}, [])
        for way, groups in cases:
            self.start(web(**way))
            self.port()["security_groups"] = list(groups)

            bad = {"user_data": "a", "security_groups": "web", "image": "bad"}
            self.apply(web(**bad, **way), "rolled-back")
            self.assertEqual(groups, self.port()["security_groups"])
            self.apply(web(user_data="new", **way))

            self.assertEqual(groups, self.port()["security_groups"])

    def test_unless_the_manifest_names_it(self):
        self.start(web())
        self.port()["security_groups"] = []

        self.apply(web(user_data="new", security_groups="default"))

        self.assertEqual(["default"], self.port()["security_groups"])
