"""What stays on a host that was to be emptied, and why."""

from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np

from bayplan.model.cloud import Cloud
from bayplan.model.fleet import HostState
from bayplan.model.guards import Operation
from bayplan.model.move_request import NO_PROJECT
from bayplan.model.moves import Dependent, Stranded, Violation
from bayplan.model.server import Server
from bayplan.planner.fit import misfit
from bayplan.planner.fit.host_filters import HostFilter, passing
from bayplan.planner.formatting import too_little
from bayplan.planner.moves.search_state import SearchState
from bayplan.planner.moves.task import (
    NEEDS_DOWNTIME,
    NOVA_REFUSES,
    ONLY_COLD,
    Task,
)


def unexamined(server: Server) -> Stranded:
    return Stranded(
        server.label,
        server.key,
        server.project,
        server.host or "",
        "time-limit",
        f"{server.label} stays, though a way may exist: the time limit "
        "passed before a host was found for it.",
        proved=False,
    )


def explained(state: SearchState, key: str, proved: bool) -> Stranded:
    """Tell what is in its way once the plan's moves are made."""
    task, server = state.task, state.task.cloud.servers[key]
    name, (keys, instances) = server.label, state.colocated(key)
    names = sorted(instance.label for instance in instances)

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

    def immovable(member: str) -> tuple[str, str] | None:
        reason = task.immovable(member)
        # A cold migration would not do, as the whole group has to be shelved.
        shelves = any(each.nova_affinity for each in instances)
        cold = reason and reason[0] == NEEDS_DOWNTIME
        return None if shelves and cold else reason

    if reason := immovable(key):
        return stranded(*reason)
    for member in keys:
        if reason := immovable(member):
            mate = task.cloud.servers[member].label
            why = f"it shares a host with {mate}, which stays, as {reason[1]}"
            return stranded(reason[0], why, *names)
    for instance in instances:
        if instance.nova_affinity and not task.allowed(key).any():
            group = instance.label
            why = f"all of {group} has to be shelved to move"
            if task.down[task.homes(instance)].any():
                why = "Nova evacuates it only to a host that has a member of "
                why += group
            elif refused := task.why_not_shelved(instance):
                why += f", and {refused}"
            elif not task.allows_shelving(instance):
                why += ", which needs --allow-downtime"
            else:
                break
            return stranded("nova-affinity", why, group)

    fixed = [each for member in keys for each in task.host_filters(member)]
    rules = [each for member in keys for each in state.rule_filters(member)]
    rules += state.end_state_filters(key, instances)
    together = f" for the {len(keys)} that stay together" * (len(keys) > 1)
    room = [
        HostFilter(f"with {too_little(name)} free{together}", left >= 0, name)
        for name, left in state.fits(keys)[1].items()
    ]
    cells, detail = _by_hardware(state, keys, [*fixed, *rules, *room])
    left, code = state.inputs.everywhere.copy(), "rule"
    removed: dict[str, int] = {}
    conflict = names if len(keys) > 1 else []
    stages = {"no-host": fixed, "rule": rules, "capacity": room + cells}
    for kind, filters in stages.items():
        for each in filters:
            if count := int(np.count_nonzero(left & ~each.passes)):
                left &= each.passes
                removed[each.label] = removed.get(each.label, 0) + count
                conflict += filter(None, [each.cause])
                code = kind
    parts = [f"{count:,} {what}" for what, count in removed.items()]
    if rest := int(np.count_nonzero(left)):
        parts.append(f"{rest:,} left")
    why = f"of {len(left):,} hosts, {', '.join(parts)}{detail}"
    if _more_hosts_if_cold(state, key):
        code, why = NEEDS_DOWNTIME, f"{why}; {ONLY_COLD}"
    return stranded(code, why, *dict.fromkeys(conflict))


