"""An order for servers that only arrive, in which Nova fits each one."""

from collections import Counter, deque
from collections.abc import Mapping, Sequence

from bayplan.model.hardware.guest import Guest
from bayplan.planner.budget import Budget
from bayplan.planner.update.order.host_hardware import EFFORT
from bayplan.planner.update.order.search_state import Arrival
from bayplan.planner.update.order.target_state import TargetState

# A group's name, and what its server asks of a host.
_Kind = tuple[str, Guest]


def in_order(
    target: TargetState, arrivals: list[Arrival], budget: Budget
) -> list[Arrival] | None:
    """Return None if a host has no order, or they cannot all be followed."""
    cloud = target.now.cloud
    kinds: dict[Arrival, _Kind] = {}
    counts: dict[str, Counter[_Kind]] = {}
    for each in arrivals if cloud.fleet.knows_hardware else ():
        assert each.host
        guest = target.guest(each.pair)
        if guest and cloud.fleet[each.host].hardware:
            kinds[each] = kind = each.pair.member.group, guest
            counts.setdefault(each.host, Counter())[kind] += 1
    if not kinds:
        return arrivals
    needs: dict[str, set[str]] = {}
    for name in target.order:
        direct = target.now.deployment.groups[name].needs
        needs[name] = set(direct).union(*(needs[n] for n in direct))
    queues = {}
    for host, some in counts.items():
        budget.check()
        if (queue := _on_host(target, host, some, needs)) is None:
            return None
        queues[host] = queue

    left = Counter(each.pair.member.group for each in arrivals)
    found: list[Arrival] = []

    def go(arrival: Arrival) -> bool:
        name = arrival.pair.member.group
        if any(left[other] for other in needs[name]):
            return False
        if arrival in kinds:
            if queues[arrival.host or ""][0] != kinds[arrival]:
                return False
            queues[arrival.host or ""].popleft()
        left[name] -= 1
        found.append(arrival)
        return True

    while arrivals:
        stuck = [each for each in arrivals if not go(each)]
        if len(stuck) == len(arrivals):
            return None
        arrivals = stuck
    return found


def _on_host(
    target: TargetState,
    host: str,
    counts: Counter[_Kind],
    needs: Mapping[str, set[str]],
) -> deque[_Kind] | None:
    kinds, state = list(counts), target.now.cloud.hardware_state(host)
    own = [needs[name] for name, _ in kinds]
    # If groups that need fewer come first everywhere, no two hosts disagree.
    ranked = [[at for at, o in enumerate(own) if len(o) < len(n)] for n in own]
    least = [[at for at, k in enumerate(kinds) if k[0] in n] for n in own]
    awaited: Sequence[list[int]]
    for awaited in (ranked, least):
        guests = [guest for _, guest in kinds]
        order = state.order(guests, list(counts.values()), awaited, EFFORT)
        if order.kinds is not None:
            return deque(kinds[at] for at in order.kinds)
    return None
