"""Random deployments, clouds and junk."""

import dataclasses
import datetime

from hypothesis import strategies as st

from bayplan.model.builder import CloudBuilder
from bayplan.model.deployment import (
    Deployment,
    DeploymentKey,
    Group,
    HealthCheck,
    Member,
    OnFailure,
    Override,
    Percent,
    Probe,
    RunState,
    Strategy,
    UpdatePolicy,
)
from bayplan.model.flavor import Flavor
from bayplan.model.fleet import Aggregate, Fleet, Host, HostState
from bayplan.model.image import Image
from bayplan.model.ledger import Hold, Kept, Ledger, MemberRecords, Slot
from bayplan.model.policy import Fill, Filter, PlacementPolicy, QuotaDriver
from bayplan.model.resources import Inventory
from bayplan.model.rule import Rule, RuleType
from bayplan.model.server import Device, GroupPolicy, Server, ServerGroup
from bayplan.model.step import Action, Step

# Mostly what YAML would make something else of.
names = st.sampled_from(
    ["db", "no", "010", "1.10", "null", "<<", "2026-01-01", "a: b", "größe"]
)
maybe_name = st.none() | names
name_sets = st.frozensets(names, max_size=2)
small = st.integers(1, 9)
classes = st.sampled_from(["VCPU", "MEMORY_MB", "VGPU", "CUSTOM_FPGA"])
amounts = st.dictionaries(classes, small, max_size=2)
levels = st.sampled_from(["zone", "rack", "on"])

junk = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=4)
    | st.binary(max_size=2)
    | st.just(10**400),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.none() | st.integers() | names, inner, max_size=2)
    ),
    max_leaves=3,
)


def some(items, least=0):
    if not items:
        return st.just(())
    chosen = st.lists(st.sampled_from(items), min_size=least, unique=True)
    return chosen.map(tuple)


sorted_names = name_sets.map(sorted).map(tuple)
states = st.sampled_from(RunState)
health_checks = st.sampled_from(
    [
        HealthCheck(),
        HealthCheck(timeout=5, watch=2),
        HealthCheck(Probe.TCP, 22),
        HealthCheck(Probe.HTTP, 8080, "/up?deep=1"),
    ]
)


@st.composite
def groups(draw, name, earlier=()):
    count, on_volume = draw(st.integers(0, 3)), draw(st.booleans())
    numbers = draw(st.frozensets(st.integers(0, 11), max_size=min(count, 2)))
    return Group(
        name,
        flavor=draw(names),
        count=count,
        image=draw(maybe_name),
        zones=draw(sorted_names),
        boot_from_volume=on_volume,
        volume_gb=draw(st.none() | small) if on_volume else None,
        server_group=draw(maybe_name),
        key_name=draw(maybe_name),
        user_data_sha256=draw(st.sampled_from([None, "0" * 64, "1e" * 32])),
        metadata=draw(st.sampled_from([(), (("010", ""), ("no", "1.10"))])),
        tags=draw(sorted_names),
        networks=draw(st.lists(names, max_size=2).map(tuple)),
        protected=draw(st.booleans()),
        depends_on=draw(some(earlier)),
        update=draw(update_policies),
        health=draw(health_checks),
        state=draw(states),
        servers=tuple(
            Override(
                number,
                draw(st.none() | states),
                draw(st.sampled_from([None, f"{name}{number}"])),
            )
            for number in sorted(numbers)
        ),
    )


update_policies = st.builds(
    UpdatePolicy,
    strategy=st.sampled_from(Strategy),
    canaries=small,
    max_in_flight=small | st.builds(Percent, small),
    max_unavailable=st.integers(0, 2),
    replace=st.booleans(),
    drain_timeout=st.integers(0, 1),
)
specs = names.flatmap(groups).map(lambda g: g.specification(g.state))
kept = st.builds(
    Kept, specs, sorted_names, maybe_name, sorted_names, maybe_name
)
all_member_records = st.builds(
    MemberRecords,
    st.dictionaries(names, specs, max_size=2),
    st.dictionaries(st.builds(Member, names, names, small), kept, max_size=1),
)
slots = st.builds(Slot, names, names, names, amounts, amounts, maybe_name)
steps = st.builds(
    Step,
    id=small,
    action=st.sampled_from(Action),
    server=maybe_name,
    host=maybe_name,
    after=st.lists(small, max_size=2).map(tuple),
    reason=names,
    reversible=st.booleans(),
    key=maybe_name,
    source=maybe_name,
    was=st.none() | specs,
    spec=st.none() | specs,
    takes=st.none() | slots,
    frees=st.none() | slots,
    keeps=st.booleans(),
    kept=st.none() | kept,
    final=st.booleans(),
)


@st.composite
def deployments(draw):
    order = draw(st.lists(names, min_size=2, max_size=3, unique=True))
    rules = []
    for name in sorted(draw(name_sets)):
        kind = draw(st.sampled_from(RuleType))
        rules.append(
            Rule(
                name,
                kind,
                draw(some(order, 2 if kind is RuleType.APART else 1)),
                draw(levels | st.just("host")),
                draw(st.booleans()),
                max=draw(small) if kind is RuleType.ANTI_AFFINITY else 1,
                max_skew=draw(small) if kind is RuleType.SPREAD else 1,
            )
        )
    return Deployment(
        draw(names),
        draw(names),
        {n: draw(groups(n, order[:at])) for at, n in enumerate(order)},
        tuple(rules),
        absent=draw(st.booleans()),
        on_failure=draw(st.sampled_from(OnFailure)),
    )


