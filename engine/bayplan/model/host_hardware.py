"""Gathers what a cloud knows of one host's cells, devices and providers."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from bayplan.model.fleet import Host
from bayplan.model.hardware import tree
from bayplan.model.hardware.claim import Claim
from bayplan.model.hardware.fit import Ratios
from bayplan.model.hardware.guest import Guest
from bayplan.model.hardware.state import HardwareState
from bayplan.model.policy import Filter, PlacementPolicy
from bayplan.model.resources import MEMORY_MB, VCPU, Amounts, added


def state(
    host: Host,
    policy: PlacementPolicy,
    claims: Mapping[str, Claim],
    allocations: Mapping[str, Amounts],
    held: Iterable[Sequence[Guest]],
) -> HardwareState:
    ratios = None
    if policy.runs(Filter.NUMA):
        found = map(host.inventories.get, (VCPU, MEMORY_MB))
        ratios = Ratios(*(i.allocation_ratio if i else 1 for i in found))
    providers = tree.of(host.providers) if host.has_children else None
    return HardwareState.of(
        host.hardware,
        ratios,
        claims.values(),
        held,
        providers,
        _unclaimed(providers.classes, claims, allocations)
        if providers
        else (),
    )


def _unclaimed(
    classes: list[str],
    claims: Mapping[str, Claim],
    allocations: Mapping[str, Amounts],
) -> Iterator[Amounts]:
    """Yield what is allocated of some classes, by unread providers."""
    for key, amounts in sorted(allocations.items()):
        left = {name: amounts.get(name, 0) for name in classes}
        for share in claims.get(key, Claim()).providers:
            left = added(left, {share.resource: -share.amount})
        yield {name: n for name, n in left.items() if n > 0}