def _by_hardware(
    state: SearchState, keys: Sequence[str], passed: Iterable[HostFilter]
) -> tuple[list[HostFilter], str]:
    """Return what cells and devices rule out, and what one such host has."""
    inputs, hardware = state.inputs, state.hardware
    guests = {key: guest for key in keys if (guest := inputs.guest(key))}
    if not guests:
        return [], ""
    hosts, found = passing(inputs.everywhere, passed), []
    for key, guest in guests.items():
        others = hosts & (np.arange(len(hosts)) != state.where(key))
        found += misfit.filters(hardware.state, others, guest)
    together, same_pages = inputs.everywhere.copy(), inputs.everywhere.copy()
    for host in np.flatnonzero(passing(hosts, found)).tolist():
        movers = [key for key in guests if state.where(key) != host]
        together[host] = hardware.order(movers, host) is not None
        same_pages[host] = all(
            hardware.keeps_pages(key, host) or state.operation(key, host)
            for key in movers
        )
    label = f"whose cells or devices do not fit the {len(keys)} together"
    found.append(HostFilter(label, together, misfit.NUMA))
    label = "where a live migration would change its page size"
    found.append(HostFilter(label, same_pages, misfit.NUMA))
    for host in np.flatnonzero(hosts & ~passing(hosts, found))[:1].tolist():
        free = misfit.Room(hardware.state(host)).free(*guests.values())
        return found, f" ({inputs.name(host)} {free})"
    return found, ""


def _more_hosts_if_cold(state: SearchState, key: str) -> bool:
    """Say whether a host has room that only a live migration cannot reach."""
    task = state.task
    if not task.could_move_cold(key):
        return False
    live = task.reachable(key, Operation.LIVE_MIGRATION)
    filters = [each for each in task.host_filters(key) if each not in live]
    filters += task.reachable(key, Operation.COLD_MIGRATION)
    hosts = passing(state.fits([key])[0], [*filters, *state.rule_filters(key)])
    cold = hosts & ~passing(hosts, live)
    if not state.inputs.uses_hardware(key):
        return bool(cold.any())
    return any(
        state.hardware.order([key], host) is not None
        and (cold[host] or not state.hardware.keeps_pages(key, host))
        for host in np.flatnonzero(hosts).tolist()
    )


def preventing_repair(
    task: Task, violations: Iterable[Violation]
) -> Iterator[str]:
    """Name the servers that break a rule, and that Nova would not move."""
    for key in dict.fromkeys(k for each in violations for k in each.servers):
        code, why = task.immovable(key) or ("", "")
        if code in (NEEDS_DOWNTIME, NOVA_REFUSES) and key not in task.to_place:
            yield f"{task.cloud.servers[key].label} cannot move: {why}."


def dependents(cloud: Cloud, hosts: Collection[str]) -> tuple[Dependent, ...]:
    """Return what still needs these hosts once their servers have left."""
    return (*_in_transit(cloud, hosts), *_running_plans(cloud, set(hosts)))


def _in_transit(cloud: Cloud, hosts: Collection[str]) -> Iterator[Dependent]:
    for host in hosts:
        for key in sorted(cloud.residents.get(host, ())):
            server = cloud.servers[key]
            if server.host == host:
                continue
            if server.state == "resized":
                code = "unconfirmed-resize"
                why = (
                    f"has an unconfirmed resize, and a revert would bring it "
                    f"back to {host}: confirm or revert it"
                )
            elif cloud.fleet[host].state is not HostState.DOWN:
                code = "moving"
                why = f"is on its way to or from {host}: wait for Nova"
            else:
                # It was evacuated, and only its allocation is left.
                continue
            name = server.label
            yield Dependent(
                name, server.project, host, code, f"{name} {why}.", key=key
            )


def _running_plans(cloud: Cloud, hosts: set[str]) -> Iterator[Dependent]:
    """A run holds what its steps will take, and a rollback take back."""
    for key, hold in sorted(cloud.ledger.holds.items()):
        # A plan of moves is never rolled back, and avoids a disabled host.
        if not hold.running or key.project == NO_PROJECT:
            continue
        plan_id = hold.plan_id or hold.id
        for host in sorted(hosts.intersection(s.host for s in hold.slots)):
            yield Dependent(
                key.name,
                key.project,
                host,
                "plan",
                f"A plan needs {host} for its steps or its rollback, as "
                f"{hold.plan_status}.",
                plan_id=plan_id,
            )