@st.composite
def holds(draw):
    deployment = draw(deployments())
    group = st.sampled_from(list(deployment.groups))
    slot = st.builds(Slot, group, names, names, amounts, amounts, maybe_name)
    return Hold(
        draw(names),
        deployment,
        tuple(draw(st.lists(slot, max_size=2))),
        draw(st.none() | st.datetimes(timezones=st.just(datetime.UTC))),
        draw(maybe_name),
        running=draw(st.booleans()),
    )


flavors = st.builds(
    Flavor,
    name=names,
    vcpus=small,
    ram_mb=small,
    disk_gb=small,
    ephemeral_gb=st.integers(0, 1),
    swap_mb=st.integers(0, 1),
    extra_specs=st.dictionaries(
        names | st.just("resources:VGPU"), st.sampled_from(["1", "", "True"])
    ),
    id=st.uuids().map(str),
    projects=st.none() | name_sets,
    disabled=st.booleans(),
)
inventories = st.builds(Inventory, small) | st.builds(
    Inventory,
    total=st.integers(9, 99),
    reserved=small,
    allocation_ratio=st.floats(0, 16),
    min_unit=small,
    max_unit=small,
    step_size=small,
)
hosts = st.builds(
    Host,
    name=names,
    inventories=st.dictionaries(classes, inventories, max_size=2),
    topology=st.dictionaries(levels, names),
    state=st.sampled_from(HostState),
    traits=name_sets,
    nested_classes=st.frozensets(classes),
    nested_traits=name_sets,
    uuid=maybe_name,
    service=maybe_name,
    node=maybe_name,
    hypervisor=maybe_name,
    hypervisor_version=st.none() | small,
)
images = st.none() | st.builds(
    Image, st.dictionaries(names, names, max_size=1), st.integers(0, 1)
)
aggregates = st.builds(
    Aggregate, names, name_sets, st.dictionaries(names, names), maybe_name
)
policies = st.builds(
    PlacementPolicy,
    st.sampled_from(Fill),
    st.floats(0, 0.99),
    st.booleans(),
    filters=st.frozensets(st.sampled_from([each.value for each in Filter])),
    spread_server_groups=st.sampled_from(["", "rack"]),
    isolated_aggregates=st.booleans(),
    quota_driver=st.sampled_from(QuotaDriver),
    default_schedule_zone=st.sampled_from(["", "az1"]),
)


@st.composite
def servers(draw, listed):
    member = draw(st.none() | st.builds(Member, names, names, small))
    name = draw(names | st.just(member.name) if member else names)
    return Server(
        key=draw(st.just(str(member or name)) | st.uuids().map(str)),
        name=name,
        flavor=draw(st.sampled_from(listed) | flavors),
        host=draw(maybe_name),
        also_on=tuple(draw(st.lists(names, max_size=1))),
        project=draw(names if member else maybe_name),
        member=member,
        state=draw(names),
        boot_from_volume=draw(st.booleans()),
        pinned_zone=draw(maybe_name),
        applied=member and draw(st.none() | groups(member.group)),
        image=draw(images),
        locked=draw(st.booleans()),
        devices=draw(st.frozensets(st.sampled_from(Device))),
    )


@st.composite
def clouds(draw):
    def few(items):
        return draw(st.lists(items, max_size=3))

    by_name = {host.name: host for host in few(hosts)}
    builder = CloudBuilder(Fleet(by_name.values(), few(aggregates)))
    builder.set_policy(draw(policies))
    for flavor in (draw(flavors), draw(flavors)):
        builder.put_flavor(flavor)
    for server in few(servers(list(builder.flavors.values()))):
        builder.put_server(server)
        for host in server.hosts:
            usual = st.just(server.demand.resources)
            builder.allocate(host, server.key, draw(usual | amounts))
    for host, consumer, used in few(st.tuples(names, names, amounts)):
        builder.allocate(host, consumer, used)
    members = some(list(builder.servers)).map(frozenset)
    policy = st.sampled_from(GroupPolicy)
    for group in few(
        st.builds(ServerGroup, names, names, names, policy, small, members)
    ):
        builder.put_server_group(group)
    ledger = Ledger().with_deployments(*few(deployments()))
    for hold in few(holds()):
        ledger = ledger.with_hold(hold)
    if draw(st.booleans()):
        key = DeploymentKey(draw(names), draw(names))
        ledger = ledger.with_member_records(key, draw(all_member_records))
    limits = st.dictionaries(classes | st.just("instances"), st.integers(0, 2))
    return dataclasses.replace(
        builder.build(),
        quotas=draw(st.dictionaries(names, limits, max_size=2)),
        images=draw(st.none() | st.dictionaries(names, images, max_size=2)),
        microversion=draw(st.sampled_from([None, (2, 90), (2, 100)])),
        ledger=ledger,
        default_project=draw(names),
    )


@st.composite
def damaged(draw, doc):
    """Return a document with junk in place of one of its values."""
    if not (doc and isinstance(doc, dict | list) and draw(st.integers(0, 5))):
        return draw(junk)
    keys = list(doc) if isinstance(doc, dict) else range(len(doc))
    key, copy = draw(st.sampled_from(keys)), doc.copy()
    copy[key] = draw(damaged(doc[key]))
    return copy
