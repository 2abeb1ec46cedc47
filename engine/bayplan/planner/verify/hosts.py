"""Whether one host may take new servers."""

from collections.abc import Collection, Iterator

from bayplan.model import extra_specs
from bayplan.model.cloud import Cloud
from bayplan.model.deployment import DeploymentKey, Group
from bayplan.model.flavor import Flavor
from bayplan.model.fleet import ZONE, Host, HostState
from bayplan.model.rule import RuleType


def objections(
    cloud: Cloud, project: str, group: Group, flavor: Flavor, host: Host
) -> Iterator[str]:
    """Say why the host is no place for a server of the group."""
    demand = flavor.demand(group.boot_from_volume)
    if host.state is not HostState.UP:
        yield f"is {host.state}"
    if group.zones and host.domain(ZONE) not in group.zones:
        yield "is in another zone"
    for trait in demand.required_traits:
        if trait not in host.traits and trait not in host.nested_traits:
            yield f"lacks {trait}"
    for trait in demand.forbidden_traits & host.traits:
        yield f"has {trait}"
    for name, amount in demand.resources.items():
        inventory = host.inventories.get(name)
        if (
            inventory is None
            or not inventory.min_unit <= amount <= inventory.max_unit
            or amount % inventory.step_size
        ):
            yield f"cannot allocate {amount} {name} at once"

    aggregates = cloud.fleet.aggregates_of(host.name)
    if cloud.policy.tenant_isolation:
        tenants = [tenant for a in aggregates for tenant in a.tenants]
        if tenants and project not in tenants:
            yield "is kept for other projects"
    if cloud.policy.isolated_aggregates:
        for aggregate in aggregates:
            if not demand.admitting_traits >= set(aggregate.required_traits):
                yield f"is isolated by {aggregate.name}"
    if cloud.policy.aggregate_extra_specs:
        for key, requirement in extra_specs.for_aggregates(
            flavor.extra_specs, cloud.fleet.aggregate_keys
        ):
            if not any(a.offers(key, requirement) for a in aggregates):
                yield f"is in no aggregate with {key}={requirement}"


def unused(cloud: Cloud, host: Host, name: str) -> int:
    """Return how much of a resource class a plan may take. It may be < 0."""
    inventory = host.inventories.get(name)
    capacity = inventory.capacity if inventory else 0
    allocations = cloud.allocations.get(host.name, {}).values()
    return (
        capacity
        - sum(amounts.get(name, 0) for amounts in allocations)
        - cloud.ledger.held.get(name, {}).get(host.name, 0)
        - cloud.policy.kept_free(name, capacity)
    )


def trespasses(
    cloud: Cloud, own: DeploymentKey, hosts: Collection[Host]
) -> Iterator[str]:
    """Find arrivals in another deployment's exclusive domains."""
    for other in cloud.ledger.with_exclusive_rules:
        if other.key == own:
            continue
        places = [
            (server.member.group, host)
            for server in cloud.servers_of(other.key)
            for host in server.hosts
            if server.member
        ]
        if hold := cloud.ledger.holds.get(other.key):
            places += ((slot.group, slot.host) for slot in hold.slots)
        for rule in other.rules:
            if rule.type is not RuleType.EXCLUSIVE or rule.soft:
                continue
            entered = {host.domain(rule.level) for host in hosts} - {None}
            if any(
                cloud.fleet[host].domain(rule.level) in entered
                for group, host in places
                if group in rule.members and host in cloud.fleet
            ):
                yield f"{rule.name} of {other.name} would be broken"
