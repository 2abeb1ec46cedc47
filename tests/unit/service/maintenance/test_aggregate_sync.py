"""Exclusive hosts in Nova's aggregates."""

import contextlib
import dataclasses
import itertools

import fixtures
import testtools

from bayplan.formats import snapshot
from bayplan.model.errors import Unavailable
from bayplan.model.fleet import Fleet
from bayplan.model.plan import Outcome
from bayplan.openstack.aggregates import NovaAggregate
from bayplan.openstack.api import Refused
from bayplan.planner import planning
from bayplan.service.maintenance.aggregate_sync import (
    MARK_KEY,
    TENANT_KEY,
    AggregateSync,
)
from tests.unit import builders as b


class FakeAggregates:
    """Refuses what Nova refuses. It dies at call number ``last``."""

    def __init__(self):
        self.all, self.calls, self.history = {}, [], []
        self.ids = itertools.count(1)
        self.last, self.dies_after, self.unmapped = None, False, set()

    @contextlib.contextmanager
    def call(self, name):
        self.calls.append(name)
        dying = len(self.calls) == self.last
        if dying and not self.dies_after:
            raise Unavailable("cannot reach Nova")
        yield
        self.history.append(self.tenants())
        if dying:
            raise Unavailable("cannot reach Nova")

    def change(self, aggregate, **fields):
        now = self.all[aggregate.id]
        self.all[now.id] = dataclasses.replace(now, **fields)

    def put(self, name, hosts=(), metadata=()):
        n = next(self.ids)
        self.all[n] = NovaAggregate(
            name, frozenset(hosts), dict(metadata), f"uuid-{n}", n
        )
        return self.all[n]

    def tenants(self):
        """Whom Nova's filter admits to each host that it restricts."""
        found = {}
        for aggregate in self.all.values():
            for host in aggregate.hosts if aggregate.tenants else ():
                found.setdefault(host, set()).update(aggregate.tenants)
        return found

    def read(self):
        with self.call("read"):
            return list(self.all.values())

    def create(self, name):
        with self.call("create"):
            if any(each.name == name for each in self.all.values()):
                raise Refused("HTTP 409", 409, "it exists")
            return self.put(name)

    def set_metadata(self, aggregate, metadata):
        with self.call("set_metadata"):
            old = self.all[aggregate.id].metadata
            self.change(aggregate, metadata=old | metadata)

    def add_host(self, aggregate, host):
        with self.call("add_host"):
            hosts = self.all[aggregate.id].hosts
            if host in self.unmapped:
                raise Refused("HTTP 404", 404, f"{host} is not mapped")
            if host in hosts:
                raise Refused("HTTP 409", 409, f"it has {host}")
            self.change(aggregate, hosts=hosts | {host})

    def remove_host(self, aggregate, host):
        with self.call("remove_host"):
            self.change(aggregate, hosts=self.all[aggregate.id].hosts - {host})

    def delete(self, aggregate):
        with self.call("delete"):
            if self.all[aggregate.id].hosts:
                raise Refused("HTTP 400", 400, "it is not empty")
            del self.all[aggregate.id]


def vault(**rule):
    return b.manifest(
        b.rule("exclusive", "db", **rule),
        name="vault",
        db=b.group(),
        web=b.group(),
    )


def held(*hosts, project="alpha", **rule):
    slots = (b.slot("db", host) for host in hosts)
    return b.hold(vault(**rule), *slots, id=project, project=project)


class MirrorTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.log = self.useFixture(fixtures.FakeLogger())
        self.nova, self.now = FakeAggregates(), 0
        self.hosts = b.racks(2, 2)
        self.mirror = self.new_engine()

    def new_engine(self, region="RegionOne", **more):
        return AggregateSync(
            region,
            self.nova,
            # The engine's view is a new object each time, too.
            lambda: dataclasses.replace(self.cloud),
            clock=lambda: self.now,
            **more,
        )

    def given(self, *holds, **sections):
        document = b.snapshot(
            self.hosts, holds=list(holds), default_project="alpha", **sections
        )
        self.cloud = snapshot.read(document)
        self.tracker_catches_up()

    def tracker_catches_up(self):
        fleet = Fleet(self.cloud.fleet.hosts, self.nova.all.values())
        self.cloud = dataclasses.replace(self.cloud, fleet=fleet)

    def mirrors(self, *holds, **sections):
        self.given(*holds, **sections)
        self.mirror.reconcile()
        return self.nova.tenants()

    def test_an_aggregate_is_made_filled_emptied_and_removed(self):
        self.assertEqual({"r1-h1": {"alpha"}}, self.mirrors(held("r1-h1")))
        self.assertEqual(
            {"r1-h2": {"alpha"}, "r2-h1": {"alpha"}},
            self.mirrors(held("r1-h2", "r2-h1")),
        )
        self.assertEqual([1], list(self.nova.all))
        self.mirrors()
        self.assertEqual({}, self.nova.all)

    def test_a_member_keeps_its_host_and_other_groups_do_not(self):
        servers = [
            b.server("vault/db-0", "r1-h1", project="alpha"),
            b.server("vault/web-0", "r2-h1", project="alpha"),
        ]
        self.assertEqual(
            {"r1-h1": {"alpha"}},
            self.mirrors(deployments=[vault()], servers=servers),
        )

    def test_a_moving_member_keeps_both_hosts(self):
        self.given(
            deployments=[vault()],
            servers=[b.server("vault/db-0", "r1-h1", project="alpha")],
        )
        self.mirror.reconcile()
        ((key, server),) = self.cloud.servers.items()
        moving = {key: dataclasses.replace(server, also_on=("r2-h1",))}
        self.cloud = dataclasses.replace(self.cloud, servers=moving)
        self.mirror.reconcile()
        self.assertEqual({"r1-h1", "r2-h1"}, self.nova.tenants().keys())

    def test_a_restart_while_a_cell_is_down_opens_none_of_its_hosts(self):
        self.mirrors(
            deployments=[vault()],
            servers=[b.server("vault/db-0", "r1-h1", project="alpha")],
        )
        self.tracker_catches_up()
        # Nova lists no server of that cell; Placement has their allocations.
        self.cloud = dataclasses.replace(self.cloud, servers={}, members={})

        self.new_engine().reconcile()

        self.assertEqual({"r1-h1": {"alpha"}}, self.nova.tenants())
        self.assertEqual({}, self.mirrors(deployments=[vault()]))

    def test_a_rule_over_racks_keeps_the_whole_rack(self):
        self.hosts["loose"] = b.host()
        kept = self.mirrors(held("r2-h1", "loose", level="rack"))
        self.assertEqual({"r2-h1", "r2-h2"}, kept.keys())

    def test_a_soft_rule_keeps_nothing(self):
        self.mirrors(held("r1-h1", soft=True))
        self.assertEqual({}, self.nova.all)

    def test_nothing_is_called_while_nothing_changes(self):
        self.mirrors(held("r1-h1"))
        self.nova.calls.clear()
        self.mirror.reconcile()
        self.tracker_catches_up()
        self.mirror.reconcile()
        self.now += 86_400
        self.mirrors(held("r1-h1"), servers=[b.server("other", "r2-h1")])
        self.assertEqual([], self.nova.calls)

    def test_nothing_is_removed_before_the_cloud_has_been_read(self):
        def unread():
            raise Unavailable("the cloud has not been read yet")

        self.mirrors(held("r1-h1"))
        starting = AggregateSync("RegionOne", self.nova, unread)
        self.assertRaises(Unavailable, starting.reconcile)
        self.assertEqual({"r1-h1": {"alpha"}}, self.nova.tenants())

    def test_a_host_out_of_sight_stays_closed_until_it_is_back(self):
        self.mirrors(held("r1-h1"))
        lost = self.hosts.pop("r1-h1")
        self.assertEqual({"r1-h1": {"alpha"}}, self.mirrors())
        self.hosts["r1-h1"] = lost
        self.assertEqual({}, self.mirrors())

    def test_a_host_that_changes_hands_is_never_open(self):
        self.mirrors(held("r1-h1"))
        self.nova.history.clear()
        kept = self.mirrors(held("r1-h1", project="beta"))
        self.assertEqual({"r1-h1": {"beta"}}, kept)
        self.assertNotIn({}, self.nova.history)

    def test_a_host_with_members_of_two_projects_admits_both(self):
        kept = self.mirrors(held("r1-h1"), held("r1-h1", project="beta"))
        self.assertEqual({"r1-h1": {"alpha", "beta"}}, kept)

    def test_a_project_that_shares_a_rule_is_admitted_before_it_comes(self):
        self.mirror = self.new_engine(sharers=lambda *_: ["beta"])
        self.assertEqual(
            {"r1-h1": {"alpha", "beta"}}, self.mirrors(held("r1-h1"))
        )

    def test_a_service_with_several_nodes_is_kept_only_whole(self):
        for node in ("r1-h1", "r1-h2"):
            self.hosts[node]["service"] = "ironic"
        self.assertEqual({}, self.mirrors(held("r1-h1")))
        self.assertIn("only some of its nodes", self.log.output)
        self.assertEqual(
            {"ironic": {"alpha"}}, self.mirrors(held("r1-h1", "r1-h2"))
        )

    def test_the_planner_still_gives_the_owner_its_rack(self):
        self.hosts = b.racks(1, 2)
        self.mirrors(held("r1-h1", level="rack"))
        self.tracker_catches_up()
        document = b.manifest(
            b.rule("exclusive", "db", level="rack"),
            name="vault",
            db=b.group(2, "c8"),
        )
        _, own = b.read(
            b.snapshot(self.hosts, default_project="alpha"), document
        )
        ledger = self.cloud.ledger.without_hold(own.key)
        cloud = dataclasses.replace(self.cloud, ledger=ledger)
        non_member = dataclasses.replace(own, project="beta")
        self.assertEqual(
            [Outcome.PLANNED, Outcome.REFUSED],
            [
                planning.plan(cloud, each, b.endless()).outcome
                for each in (own, non_member)
            ],
        )

    def test_a_crash_at_any_call_is_made_good_by_the_next_engine(self):
        ends = {
            (): {},
            ("r2-h1",): {"r2-h1": {"beta"}},
        }
        for last, after, hosts in itertools.product(
            range(1, 8), (False, True), ends
        ):
            self.nova = FakeAggregates()
            self.mirror = self.new_engine()
            self.mirrors(held("r1-h1"))
            self.nova.last = len(self.nova.calls) + last
            self.nova.dies_after = after
            self.given(held("r2-h1", "r2-h2", project="beta"))
            self.assertRaises(Unavailable, self.mirror.reconcile)

            self.mirror = self.new_engine()
            holds = [held(*hosts, project="beta")] if hosts else []
            self.assertEqual(ends[hosts], self.mirrors(*holds))
            self.assertEqual(len(hosts), len(self.nova.all))

    def test_the_same_engine_tries_again_after_a_failure(self):
        self.nova.last = 3
        self.assertRaises(Unavailable, self.mirrors, held("r1-h1"))
        self.mirror.reconcile()
        self.assertEqual({"r1-h1": {"alpha"}}, self.nova.tenants())
        self.assertEqual(1, self.nova.calls.count("create"))

    def test_a_host_that_nova_rejects_holds_up_no_other(self):
        self.nova.unmapped = {"r1-h1"}
        error = self.assertRaises(
            Unavailable, self.mirrors, held("r1-h1", "r2-h1")
        )
        self.assertIn("r1-h1 is not mapped", str(error))
        self.assertEqual({"r2-h1": {"alpha"}}, self.nova.tenants())

    def test_changes_by_hand_are_undone(self):
        self.mirrors(held("r1-h1"))
        for fields in (
            {"hosts": frozenset({"r2-h2"})},
            {"name": "renamed", "hosts": frozenset()},
            {"metadata": {MARK_KEY: "RegionOne:uuid-1", TENANT_KEY: "beta"}},
        ):
            self.nova.change(self.nova.all[1], **fields)
            self.assertEqual({"r1-h1": {"alpha"}}, self.mirrors(held("r1-h1")))
            self.assertEqual(1, len(self.nova.all))

    def test_a_deletion_that_the_tracker_never_saw_is_found_in_a_minute(self):
        self.mirrors(held("r1-h1"))
        self.nova.all.clear()
        self.now += 60
        self.mirror.reconcile()
        self.assertEqual({"r1-h1": {"alpha"}}, self.nova.tenants())

    def test_aggregates_that_only_look_like_ours_are_left_alone(self):
        self.mirrors(held("r1-h1"))
        first = self.nova.all.pop(1)
        theirs = [
            self.nova.put(first.name, ["r2-h1"]),
            self.nova.put("a copy", ["r2-h2"], first.metadata),
            self.nova.put("bayplan:RegionOne:alpha"),
            self.nova.put("bayplan:RegionOne:alpha:00000000"),
        ]
        self.mirror = self.new_engine()
        self.assertEqual({"alpha"}, self.mirrors(held("r1-h1"))["r1-h1"])
        self.mirrors()
        self.assertEqual(theirs, list(self.nova.all.values()))

    def test_another_region_on_the_same_nova_is_left_alone(self):
        self.mirrors(held("r1-h1"))
        self.nova.last = len(self.nova.calls) + 3
        self.assertRaises(
            Unavailable, self.mirrors, held("r2-h1", project="beta")
        )
        before = dict(self.nova.all)
        self.mirror = self.new_engine("Region")
        self.assertEqual({"alpha"}, self.mirrors(held("r2-h2"))["r2-h2"])
        self.mirrors()
        self.assertEqual(before, self.nova.all)

    def test_a_host_that_the_operator_keeps_for_others_is_not_opened(self):
        self.nova.put("beta's", ["r1-h2"], {TENANT_KEY: "beta"})
        for _ in range(2):
            kept = self.mirrors(held("r1-h1", level="rack"))
        self.assertEqual({"r1-h1": {"alpha"}, "r1-h2": {"beta"}}, kept)
        self.assertEqual(1, self.log.output.count("admits others to r1-h2"))
