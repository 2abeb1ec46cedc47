"""Notifications of things other than servers, and broken ones."""

import copy
import dataclasses
import logging

from hypothesis import given
from hypothesis import strategies as st

from bayplan.model.fleet import Aggregate, HostState
from bayplan.model.server import GroupPolicy, ServerGroup
from bayplan.tracker.source import Service
from tests.unit.tracker import fakes, test_captures
from tests.unit.tracker.fakes import ONE_SMALL, SMALL, versioned

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=5,
)
ONE_OF_EACH = list(
    {m["event_type"]: m for m in test_captures.MESSAGES}.values()
)


class CatalogueTest(fakes.TrackerTest):
    def service(self, action, host, sent=None, **more):
        data = {
            "host": host,
            "binary": "nova-compute",
            "disabled": False,
            "forced_down": False,
            "last_seen_up": fakes.iso(self.now),
        }
        self.send(f"service.{action}", versioned(**data | more), sent=sent)

    def aggregate(self, action, hosts, **metadata):
        payload = versioned(uuid="u", name="x", hosts=hosts, metadata=metadata)
        self.send(f"aggregate.{action}.end", payload)

    def state(self, host):
        return self.model.fleet[host].state

    def test_a_host_is_disabled_and_forced_down(self):
        self.service("update", "h1", disabled=True)
        self.assertEqual(HostState.DISABLED, self.state("h1"))
        self.service("update", "h1", disabled=True, forced_down=True)
        self.service("update", "h1", sent=self.now - 5)
        self.assertEqual(HostState.DOWN, self.state("h1"))

    def test_lifting_the_flag_does_not_revive_a_silent_host(self):
        self.service("update", "h1", forced_down=True)
        self.service("update", "h1", last_seen_up=fakes.iso(self.now - 600))
        self.assertEqual(HostState.DOWN, self.state("h1"))

    def test_other_services_of_a_host_do_not_matter(self):
        self.service("update", "h1", binary="nova-scheduler", disabled=True)
        self.assertEqual(HostState.UP, self.state("h1"))

    def test_a_lost_heartbeat_is_found_by_one_cheap_read(self):
        fleet = self.model.fleet
        self.tracker.check_services()
        self.assertIs(fleet, self.model.fleet)
        self.cloud.service_records["h1"] = Service("h1", alive=False)
        self.tracker.check_services()
        self.assertEqual(HostState.DOWN, self.state("h1"))
        self.assertEqual({"services": 2}, self.cloud.calls)

    def test_a_new_service_is_watched_until_its_node_appears(self):
        self.service("create", "h4", last_seen_up=None)
        self.tracker.refresh()
        self.cloud.add_host("h4")
        self.settle()
        self.assertEqual(HostState.UP, self.state("h4"))

    def test_a_server_on_an_unknown_host_has_the_hosts_read(self):
        self.cloud.add_host("h4")
        self.cloud.boot("a", "h4")
        self.tell("create.end", "a", "h4")
        self.tracker.refresh()
        self.assert_usage(h4=ONE_SMALL)

    def test_a_deleted_service_takes_no_servers_and_then_goes(self):
        del self.cloud.hosts["h1"], self.cloud.service_records["h1"]
        self.service("delete", "h1")
        self.assertEqual(HostState.DOWN, self.state("h1"))
        self.tracker.refresh()
        self.assertNotIn("h1", self.model.fleet)

    def test_a_host_that_leaves_its_zone_is_in_the_default_zone(self):
        self.aggregate("add_host", ["h1"], availability_zone="az1", rack="r1")
        self.assertEqual(
            {"zone": "az1", "rack": "r1"}, self.model.fleet["h1"].topology
        )
        self.cloud.service_records["h1"] = Service("h1", "az1")
        self.tracker.check_services()
        self.cloud.service_records["h1"] = Service("h1", "nova")
        self.aggregate("remove_host", [], availability_zone="az1", rack="r1")
        self.assertEqual({}, self.model.fleet["h1"].topology)
        self.tracker.refresh()
        self.assertEqual({"zone": "nova"}, self.model.fleet["h1"].topology)

    def test_hosts_added_to_an_aggregate_at_once_are_all_found(self):
        both = Aggregate("x", frozenset(["h1", "h2"]), {}, "u")
        self.cloud.aggregate_records = [both]
        self.aggregate("add_host", ["h1"])
        self.aggregate("add_host", ["h2"])
        self.tracker.refresh()
        self.assertEqual((both,), self.model.fleet.aggregates)

    def test_a_private_flavor_follows_its_access_list(self):
        flavor = dataclasses.replace(SMALL, projects=frozenset(["p"]), id="1")
        self.send("flavor.update", fakes.flavor_payload(flavor))
        self.assertEqual({"small": flavor}, self.model.flavors)
        self.send("flavor.update", fakes.flavor_payload(flavor, projects=[]))
        self.assertFalse(self.model.flavors["small"].open_to("p"))

    def test_a_flavor_whose_payload_lacks_its_specs_is_read(self):
        flavor = dataclasses.replace(SMALL, extra_specs={"a": "b"}, id="1")
        self.send("flavor.create", fakes.flavor_payload(flavor))
        self.send(
            "flavor.update", fakes.flavor_payload(flavor, extra_specs=None)
        )
        self.assertEqual({"small": flavor}, self.model.flavors)
        self.tracker.refresh()
        self.assertEqual({"flavors": 1}, self.cloud.calls)

    def test_members_of_a_group_add_up_in_any_order(self):
        for members in ["a", "b"], ["c"], []:
            payload = versioned(
                uuid="g",
                name="apart",
                project_id="p",
                policy="anti-affinity",
                rules={"max_server_per_host": "3"},
                members=members,
            )
            self.send("server_group.add_member", payload)
        self.assertEqual(
            ServerGroup(
                "g", "apart", "p", GroupPolicy.ANTI_AFFINITY, 3, {*"abc"}
            ),
            self.model.server_groups["g"],
        )

    def test_legacy_notifications_have_their_subject_read(self):
        for event, payload, read in (
            ("aggregate.addhost.end", {"aggregate_id": 1}, "aggregates"),
            ("servergroup.create", {"name": "apart"}, "server_groups"),
            ("HostAPI.set_enabled.end", {"host_name": "h1"}, "services"),
        ):
            self.cloud.calls.clear()
            self.send(event, payload)
            self.tracker.refresh()
            self.assertEqual({read: 1}, self.cloud.calls)


