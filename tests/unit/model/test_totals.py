"""Totals that are kept change by change, against counting afresh."""

import copy
from collections import Counter, defaultdict

import testtools
from hypothesis import given
from hypothesis import strategies as st

from bayplan.model.builder import CloudBuilder
from bayplan.model.deployment import Deployment, DeploymentKey, Member
from bayplan.model.flavor import Flavor
from bayplan.model.fleet import Fleet, Host
from bayplan.model.ledger import Hold, Ledger, Slot
from bayplan.model.server import Server

CLASSES = ("VCPU", "VGPU", "DISK_GB")

hosts = st.sampled_from(["h1", "h2", "h3"])
keys = st.sampled_from("abc")
projects = st.sampled_from(["alpha", "beta"])
names = st.sampled_from(["shop", "mail"])
amounts = st.dictionaries(st.sampled_from(CLASSES), st.integers(1, 4))
servers = st.builds(
    Server,
    key=keys,
    name=keys,
    flavor=st.builds(
        Flavor, keys, st.integers(1, 2), st.just(512), st.just(5)
    ),
    host=st.none() | hosts,
    also_on=st.lists(hosts, max_size=1).map(tuple),
    project=st.none() | projects,
    member=st.none() | st.builds(Member, names, keys, st.integers(0, 1)),
    boot_from_volume=st.booleans(),
)
fleets = st.sets(hosts).map(lambda names: Fleet(Host(n, {}) for n in names))
cloud_changes = st.one_of(
    st.tuples(st.just("put_server"), servers),
    st.tuples(st.just("drop_server"), keys),
    st.tuples(st.just("allocate"), hosts, keys, amounts),
    st.tuples(
        st.just("set_allocations"),
        hosts,
        st.dictionaries(keys, amounts.filter(bool)),
    ),
    st.tuples(st.just("set_fleet"), fleets),
)
slots = st.builds(Slot, keys, hosts, keys, amounts, amounts)
holds = st.builds(
    Hold,
    keys,
    st.builds(Deployment, names, projects),
    st.lists(slots, max_size=3).map(tuple),
)


def contents(cloud):
    used = {
        (name, host.name): int(amount)
        for name, column in cloud.used.items()
        for host, amount in zip(cloud.fleet.hosts, column, strict=True)
        if amount
    }
    return {
        "servers": cloud.servers,
        "allocations": cloud.allocations,
        "used": used,
        "residents": cloud.residents,
        "members": cloud.members,
        "charged": cloud.charged,
    }


def recounted(changes):
    fleet, servers, allocations = Fleet(), {}, defaultdict(dict)
    for change in changes:
        match change:
            case "put_server", server:
                servers[server.key] = server
            case "drop_server", key:
                servers.pop(key, None)
            case "allocate", host, consumer, given_amounts:
                allocations[host][consumer] = given_amounts
                if not given_amounts:
                    del allocations[host][consumer]
            case "set_allocations", host, consumers:
                allocations[host] = dict(consumers)
            case "set_fleet", new_fleet:
                fleet = new_fleet

    used, charged = Counter(), defaultdict(Counter)
    residents, members = defaultdict(set), defaultdict(set)
    for host in fleet.hosts:
        for allocation in allocations[host.name].values():
            used.update({(n, host.name): a for n, a in allocation.items()})
    for key, server in servers.items():
        for host in filter(None, [server.host, *server.also_on]):
            residents[host].add(key)
        if server.project:
            charged[server.project].update(server.demand.charge)
        if server.project and server.member:
            members[server.project, server.member.deployment].add(key)
    return {
        "servers": servers,
        "allocations": {host: on for host, on in allocations.items() if on},
        "used": used,
        "residents": residents,
        "members": members,
        "charged": charged,
    }


class CloudBuilderTest(testtools.TestCase):
    @given(fleets, st.lists(cloud_changes, min_size=10, max_size=30))
    def test_each_snapshot_is_true_and_stays_so(self, fleet, changes):
        changes = [("set_fleet", fleet), *changes]
        builder, snapshots = CloudBuilder(), []
        for method, *arguments in changes:
            getattr(builder, method)(*arguments)
            snapshots.append(builder.build())

        for done, cloud in enumerate(snapshots, 1):
            self.assertEqual(recounted(changes[:done]), contents(cloud))

    def test_no_change_gives_the_same_snapshot(self):
        builder = CloudBuilder(Fleet([Host("h1", {})]))
        builder.allocate("h1", "a", {"VCPU": 1})
        before = builder.build()

        builder.allocate("h1", "a", {"VCPU": 1})
        builder.set_allocations("h1", {"a": {"VCPU": 1}})

        self.assertIs(before, builder.build())

    def test_usage_counts_from_when_its_host_appears(self):
        builder = CloudBuilder()
        builder.allocate("h2", "a", {"VCPU": 3})

        builder.set_fleet(Fleet([Host("h2", {}), Host("h1", {})]))

        self.assertEqual([0, 3], builder.build().used["VCPU"].tolist())


class LedgerTest(testtools.TestCase):
    @given(
        st.lists(holds | st.builds(DeploymentKey, projects, names), min_size=5)
    )
    def test_totals_follow_holds_as_they_come_and_go(self, changes):
        ledger, standing = Ledger(), {}
        for change in changes:
            earlier, as_it_was = ledger, copy.deepcopy(ledger)
            if isinstance(change, Hold):
                ledger = ledger.with_hold(change)
                standing[change.deployment.key] = change
            else:
                ledger = ledger.without_hold(change)
                standing.pop(change, None)

            held, charged = defaultdict(Counter), defaultdict(Counter)
            for key, hold in standing.items():
                for slot in hold.slots:
                    for name, amount in slot.resources.items():
                        held[name][slot.host] += amount
                    for name, amount in slot.charge.items():
                        charged[key.project][name] += amount
            self.assertEqual(Ledger({}, {}, standing, held, charged), ledger)
            self.assertEqual(as_it_was, earlier)
