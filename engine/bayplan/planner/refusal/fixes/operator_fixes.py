"""Fixes that raise quota, enable hosts, or remove what is in the way."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from bayplan.model.cloud import UNREAD, Cloud
from bayplan.model.draft import Draft
from bayplan.model.fleet import HostState
from bayplan.model.ledger import Hold
from bayplan.model.plan import Fix
from bayplan.model.server import Server
from bayplan.planner.formatting import listed, plural
from bayplan.planner.placement.problem import Problem
from bayplan.planner.quota import Usage
from bayplan.planner.refusal.fixes.remedy import Remedy, with_cloud
from bayplan.planner.refusal.trials import Trials
from bayplan.planner.request import Request

_Item = TypeVar("_Item")

# Servers to move are sought on this many hosts more than there are arrivals.
_SPARE_HOSTS = 16


class Orphan(NamedTuple):
    host: str
    consumer: str


def raised_quota(overruns: Sequence[Usage]) -> Remedy:
    limits: dict[str, int] = {}
    for each in overruns:
        # Several server groups share one limit.
        total = each.used + each.held + each.needed
        limits[each.name] = max(total, limits.get(each.name, 0))

    def apply(request: Request) -> Request:
        quotas, project = request.cloud.quotas, request.deployment.project
        raised = {**quotas[project], **limits}
        return with_cloud(request, quotas={**quotas, project: raised})

    which = listed(f"{name} quota to {n}" for name, n in limits.items())
    changes = tuple({"quota": k, "limit": v} for k, v in limits.items())
    message = f"Raise the project's {which}."
    return Remedy(Fix("raise-quota", message, changes=changes), apply)


def released_holds(request: Request, trials: Trials) -> Remedy | None:
    project = request.deployment.project
    # Sort the project's own holds last, so that the fix prefers them.
    holds = sorted(
        request.cloud.ledger.holds.values(),
        key=lambda h: (h.deployment.project == project, h.deployment.key),
    )
    return _fewest(
        request,
        holds,
        lambda chosen: _release(chosen, project),
        lambda hold: (slot.host for slot in hold.slots),
        trials,
    )


def removed_orphans(request: Request, trials: Trials) -> Remedy | None:
    orphans = sorted(_orphans(request.cloud))
    return _fewest(request, orphans, _remove, lambda o: [o.host], trials)


def enabled_hosts(request: Request, trials: Trials) -> Remedy | None:
    hosts = request.cloud.fleet.hosts
    disabled = [h.name for h in hosts if h.state is HostState.DISABLED]
    return _fewest(request, disabled, _enable, lambda name: [name], trials)


def moved_servers(
    request: Request, problem: Problem, trials: Trials
) -> Remedy | None:
    """Name servers to move, since no amount says which cells are freed."""
    cloud = request.cloud
    # Moving one of these would change the request itself.
    staying = set(cloud.members.get(request.deployment.key, ()))
    for wanted in request.groups.values():
        staying.update(
            wanted.server_group.members if wanted.server_group else ()
        )
    open_ = np.any(list(map(problem.allowed, problem.guests)), axis=0)
    names = (cloud.fleet.hosts[at].name for at in np.flatnonzero(open_))
    claims = [(n, c) for n in names if (c := cloud.hardware_claims.get(n))]
    claims.sort(key=lambda each: len(each[1]))
    servers = [
        server
        for host, keys in claims[: problem.servers + _SPARE_HOSTS]
        for server in sorted(
            filter(None, map(cloud.servers.get, keys.keys() - staying)),
            key=lambda server: (server.name, server.key),
        )
        if [*server.hosts] == [host]
    ]
    return _fewest(request, servers, _move, lambda s: s.hosts, trials)


def _fewest(
    request: Request,
    items: Sequence[_Item],
    remedy: Callable[[Sequence[_Item]], Remedy],
    hosts_of: Callable[[_Item], Iterable[str]],
    trials: Trials,
) -> Remedy | None:
    """Return a remedy for as few of the items as let the request fit."""

    def enough(some: Sequence[_Item]) -> bool:
        return bool(some) and trials.fits(remedy(some).apply(request))

    if not items or trials.spent:
        return None
    layout = trials.layout(remedy(items).apply(request))
    if layout is None:
        return None
    fleet = request.cloud.fleet
    used = {fleet.hosts[host].name for hosts in layout for host in hosts}
    relevant = [item for item in items if not used.isdisjoint(hosts_of(item))]
    if len(relevant) < len(items) and enough(relevant):
        items = relevant
    return remedy(trials.fewest(items, enough)[0])


def _release(holds: Sequence[Hold], project: str) -> Remedy:
    def apply(request: Request) -> Request:
        keys = [hold.deployment.key for hold in holds]
        ledger = request.cloud.ledger.without_holds(keys)
        return with_cloud(request, ledger=ledger)

    def whose(hold: Hold) -> str:
        owner, name = hold.deployment.key
        return name if owner == project else f"{name} of project {owner}"

    foreign = any(hold.deployment.project != project for hold in holds)
    noun = plural(len(holds), "hold", "holds")
    verb = plural(len(holds), "stands", "stand")
    blame = f"The {noun} for {listed(map(whose, holds))} {verb} in the way."
    message = f"Release {noun} {listed(hold.id for hold in holds)}."
    changes = tuple({"hold": hold.id} for hold in holds)
    fix = Fix("release-holds", message, foreign, changes)
    vague = "Room that is held for other requests stands in the way."
    return Remedy(fix, apply, blame, vague if foreign else blame)


def _orphans(cloud: Cloud) -> Iterator[Orphan]:
    for host, consumers in cloud.allocations.items():
        unknown = [
            c for c in consumers if c not in cloud.servers and c != UNREAD
        ]
        if unknown and host in cloud.fleet and not _has_migration(cloud, host):
            yield from (Orphan(host, consumer) for consumer in unknown)


def _has_migration(cloud: Cloud, host: str) -> bool:
    """Placement records a migration's source room under the migration id."""
    return any(
        server.also_on
        or server.state == "resized"
        or server.key not in cloud.allocations[host]
        for server in (cloud.servers[k] for k in cloud.residents.get(host, ()))
    )