class MalformedTest(fakes.TrackerTest):
    def test_it_is_logged_without_its_content_and_the_next_is_handled(self):
        secret, before = "hunter2", self.model
        broken = [
            ("instance.update", secret),
            ("instance.update", {"uuid": secret}),
            ("instance.update", fakes.server_payload(secret, [secret])),
            ("instance.update", fakes.server_payload("a", "h1", state=None)),
            ("instance.update", fakes.server_payload("a", "h" * 256)),
            (
                "instance.update",
                fakes.server_payload("a", "h1", updated_at=secret),
            ),
            ("flavor.create", fakes.flavor_payload(SMALL, vcpus=-1)),
            ("flavor.create", fakes.flavor_payload(SMALL, vcpus=2**70)),
            ("flavor.create", fakes.flavor_payload(SMALL, vcpus=True)),
            ("server_group.create", versioned(uuid="g", policy=secret)),
            ("aggregate.create.end", versioned(uuid="u", hosts=secret)),
            ("aggregate.create.end", {secret: 1}),
            ("service.update", versioned(binary="nova-compute", host="h1")),
            ("compute.instance.update", {"host": secret}),
            (f"instance.\n{secret}", None),
            ([secret], {}),
        ]
        with self.assertLogs("bayplan.tracker", logging.DEBUG) as logs:
            for event, payload in broken:
                self.send(event, payload)
        self.assertEqual(len(broken), len(logs.output))
        self.assertNotIn(secret, "".join(logs.output))
        self.assertIs(before, self.model)
        self.assertFalse(self.tracker.refresh())
        self.tell("create.end", "a", "h1")
        self.assert_usage(h1=ONE_SMALL)
        counts = self.tracker.status()["notifications"]
        self.assertEqual(
            (len(broken), 1), (counts["malformed"], counts["applied"])
        )

    def test_a_broken_envelope_does_not_lose_a_good_payload(self):
        envelopes = None, "x", {"message_id": []}, {"timestamp": "noon"}
        for key, metadata in enumerate(envelopes):
            payload = fakes.server_payload(str(key), "h1")
            self.tracker.notify("instance.update", None, payload, metadata)
        self.assertEqual(len(envelopes), len(self.model.servers))

    @given(
        st.sampled_from(ONE_OF_EACH), JSON, st.randoms(use_true_random=True)
    )
    def test_any_value_in_any_field_is_applied_or_skipped_whole(
        self, message, value, rng
    ):
        for data in _objects(message := copy.deepcopy(message)):
            for key in rng.sample(sorted(data), min(len(data), 8)):
                replay, good = test_captures.Replay(), data[key]
                before, data[key] = replay.tracker.snapshot(), value
                with self.assertLogs("bayplan.tracker") as logs:
                    logging.getLogger("bayplan.tracker").info("sending")
                    after = replay.send([message])
                data[key] = good
                self.assertNotIn("unexpected", "".join(logs.output))
                counts = replay.tracker.status()["notifications"]
                self.assertEqual(1, sum(counts.values()))
                if counts["malformed"]:
                    self.assertIs(before, after)


def _objects(message):
    data = message["payload"]["nova_object.data"]
    flavor = [data["flavor"]["nova_object.data"]] if "flavor" in data else []
    return [message, data, *flavor]
