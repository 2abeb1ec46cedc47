"""Check the cells and devices that Nova will give a plan's servers.

Nova's choice depends on what came before. So an arrival must have a fixed
place among all the changes on its host, and then one order stands for all.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from bayplan.model.cloud import Cloud
from bayplan.model.flavor import Flavor
from bayplan.model.guards import Operation
from bayplan.model.hardware.claim import Claim
from bayplan.model.server import Server
from bayplan.model.step import Action, Step
from bayplan.planner.verify import operations
from bayplan.planner.verify.order import Change, Order


def faults(
    cloud: Cloud, order: Order, changes: Iterable[Change]
) -> Iterator[str]:
    """Find arrivals that could fail, or get other cells than they state."""
    for host, chain in by_host(cloud, changes).items():
        arrivals = [each for each in chain if each.sign > 0]
        for one in (each.step for each in arrivals):
            for other in (each.step for each in chain):
                if other is not one and not (
                    order.precedes(one, other) or order.precedes(other, one)
                ):
                    first, second = sorted([one.id, other.id])
                    yield (
                        f"steps {first} and {second} could overlap in the "
                        f"cells and devices of {host}"
                    )
        for change, claim in replay(cloud, host, chain):
            step, takes = change.step, change.step.takes
            if claim is None:
                yield misfit(step, host)
            elif takes and (takes.guest, takes.claim) != (change.guest, claim):
                yield f"step {step.id} misstates its cells and devices"


def misfit(step: Step, host: str) -> str:
    return f"{step.server} would not fit the cells and devices of {host}"


def stated(cloud: Cloud, steps: Iterable[Step]) -> Iterator[Change]:
    """Yield the guests that steps say they bring, and the claims they end."""
    for step in steps:
        server = Server(step.key or "", step.server or "", Flavor("", 0, 0))
        if (slot := step.takes) and slot.guest:
            yield Change(step, server, slot.host, {}, 1, slot.guest)
        if (slot := step.frees) and (slot.guest or slot.claim):
            # What a resize leaves behind is not the server's own.
            claim = slot.claim
            if step.action is not Action.CONFIRM:
                claim = cloud.hardware_claim(slot.host, server.key)
            yield Change(step, server, slot.host, {}, -1, slot.guest, claim)


def by_host(
    cloud: Cloud, changes: Iterable[Change]
) -> dict[str, list[Change]]:
    """Return the changes to known hardware, in the order of their steps."""
    found: dict[str, list[Change]] = defaultdict(list)
    for each in changes if cloud.fleet.has_claims else ():
        known = each.host in cloud.fleet and cloud.fleet[each.host].has_claims
        if known and (each.guest or each.claim):
            found[each.host].append(each)
    for chain in found.values():
        chain.sort(key=lambda each: (each.step.id, -each.sign))
    return found


def replay(
    cloud: Cloud, host: str, chain: Iterable[Change]
) -> Iterator[tuple[Change, Claim | None]]:
    """Yield each arrival with its claim, up to one that may fail: None."""
    state = cloud.hardware_state(host)
    given: dict[str, Claim] = {}
    for each in chain:
        if each.sign < 0:
            left = each.claim or given.pop(each.server.key, Claim())
            state = state.without(left)
            continue
        assert each.guest
        after, claim = state.after(each.guest), state.claim_for(each.guest)
        had = _live_claim(cloud, each.step)
        if not (after and claim and state.keeps_pages(each.guest, had)):
            yield each, None
            return
        state, given[each.server.key] = after, claim
        yield each, claim


def _live_claim(cloud: Cloud, step: Step) -> Claim | None:
    """Return what a server has now, if the step migrates it live."""
    if operations.of(step) is not Operation.LIVE_MIGRATION:
        return None
    had = cloud.hardware_claim(step.source, step.key or "")
    return had or (step.frees.claim if step.frees else None)
