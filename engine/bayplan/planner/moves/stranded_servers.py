"""Why a server stays on a host that was to be emptied."""

import numpy as np

from bayplan.model.moves import Stranded
from bayplan.planner.fit.host_filters import HostFilter
from bayplan.planner.moves.search_state import SearchState


def explained(state: SearchState, key: str, proved: bool) -> Stranded:
    """Tell what is in its way once the plan's moves are made."""
    task, server = state.task, state.task.cloud.servers[key]
    name, (keys, instances) = server.label, state.colocated(key)
    names = sorted(str(instance.key) for instance in instances)

    def stranded(code: str, why: str, *conflict: str) -> Stranded:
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

    if reason := task.immovable(key):
        return stranded(*reason)
    for member in keys:
        if reason := task.immovable(member):
            mate = task.cloud.servers[member].label
            why = f"it shares a host with {mate}, which stays, as {reason[1]}"
            return stranded(reason[0], why, *names)
    for instance in instances:
        if instance.nova_affinity and not task.allowed(key).any():
            if task.down[task.homes(instance)].any():
                why = "Nova evacuates it only to a host that has a member of"
            elif not state.inputs.move_options.allow_downtime:
                why = "downtime is not allowed, and Nova has to shelve all of"
            else:
                break
            return stranded(
                "nova-affinity", f"{why} {instance.key}", str(instance.key)
            )

    fixed = [each for member in keys for each in task.host_filters(member)]
    rules = [each for member in keys for each in state.rule_filters(member)]
    rules += state.end_state_filters(key, instances)
    together = f" for the {len(keys)} that stay together" * (len(keys) > 1)
    room = [
        HostFilter(
            f"with too little {resource} free{together}", left >= 0, resource
        )
        for resource, left in state.fits(keys)[1].items()
    ]
    left, code = state.inputs.everywhere.copy(), "rule"
    removed: dict[str, int] = {}
    conflict = names if len(keys) > 1 else []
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
    return stranded(
        code,
        f"of {len(left):,} hosts, {', '.join(parts)}",
        *dict.fromkeys(conflict),
    )
