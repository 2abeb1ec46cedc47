"""How many waves any plan needs, to maintain the same hosts."""

from collections import Counter
from collections.abc import Collection, Iterator

import numpy as np

from bayplan.model.campaign import Campaign
from bayplan.model.fleet import HostState
from bayplan.planner.campaign.scope import Limits
from bayplan.planner.fit.columns import Ints, Mask
from bayplan.planner.fit.host_usage import NOWHERE
from bayplan.planner.moves.search_inputs import SearchInputs
from bayplan.planner.rules.rule_types import Kind


def least_waves(
    inputs: SearchInputs,
    hosts: Collection[str],
    staying: Collection[str],
    campaign: Campaign,
) -> int:
    """`staying` has the servers that are stopped in place."""
    if not hosts:
        return 0
    pending = inputs.columns.mask(hosts)
    up = inputs.columns.in_state(HostState.UP)
    limited = Limits(inputs.columns, campaign).least_waves(pending)
    spare = int(up.sum()) - _hosts_for_rules(inputs, up, staying)
    ones = np.ones(np.count_nonzero(pending & up), np.int64)
    by_room = _by_room(inputs, pending & up, up, staying)
    return max(limited, _bins(ones, spare), *by_room)


def _by_room(
    inputs: SearchInputs, pending: Mask, up: Mask, staying: Collection[str]
) -> Iterator[int]:
    """A wave's hosts are empty at once, so they hold only the spare room."""
    cloud = inputs.cloud
    names = cloud.used.keys() - cloud.shared_room.keys()
    freed = {name: [0] * len(up) for name in names}
    # A server may be given less on its next host than it has now.
    surplus = Counter[str]()
    for host in range(len(up)):
        allocations = cloud.allocations.get(inputs.name(host), {})
        for key in inputs.residents(host):
            for name, amount in allocations.get(key, {}).items():
                if name in names and key not in staying:
                    freed[name][host] += amount
                    needs = inputs.demand(key).get(name, 0)
                    surplus[name] += max(0, amount - needs)
    for name in names:
        spare = inputs.usage.total(name, up) + surplus[name]
        when_empty = np.maximum(inputs.usage.free(name) + freed[name], 0)
        yield _bins(when_empty[pending], spare)


def _hosts_for_rules(
    inputs: SearchInputs, up: Mask, staying: Collection[str]
) -> int:
    """Return how many hosts the widest anti-affinity keeps in use."""
    most = 0
    for instance in inputs.rules.all():
        if instance.hard and instance.kind is Kind.CAP:
            homes = (
                inputs.home(k) for k in instance.sides if k not in staying
            )
            codes = inputs.columns.level(instance.rule.level).codes
            sizes = Counter(
                int(codes[h]) for h in homes if h != NOWHERE and up[h]
            )
            # A rule that is broken already gets no worse.
            limit = max(instance.limit, *sizes.values(), 1)
            most = max(most, -(-sizes.total() // limit))
    return most


def _bins(sizes: Ints, capacity: int) -> int:
    """Bound a packing by its volume, and by the most items in one bin."""
    if capacity <= 0 or not len(sizes):
        return 1
    most = max(1, int((np.sort(sizes).cumsum() <= capacity).sum()))
    return max(-(-int(sizes.sum()) // capacity), -(-len(sizes) // most))
