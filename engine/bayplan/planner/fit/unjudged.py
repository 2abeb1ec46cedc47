"""Names the checks that Nova will make of a request, and Bayplan cannot."""

from collections.abc import Iterator, Mapping, Sequence

from bayplan.model import capabilities, extra_specs, port_demands
from bayplan.model.cloud import Cloud
from bayplan.model.flavor import Demand, Flavor
from bayplan.model.fleet import ZONE, Host
from bayplan.model.image import Image
from bayplan.model.policy import (
    JUDGED_FILTERS,
    Filter,
    PlacementPolicy,
    QuotaDriver,
)
from bayplan.model.resources import (
    GROUP_MEMBERS,
    MAX_AMOUNT,
    MEMORY_MB,
    PCPU,
    UNREAD_LIMIT,
    VCPU,
)
from bayplan.model.server import Server
from bayplan.planner.request import Wanted

# These read scheduler hints, which Nova keeps for each move.
_BY_HINTS = (Filter.SAME_HOST, Filter.DIFFERENT_HOST, Filter.CIDR, Filter.JSON)
# These are judged wherever a host's cells and devices are known.
_HARDWARE = (
    "NUMA fit",
    "huge pages",
    "PCI devices",
    port_demands.PORT_DEVICES,
)
# Placement leaves sharing providers out once a host is named.
_UNSTEERED = f"a sharing provider's use in a move without {Filter.BAYPLAN}"
# Nova 34 asks for this trait once every compute service is as new.
_OWNER = "OWNER_NOVA"
# Nova 29 and 30 both end here, and only 30 reads filter_tenant_id as a prefix.
_BEFORE_PREFIXES = (2, 96)
# The first microversion that shows the zone which a server is pinned to.
_SHOWS_PINS = (2, 96)


def of_group(
    cloud: Cloud, project: str, wanted: Wanted, arrivals: Mapping[str, int]
) -> set[str]:
    """`arrivals` has the group's hosts, with all that the plan brings each."""
    policy, group, demand = cloud.policy, wanted.group, wanted.demand
    found = set(_of_any(cloud, wanted.flavor, wanted.image, demand, arrivals))
    if group.networks and segments_unread(cloud):
        found.add(port_demands.ROUTED)
    limits = cloud.quotas.get(project, {})
    found.update(
        f"the project's own limit of {name}"
        for name in demand.charge
        if limits.get(name) == UNREAD_LIMIT
    )
    if policy.quota_driver is QuotaDriver.DB:
        # Nova adds the flavor's own figures to a usage that may omit them.
        own = wanted.flavor.demand().charge
        found.update(
            f"the last of the {name} quota"
            for name in limits.keys() & {VCPU, MEMORY_MB}
            if own[name] > demand.charge.get(name, 0)
        )
    elif policy.unified_limits_count_pcpu_as_vcpu and (
        PCPU in demand.charge and VCPU in limits
    ):
        # Once built, it leaves less of that quota for the servers after it.
        found.add(f"the last of the {VCPU} quota")
    if (
        policy.quota_driver is QuotaDriver.UNIFIED
        and GROUP_MEMBERS in limits
        and wanted.server_group
    ):
        # That driver counts them until they are archived. No API lists them.
        found.add(f"the deleted servers that count for {GROUP_MEMBERS}")
    return found


def of_move(cloud: Cloud, server: Server, host: str) -> set[str]:
    policy, demand = cloud.policy, cloud.demand_of(server)
    found = set(_of_any(cloud, server.flavor, server.image, demand, {host: 1}))
    if segments_unread(cloud):
        found.add(port_demands.ROUTED)
    if not policy.runs(Filter.BAYPLAN) and cloud.needs_sharing(
        host, demand.resources, demand.guest
    ):
        found.add(_UNSTEERED)
    if policy.default_schedule_zone and _may_leave_its_pin(
        cloud, server, host
    ):
        found.add("the zone that default_schedule_zone may have pinned it to")
    group = cloud.applied(server)
    # Bayplan's own boots, which need an image, give no such hints.
    if not (group and group.image) or cloud.was_adopted(server):
        found.update(policy.filters.intersection(_BY_HINTS))
    return found


def segments_unread(cloud: Cloud) -> bool:
    """Only Nova's prefilter tells of them, where Neutron has not been read."""
    asked = cloud.policy.query_placement_for_routed_network_aggregates
    return asked and cloud.networking.limits_hosts is None


def _may_leave_its_pin(cloud: Cloud, server: Server, host: str) -> bool:
    fleet, source = cloud.fleet, server.host or ""
    return (
        (cloud.microversion or _SHOWS_PINS) < _SHOWS_PINS
        and source in fleet
        and fleet[source].domain(ZONE) != fleet[host].domain(ZONE)
    )


