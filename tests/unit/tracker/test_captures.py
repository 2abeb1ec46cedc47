"""Notifications recorded from a real Nova, against what Placement held."""

import json
import unittest

from hypothesis import given
from hypothesis import strategies as st

from bayplan.model.flavor import Flavor
from bayplan.model.fleet import Aggregate, HostState
from bayplan.model.resources import Inventory
from bayplan.model.server import Server
from bayplan.tracker.source import Observation
from bayplan.tracker.topology import TopologyRules
from bayplan.tracker.tracker import Tracker
from tests.support import paths
from tests.unit.tracker import fakes


def load(name):
    return json.loads((paths.CAPTURES / name).read_text())


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


MESSAGES = lines(paths.CAPTURES / "notifications.jsonl")
STEPS = load("steps.json")
INITIAL = load("initial-state.json")
FINAL = load("placement-final.json")
FINAL_ALLOCATIONS = {
    host: provider["allocations"]
    for host, provider in FINAL["providers"].items()
    if provider["allocations"]
}


class Replay:
    def __init__(self):
        self.now = 0.0
        self.cloud = fakes.FakeSource()
        for name, provider in INITIAL["providers"].items():
            records = provider["inventories"].items()
            self.cloud.add_host(
                name, inventories={n: Inventory(**r) for n, r in records}
            )
        self.cloud.aggregate_records = [
            Aggregate(
                a["name"], frozenset(a["hosts"]), a["metadata"], a["uuid"]
            )
            for a in INITIAL["aggregates"]
        ]
        rules = TopologyRules({"rack": "rack"})
        self.tracker = Tracker(self.cloud, rules, lambda: self.now)
        self.tracker.sync()
        self.cloud.calls.clear()

    def send(self, messages):
        for m in messages:
            self.tracker.notify(
                m["event_type"], m["publisher_id"], m["payload"], m
            )
        return self.tracker.snapshot()

    def play(self, step):
        return self.send(MESSAGES[step["first_line"] - 1 : step["last_line"]])

    def play_through(self, name):
        (step,) = (step for step in STEPS if step["step"] == name)
        return self.send(MESSAGES[: step["last_line"]])

    def reach_final_state(self):
        for host, provider in FINAL["providers"].items():
            self.cloud.placement[host] = provider["allocations"]
            self.cloud.generations[host] += bool(provider["allocations"])
        for key, row in FINAL["servers"].items():
            has = FINAL_ALLOCATIONS[row["host"]][key]
            flavor = Flavor(
                row["flavor"], has["VCPU"], has["MEMORY_MB"], has["DISK_GB"]
            )
            server = Server(key, row["name"], flavor, row["host"])
            self.cloud.server_records[key] = Observation(server, row["host"])


def places(cloud):
    return {s.name: (s.hosts, s.flavor.name) for s in cloud.servers.values()}


