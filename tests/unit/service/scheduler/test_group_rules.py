"""Servers of a group called NAME@LEVEL, as Nova's scheduler meets them."""

import dataclasses
import types
import uuid
from collections import Counter
from unittest import mock

import hypothesis
from hypothesis import strategies as st

from bayplan.model.errors import Busy, InvalidInput
from bayplan.service.notifications.events import DATA
from bayplan.service.planning.manager import PlanningManager
from bayplan.service.scheduler import host_filter, pending_choices
from tests.unit.plugins.story import PluginCase, Versioned
from tests.unit.service import story
from tests.unit.service.heat import test_stacks


def racks(hosts):
    return sorted(int(host.removeprefix("node")) // 2 for host in hosts)


def group(name="db@rack", policy="anti-affinity", most=1, hosts=()):
    return Versioned(
        uuid=str(uuid.uuid4()),
        name=name,
        policy=policy,
        rules={"max_server_per_host": most},
        members=[],
        hosts=list(hosts),
    )


class GroupCase(PluginCase):
    """The tracker has heard of no group."""

    def setUp(self):
        super().setUp()
        self.plugin = self.load("nova_filter", "nova", "nova.scheduler")
        self.plugin.utils.request_is_rebuild = lambda spec: False
        self.filter = self.plugin.BayplanFilter()
        self.filters = ["BayplanFilter"]
        options = types.SimpleNamespace(enabled_filters=self.filters)
        conf = types.SimpleNamespace(filter_scheduler=options)
        self.patch(self.plugin, "cfg", types.SimpleNamespace(CONF=conf))

    def begin_with(self, doc):
        self.cloud = doc
        story.EngineTest.start(self, doc)

    def schedule(self, group, *keys, only=None, count=None, pick=0):
        """Do as Nova's scheduler does. Return the hosts and the alternates."""
        keys = keys or [str(uuid.uuid4())]
        group.members += keys
        group = Versioned(**vars(group) | {"hosts": list(group.hosts)})
        sizes = {"memory_mb": 4096, "root_gb": 1, "ephemeral_gb": 0, "swap": 0}
        spec = Versioned(
            project_id="alpha",
            flavor=Versioned(name="large", vcpus=4, **sizes),
            instance_group=group,
            num_instances=count or len(keys),
        )
        states = [
            Versioned(host=host, nodename=host, instances={})
            for host in only or self.cloud["hosts"]
        ]
        apart = group.policy == "anti-affinity"
        most = group.rules["max_server_per_host"] if apart else 2

        def filtered():
            left = [each for each in states if len(each.instances) < most]
            return left and self.filter.filter_all(left, spec)

        chosen = []
        for spec.instance_uuid in keys:
            if not (states := filtered()):
                return [], []
            state = states[pick % len(states)]
            state.instances[spec.instance_uuid] = None
            group.hosts.append(state.host)
            chosen.append(state.host)
        states = filtered() if len(keys) > 1 else states
        return chosen, [s.host for s in states if s.host not in chosen]

    def one(self, group, *key, **more):
        """Return every host on which one server might be built."""
        chosen, alternates = self.schedule(group, *key, **more)
        return chosen + alternates

    def told(self, what):
        return [
            event["payload"][DATA]
            for event in self.client.list_events(story.ALPHA)
            if event["event_type"] == f"bayplan.scheduling.{what}"
        ]


class SixRacksCase(GroupCase):
    def setUp(self):
        super().setUp()
        self.begin_with(story.cloud_doc(hosts=12))


class HardTest(SixRacksCase):
    def test_six_at_once_get_a_rack_each_and_a_seventh_is_told_why_not(self):
        db = group()

        given = story.at_once(6, lambda _: self.one(db))

        self.assertEqual([[n, n] for n in range(6)], sorted(map(racks, given)))
        self.assertEqual([], self.one(db, "seventh"))
        (event,) = self.told("refused")
        self.assertEqual("seventh", event["server"])
        self.assertIn("1 of its servers in each rack", str(event))
        self.assertNotIn("cabinet", str(event))

    def test_a_rack_is_free_again_once_its_boot_fails_or_is_deleted(self):
        db = group()
        given = [self.one(db, f"s{n}") for n in range(6)]

        self.boot(None, key="s2", state="error")
        self.assertEqual(given[2], self.one(db))
        self.delete(None, None, "s4")
        self.assertEqual(given[4], self.one(db))
        self.assertEqual([], self.one(db))

    def test_a_choice_lapses_unless_its_server_is_still_building(self):
        self.patch(pending_choices, "CLAIM", 0)
        db, only = group(), ["node0", "node1"]
        self.one(db, "lost", only=only)

        self.assertEqual(only, self.one(db, "slow", only=only))
        self.boot(None, key="slow", state="building")
        self.assertEqual([], self.one(db, only=only))

    def test_a_move_that_nova_has_queued_keeps_its_rack_for_longer(self):
        self.patch(pending_choices, "CLAIM", 0)
        db, only = group(hosts=["node0", "node2"]), ["node4", "node5"]
        first, second = db.members = [self.boot(host) for host in db.hosts]

        self.assertEqual(only, self.one(db, first, only=only))
        self.assertEqual([], self.one(db, second, only=only))

    def test_an_evacuated_member_leaves_its_old_rack_free(self):
        doc = story.cloud_doc(hosts=4)
        doc["hosts"]["node0"]["state"] = "down"
        self.begin_with(doc)
        key = self.boot("node2")
        cloud = self.engine.tracker.snapshot()
        moved = dataclasses.replace(cloud.servers[key], also_on=("node0",))
        cloud = dataclasses.replace(cloud, servers={key: moved})
        self.patch(PlanningManager, "cloud", lambda *_: cloud)
        db = group(hosts=["node2"])
        db.members = [key]

        self.assertEqual(["node1"], self.one(db, only=["node1", "node3"]))

    def test_a_member_that_only_nova_knows_of_counts(self):
        db = group(hosts=["node0"])

        self.assertEqual([], self.one(db, only=["node1"]))

    def test_a_host_with_no_rack_is_never_given(self):
        doc = story.cloud_doc(hosts=4)
        del doc["hosts"]["node3"]["topology"]["rack"]
        self.begin_with(doc)

        self.assertEqual([], self.one(group(), only=["node3"]))

    def test_a_moving_member_keeps_its_rack_or_takes_a_free_one(self):
        db = group(hosts=["node0", "node2"])
        db.members = [self.boot(host) for host in db.hosts]
        moving = db.members[0]

        # Nova still has the size of the request that created it.
        self.assertEqual(["node0", "node1"], self.one(db, moving, count=6))
        self.assertEqual([], self.one(db, moving, only=["node3"]))
        self.assertEqual(
            ["node4"], self.one(db, moving, only=["node3", "node4"])
        )
        self.assertEqual([], self.one(db, only=["node1", "node5"]))

    def test_a_move_mends_a_broken_rule_or_makes_it_no_worse(self):
        db = group(hosts=["node0", "node1"])
        db.members = [self.boot(host) for host in db.hosts]
        moving = db.members[0]

        self.assertNotIn(0, racks(self.one(db, moving)))
        self.assertEqual(["node0"], self.one(db, moving, only=["node0"]))

    def test_a_multi_create_has_no_alternates_and_leaves_the_other_racks(self):
        db = group()

        first, alternates = self.schedule(db, "a", "b", "c")
        self.assertEqual(([], []), self.schedule(db, "d", "e", "f", "g"))
        second, _ = self.schedule(db, "h", "i", "j")

        self.assertEqual([], alternates)
        self.assertEqual(list(range(6)), racks(first + second))

    def test_any_requests_fill_the_racks_and_never_overfill_one(self):
        @hypothesis.settings(max_examples=10, derandomize=True, deadline=None)
        @hypothesis.given(
            st.lists(st.integers(1, 5), min_size=1, max_size=5),
            st.sets(st.sampled_from(sorted(self.cloud["hosts"])), min_size=1),
            st.integers(0, 11),
        )
        def check(sizes, offered, pick):
            db, built = group(), []
            for size in sizes:
                keys = [str(uuid.uuid4()) for _ in range(size)]
                fits = len(built) + size <= len(set(racks(offered)))
                hosts, _ = self.schedule(
                    db, *keys, only=sorted(offered), pick=pick
                )
                self.assertEqual(size * fits, len(hosts))
                built += racks(hosts)
            self.assertEqual(len(built), len(set(built)))

        check()

    def test_the_limit_for_a_host_is_the_limit_for_a_rack(self):
        db = group(most=2)

        given = [self.one(db)[0] for _ in range(12)]

        self.assertEqual([2] * 6, list(Counter(racks(given)).values()))
        self.assertEqual([], self.one(db))

    def test_a_group_that_is_not_one_of_novas_is_bad_input(self):
        error = self.assertRaises(
            InvalidInput,
            self.client.filter_hosts,
            story.ADMIN,
            server="s",
            project="alpha",
            size={"name": "large", "vcpus": 1, "ram_mb": 1},
            hosts=["node0"],
            server_group={"id": "g", "policy": "sideways"},
        )

        self.assertIn("policy", str(error))


class SoftTest(SixRacksCase):
    def test_a_seventh_shares_a_rack_and_raises_an_event(self):
        db = group(policy="soft-anti-affinity")

        given = [self.one(db)[0] for _ in range(7)]

        self.assertEqual(list(range(6)), racks(given[:6]))
        self.assertEqual(1, len(self.told("rule_not_kept")))

    def test_a_host_of_its_own_comes_before_a_rack_of_its_own(self):
        db = group(policy="soft-anti-affinity", hosts=["node0", "node1"])
        db.hosts += ["node2"] * 3
        db.members = [self.boot(host) for host in db.hosts]

        self.assertIn("node3", self.one(db, only=["node0", "node1", "node3"]))

    def test_two_groups_are_not_both_sent_to_the_last_place_in_a_rack(self):
        self.begin_with(story.cloud_doc(hosts=4, room=4))
        for _ in range(3):
            self.boot("node2")
        given = []
        for _ in range(2):
            db = group(policy="soft-anti-affinity", hosts=["node0"])
            db.members = [self.boot("node0")]
            given.append(self.one(db, only=["node0", "node1", "node2"]))

        self.assertEqual(["node2"], given[0])
        self.assertIn("node1", given[1])

    def test_soft_affinity_stays_in_the_rack_while_nova_offers_it(self):
        db = group(policy="soft-affinity", hosts=["node6"])

        self.assertEqual(["node6", "node7"], self.one(db))
        self.assertEqual(["node0"], self.one(db, only=["node0"]))

    def test_a_multi_create_is_spread_and_never_left_short(self):
        spread = {"spread_server_groups": "rack"}
        self.begin_with(story.cloud_doc(hosts=12, policy=spread))
        uneven = ["node0", "node1", "node2"]
        for policy, size in ("anti-affinity", 3), ("soft-anti-affinity", 6):
            keys = [f"s{n}" for n in range(size)]

            hosts, _ = self.schedule(group("plain", policy), *keys)
            self.assertEqual(size, len(set(racks(hosts))))
            hosts, _ = self.schedule(
                group("plain", policy), *keys, only=uneven
            )
            self.assertEqual(size, len(hosts))
            self.assertEqual([], self.told("rule_not_kept"))

    def test_nothing_is_left_out_that_a_later_filter_might_need(self):
        self.filters.append("NUMATopologyFilter")

        self.assertEqual(12, len(self.one(group(policy="soft-affinity"))))

    def test_a_name_with_no_level_asks_for_nothing(self):
        self.assertEqual(12, len(self.one(group("alice@example.org"))))
        self.assertEqual([], self.told("rule_not_kept"))


class StackTest(GroupCase):
    def test_a_stacks_server_avoids_the_rack_of_a_boot_under_way(self):
        self.begin_with(story.cloud_doc(hosts=4))
        self.begin(test_stacks.template(a=test_stacks.server()))
        db = group()
        given = {"id": db.uuid, "name": db.name, "policy": db.policy}
        taken = self.one(db, only=[self.planned["a"]])

        hosts = self.ask("a", server_group=given)

        self.assertEqual({1 - racks(taken)[0]}, set(racks(hosts)))
        self.assertEqual([], self.one(db))


class HoldTest(GroupCase):
    def setUp(self):
        super().setUp()
        given = [
            {"name": "db@rack", "policy": "anti-affinity", "project": "alpha"}
        ]
        self.begin_with(story.cloud_doc(hosts=4, server_groups=given))
        self.db = group()
        (self.db.uuid,) = self.engine.tracker.snapshot().server_groups

    def hold_a_host(self):
        decision = self.reserve(story.manifest(server_group="db@rack"))
        return story.hosts_of(decision)[0]

    def named(self, host):
        given = {
            "id": self.db.uuid,
            "name": "db@rack",
            "policy": self.db.policy,
        }
        others = set(self.cloud["hosts"]) - {host}
        return self.ask(without=others, named=True, server_group=given)

    def test_a_held_rack_is_left_for_the_server_that_fills_the_slot(self):
        host = self.hold_a_host()

        self.assertNotIn(racks([host])[0], racks(self.one(self.db)))
        self.assertEqual([], self.one(self.db))
        self.assertEqual([host], self.named(host))

    def test_a_plan_made_during_a_boot_cannot_join_its_rack(self):
        self.one(self.db)
        self.one(self.db)

        self.assertEqual([], self.named(self.hold_a_host()))

    def test_nor_can_one_whose_step_names_no_host(self):
        self.one(self.db)
        self.one(self.db)
        host = self.hold_a_host()
        self.patch(host_filter.HostFilter, "_step_target", lambda *_: {host})

        self.assertEqual([], self.one(self.db))

    def test_a_boot_whose_only_open_rack_is_held_is_told_why(self):
        self.begin_with(story.cloud_doc(hosts=4, room=1))
        db = group(hosts=["node0"])
        db.members = [self.boot("node0")]
        self.boot("node3")
        beside = self.boot("node1")
        self.reserve(story.manifest())
        self.delete("node1", None, beside)

        self.assertEqual([], self.one(db, only=["node1", "node2"]))
        self.assertEqual(1, len(self.told("refused")))


class WithoutTheEngineTest(GroupCase):
    def assert_only_hard_levels_fail(self, answer):
        doc = story.cloud_doc(hosts=4)
        doc["hosts"]["node0"]["topology"]["row"] = "first"
        self.begin_with(doc)
        self.one(group("plain"))
        with mock.patch.object(self.client, "filter_hosts", answer):
            for each, expected in (
                (group("db@rack"), 0),
                (group("db@row"), 0),
                (group("rack"), 4),
                (group("alice@example.org"), 4),
                (group("db@rack", "soft-anti-affinity"), 4),
                (group("db@rack", "affinity"), 4),
            ):
                self.assertEqual(expected, len(self.one(each)), each)

    def test_it_is_busy(self):
        self.assert_only_hard_levels_fail(mock.Mock(side_effect=Busy("busy")))

    def test_a_cloud_with_no_racks_needs_no_engine_for_such_a_name(self):
        doc = story.cloud_doc(hosts=4)
        for host in doc["hosts"].values():
            del host["topology"]["rack"]
        self.begin_with(doc)
        self.one(group())
        self.patch(self.client, "filter_hosts", mock.Mock(side_effect=Busy()))

        self.assertEqual(4, len(self.one(group())))

    def test_it_is_older(self):
        def older(context, **arguments):
            if "server_group" in arguments:
                raise InvalidInput("unknown argument 'server_group'")
            return {"allowed": [0, 1, 2, 3]}

        self.assert_only_hard_levels_fail(older)