def _remove(orphans: Sequence[Orphan]) -> Remedy:
    def apply(request: Request) -> Request:
        draft = Draft(request.cloud)
        for host, consumer in orphans:
            draft.allocate(host, consumer, {})
        return dataclasses.replace(request, cloud=draft.build())

    count = len(orphans)
    which = listed(f"{o.consumer} on {o.host}" for o in orphans)
    noun = plural(count, "allocation", "allocations")
    blame = plural(
        count,
        "An allocation that belongs to no server stands in the way",
        "Allocations that belong to no server stand in the way",
    )
    message = f"Remove the orphaned {noun} of {which}."
    changes = tuple(orphan._asdict() for orphan in orphans)
    fix = Fix("remove-orphans", message, operator_only=True, changes=changes)
    return Remedy(fix, apply, f"{blame}: {which}.")


def _move(servers: Sequence[Server]) -> Remedy:
    def apply(request: Request) -> Request:
        draft = Draft(request.cloud)
        for server in servers:
            draft.remove(server.key)
        # It still counts against its project's quota, wherever it goes.
        cloud = dataclasses.replace(
            draft.build(), charged=request.cloud.charged
        )
        return dataclasses.replace(request, cloud=cloud)

    which = listed(f"{server.label} from {server.host}" for server in servers)
    changes = tuple({"host": s.host, "server": s.key} for s in servers)
    message = f"Move or delete {which}."
    return Remedy(Fix("move-servers", message, True, changes), apply)


def _enable(names: Sequence[str]) -> Remedy:
    def apply(request: Request) -> Request:
        up = dict.fromkeys(names, HostState.UP)
        return with_cloud(request, fleet=request.cloud.fleet.with_states(up))

    changes = tuple({"host": name, "state": "up"} for name in names)
    message = f"Enable {listed(names)}."
    return Remedy(Fix("enable-hosts", message, True, changes), apply)