class CaptureTest(unittest.TestCase):
    def assert_final(self, cloud):
        self.assertEqual(FINAL_ALLOCATIONS, cloud.allocations)
        self.assertEqual(STEPS[-1]["usages"], fakes.usage(cloud))
        self.assertEqual(
            {
                row["name"]: ((row["host"],), row["flavor"])
                for row in FINAL["servers"].values()
            },
            places(cloud),
        )
        self.assertEqual(({}, {}), (cloud.flavors, cloud.server_groups))
        self.assertEqual(
            {a["name"] for a in INITIAL["aggregates"]},
            {a.name for a in cloud.fleet.aggregates},
        )
        self.assertEqual({HostState.UP}, {h.state for h in cloud.fleet.hosts})

    def test_notifications_alone_give_placements_usage_after_each_step(self):
        replay = Replay()
        for step in STEPS:
            cloud = replay.play(step)
            self.assertEqual(step["usages"], fakes.usage(cloud), step["step"])
        self.assert_final(cloud)
        self.assertEqual({}, replay.cloud.calls)

    def test_they_do_so_without_instance_update(self):
        replay = Replay()
        for step in STEPS:
            messages = MESSAGES[step["first_line"] - 1 : step["last_line"]]
            cloud = replay.send(
                m for m in messages if m["event_type"] != "instance.update"
            )
            self.assertEqual(step["usages"], fakes.usage(cloud), step["step"])

    def test_every_host_that_changes_is_read(self):
        # Placement's consumers are unlike any that the tracker could infer,
        # so it agrees only if it reads each host that a step has changed.
        replay = Replay()
        replay.cloud.in_down_cell = {
            m["payload"]["nova_object.data"].get("uuid") for m in MESSAGES
        }
        for step in STEPS:
            read = {h: {"all": used} for h, used in step["usages"].items()}
            for host in replay.cloud.placement:
                replay.cloud.placement[host] = read.get(host, {})
            for message in MESSAGES[
                step["first_line"] - 1 : step["last_line"]
            ]:
                replay.send([message])
                replay.tracker.refresh()
            cloud = replay.tracker.snapshot()
            self.assertEqual(read, cloud.allocations, step["step"])
            replay.now += 60
            replay.tracker.refresh()

    def test_a_server_has_usage_wherever_it_is_said_to_be(self):
        replay = Replay()
        for line, message in enumerate(MESSAGES, 1):
            cloud = replay.send([message])
            self.assertEqual(
                {(h, s.key) for s in cloud.servers.values() for h in s.hosts},
                {
                    (h, k)
                    for h, keys in cloud.allocations.items()
                    for k in keys
                },
                f"line {line}",
            )

    def test_an_unconfirmed_resize_is_on_both_hosts(self):
        cloud = Replay().play_through("resize (to be confirmed)")
        self.assertEqual(
            (("az2-r1-h1", "az3-r2-h1"), "medium"), places(cloud)["web-1"]
        )
        (group,) = cloud.server_groups.values()
        self.assertEqual(
            {"web-1", "web-2", "web-3"},
            {cloud.servers[key].name for key in group.members},
        )

    def test_an_evacuated_server_keeps_its_room_on_the_dead_host(self):
        cloud = Replay().play_through("evacuate")
        self.assertEqual(("az1-r2-h1", "az1-r1-h2"), places(cloud)["web-2"][0])
        self.assertEqual(HostState.DOWN, cloud.fleet["az1-r1-h2"].state)

    def test_flavors_and_aggregates_follow_their_notifications(self):
        cloud = Replay().play_through("flavor update")
        self.assertEqual(
            Flavor("huge", 64, 1024, 1, 0, 0, {"lab:tier": "gold"}, "huge"),
            cloud.flavors["huge"],
        )
        fleet = Replay().play_through("aggregate rename").fleet
        self.assertIn(
            ("nvme", {"disks": "nvme"}),
            [(a.name, a.metadata) for a in fleet.aggregates_of("az1-r1-h1")],
        )

    def test_a_second_copy_of_each_message_changes_nothing(self):
        replay = Replay()
        cloud = replay.send(MESSAGES)
        self.assertIs(cloud, replay.send(MESSAGES))
        counts = replay.tracker.status()["notifications"]
        self.assertEqual(len(MESSAGES), counts["duplicate"])

    @given(
        st.randoms(use_true_random=True),
        st.sampled_from([0, 0.1, 0.5, 0.9]),
        st.sampled_from([0, 3, 30, 1000]),
    )
    def test_one_sync_repairs_any_loss_and_disorder(self, rng, loss, spread):
        arrivals = sorted(
            (line + rng.uniform(0, spread), line)
            for line in range(len(MESSAGES))
            for _ in range(rng.choice([1, 1, 2]))
            if rng.random() >= loss
        )
        replay = Replay()
        replay.send(MESSAGES[line] for _, line in arrivals)
        replay.reach_final_state()
        replay.tracker.sync()
        self.assert_final(replay.tracker.snapshot())
        counts = replay.tracker.status()["notifications"]
        self.assertEqual(0, counts["malformed"])

    @given(st.randoms(use_true_random=True))
    def test_no_order_brings_back_what_was_deleted(self, rng):
        cloud = Replay().send(rng.sample(MESSAGES, len(MESSAGES)))
        self.assertEqual(
            {key: row["host"] for key, row in FINAL["servers"].items()},
            {key: server.host for key, server in cloud.servers.items()},
        )
        self.assertEqual(({}, {}), (cloud.flavors, cloud.server_groups))
        self.assertEqual(
            len(INITIAL["aggregates"]), len(cloud.fleet.aggregates)
        )


class CorpusTest(unittest.TestCase):
    def test_all_of_novas_own_samples_are_accepted(self):
        files = sorted(paths.corpus("nova-notifications").glob("*.jsonl"))
        self.assertTrue(files)
        for sample in (sample for file in files for sample in lines(file)):
            # The samples share their UUIDs, so each needs a new tracker.
            replay, event = Replay(), sample["event_type"]
            cloud = replay.send([sample])
            counts = replay.tracker.status()["notifications"]
            self.assertEqual(1, counts["applied"] + counts["ignored"], event)
            if event.startswith("instance.") and not event.startswith(
                ("instance.delete.end", "instance.live_migration_post.")
            ):
                self.assertEqual(1, len(cloud.servers), event)