def _of_any(
    cloud: Cloud,
    flavor: Flavor,
    image: Image | None,
    demand: Demand,
    arrivals: Mapping[str, int],
) -> Iterator[str]:
    policy, keys = cloud.policy, cloud.fleet.aggregate_keys
    guest, states = demand.guest, map(cloud.hardware_state, arrivals)
    judged = guest and all(state.judges(guest) for state in states)
    yield from (s for s in demand.unjudged if not (judged and s in _HARDWARE))
    yield from policy.filters - JUDGED_FILTERS
    if policy.runs(Filter.EXTRA_SPECS) and policy.ignore_unknown_extra_specs:
        ignored = extra_specs.ignored_keys(flavor.extra_specs, keys)
        yield from (f"the extra spec {key!r}" for key in ignored)
    if (
        policy.runs(Filter.TENANTS)
        and (cloud.microversion or (3, 0)) <= _BEFORE_PREFIXES
        and any(k.partition("filter_tenant_id")[2] for k in keys)
    ):
        yield f"whether {Filter.TENANTS} reads numbered keys"
    if image is None or (
        policy.isolated_images and "id" not in image.settings
    ):
        yield from _without_image(policy, keys, image)
    hosts = [cloud.fleet[name] for name in arrivals]
    yield from _of_hosts(policy, flavor, image, demand, hosts)
    if policy.runs(Filter.IO_OPS, Filter.AGGREGATE_IO_OPS):
        for name, count in arrivals.items():
            yield from _when_busy(cloud, name, count)
    for host in hosts if cloud.shared_room else ():
        yield from _of_pools(cloud, host, demand, arrivals[host.name])
    if _OWNER in cloud.fleet.traits and any(
        _OWNER not in host.traits for host in hosts
    ):
        yield f"whether Nova asks for {_OWNER}"


def _without_image(
    policy: PlacementPolicy, keys: frozenset[str], image: Image | None
) -> Iterator[str]:
    if policy.runs(Filter.ISOLATED_HOSTS) and policy.isolated_images:
        yield Filter.ISOLATED_HOSTS
    if image:
        return
    of_images = (k for k in keys if k.startswith(("hw_", "img_", "os_")))
    if any(map(policy.isolates_by, of_images)):
        yield Filter.AGGREGATE_IMAGES
    if policy.query_placement_for_image_type_support:
        yield "its image's disk format"
    if policy.image_metadata_prefilter:
        yield "its image's devices"
    if policy.image_properties_default_architecture:
        yield "its image's architecture"


def _of_hosts(
    policy: PlacementPolicy,
    flavor: Flavor,
    image: Image | None,
    demand: Demand,
    hosts: Sequence[Host],
) -> Iterator[str]:
    for host in hosts:
        if not host.providers and not (
            host.nested_classes.isdisjoint(demand.resources)
            and host.traits >= demand.required_traits
            and host.nested_traits.isdisjoint(demand.forbidden_traits)
        ):
            yield "nested or shared providers"
    if policy.runs(Filter.CAPABILITIES):
        for key, requirement in capabilities.asked(flavor.extra_specs):
            if None in (
                capabilities.meets(h, key, requirement) for h in hosts
            ):
                yield f"{Filter.CAPABILITIES} ({key})"
    for key, value in capabilities.asked_by(policy, image).items():
        if None in (capabilities.supports(h, key, value) for h in hosts):
            yield f"{Filter.IMAGE_PROPERTIES} ({key})"


def _of_pools(
    cloud: Cloud, host: Host, demand: Demand, arrivals: int
) -> Iterator[str]:
    """Name what is open where a host has several sources of one class."""
    for name in cloud.shared_room.keys() & demand.resources.keys():
        own = cloud.shared_room[name].own[cloud.fleet.position[host.name]]
        sources = len(host.sharing(name)) + bool(host.own_capacity(name))
        if sources > 1 and own < max(arrivals, 1) * demand.resources[name]:
            yield f"which of several providers gives its {name}"


def _when_busy(cloud: Cloud, host: str, arrivals: int) -> Iterator[str]:
    most = cloud.policy.most_operations(cloud.fleet.aggregates_of(host))
    if most < MAX_AMOUNT:
        servers = (cloud.servers[k] for k in cloud.residents.get(host, ()))
        busy = sum(s.state == "building" or bool(s.also_on) for s in servers)
        if busy + arrivals > most:
            filters = Filter.IO_OPS, Filter.AGGREGATE_IO_OPS
            yield from cloud.policy.filters.intersection(filters)
