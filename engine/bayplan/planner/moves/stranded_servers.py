"""Why a server stays on a host that was to be emptied."""

import numpy as np

from bayplan.model.moves import Stranded
from bayplan.planner.moves.search_inputs import NOWHERE
from bayplan.planner.moves.search_state import SearchState
from bayplan.planner.placement.problem import HostFilter


def explained(state: SearchState, key: str, proved: bool) -> Stranded:
    """Tell what is in its way once the plan's moves are made."""
    task, server = state.task, state.task.cloud.servers[key]
    name, (unit, instances) = server.label, state.unit(key)

    def told(code: str, why: str, *conflict: str) -> Stranded:
        verb = "cannot move" if proved else "stays, though a way may exist"
        return Stranded(
            name,
            key,
            server.project,
            server.host or "",
            code,
            f"{name} {verb}: {why}.",
            proved,
            conflict,
        )

    if pin := task.pin(key):
        return told(*pin)
    for member in unit:
        if pin := task.pin(member):
            mate = task.cloud.servers[member].label
            why = f"it shares a host with {mate}, which stays, as {pin.why}"
            return told(
                pin.code,
                why,
                *sorted(str(instance.key) for instance in instances),
            )
    for instance in instances:
        if instance.cohort and not task.allowed(key).any():
            homes = {state.inputs.home(k) for k in instance.sides} - {NOWHERE}
            if task.down[list(homes)].any():
                why = "Nova evacuates it only to a host that has a member of"
            elif not state.inputs.terms.allow_downtime:
                why = "downtime is not allowed, and Nova has to shelve all of"
            else:
                break
            return told(
                "nova-affinity", f"{why} {instance.key}", str(instance.key)
            )

    fixed = [
        host_filter
        for member in unit
        for host_filter in task.host_filters(member)
    ]
    rules = [
        host_filter for member in unit for host_filter in state.gates(member)
    ]
    rules += state.bearings(key, instances)
    company = f" for the {len(unit)} that stay together" * (len(unit) > 1)
    room = [
        HostFilter(
            f"with too little {resource} free{company}", left >= 0, resource
        )
        for resource, left in state.left_after(unit).items()
    ]
    left, code = state.inputs.everywhere.copy(), "rule"
    removed: dict[str, int] = {}
    conflict = sorted(
        str(instance.key) for instance in instances if len(unit) > 1
    )
    for kind, host_filters in (
        ("no-host", fixed),
        ("rule", rules),
        ("capacity", room),
    ):
        for host_filter in host_filters:
            if count := int(np.count_nonzero(left & ~host_filter.passes)):
                left &= host_filter.passes
                removed[host_filter.label] = (
                    removed.get(host_filter.label, 0) + count
                )
                conflict += filter(None, [host_filter.cause])
                code = kind
    parts = [f"{count:,} {what}" for what, count in removed.items()]
    if rest := int(np.count_nonzero(left)):
        parts.append(f"{rest:,} left")
    return told(
        code,
        f"of {len(left):,} hosts, {', '.join(parts)}",
        *dict.fromkeys(conflict),
    )
