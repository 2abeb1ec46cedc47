"""What is wrong with a cloud now, and which failures it would not survive."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from bayplan.model.cloud import UNREAD, Cloud
from bayplan.model.fleet import HOST, Host, HostState
from bayplan.model.moves import (
    DEFAULT_MOVE_OPTIONS,
    Audit,
    Headroom,
    Orphan,
    Survival,
)
from bayplan.model.plan import UNCHECKED
from bayplan.planner import formatting
from bayplan.planner.budget import Budget
from bayplan.planner.moves import bounds, search, stranded_servers
from bayplan.planner.moves.drain_and_repair import check_level
from bayplan.planner.moves.search_inputs import SearchInputs
from bayplan.planner.moves.search_state import SearchState
from bayplan.planner.moves.task import Task
from bayplan.planner.rules import ignored
from bayplan.planner.rules.broken_rules import broken

_LEVELS = (HOST, "rack")
# The code of servers that were not judged in time.
_NO_TIME = "time-limit"


def audit(
    cloud: Cloud, budget: Budget, levels: Collection[str] | None = None
) -> Audit:
    """Headroom is for each domain in use: by default, each host and rack.

    Raises InvalidInput for a level that no host has.
    """
    for level in levels or ():
        check_level(cloud.fleet, level)
    inputs = SearchInputs(cloud, DEFAULT_MOVE_OPTIONS)
    instances = inputs.rules.all()
    expected = cloud.fleet.levels.union(each.rule.level for each in instances)
    lacking = {
        host.name: tuple(sorted(expected - {HOST} - host.topology.keys()))
        for host in cloud.fleet.hosts
    }
    return Audit(
        tuple(violation for _, violation in broken(cloud, instances)),
        tuple(_orphans(inputs)),
        {host: levels for host, levels in lacking.items() if levels},
        tuple(_headroom(inputs, dict.fromkeys(levels or _LEVELS), budget)),
        tuple(sorted(each.located for each in ignored.in_cloud(cloud))),
    )


def _orphans(inputs: SearchInputs) -> Iterator[Orphan]:
    cloud = inputs.cloud
    for host, consumers in sorted(cloud.allocations.items()):
        if host in cloud.fleet.sharing_providers:
            continue
        residents = [cloud.servers[k] for k in cloud.residents.get(host, ())]
        known = {UNREAD, *(server.key for server in residents)}
        # A move's source is allocated to the migration, whose id we lack.
        moving = sum(
            bool(server.also_on) and server.key not in consumers
            for server in residents
        )
        unknown = sorted(consumers.keys() - known)
        if len(unknown) > moving:
            yield from (Orphan(host, key, consumers[key]) for key in unknown)


class _Domain(NamedTuple):
    level: str
    name: str
    hosts: Sequence[Host]
    servers: int


def _headroom(
    inputs: SearchInputs, levels: Collection[str], budget: Budget
) -> list[Headroom]:
    """Run each search on every domain before the next, slower one."""
    domains = {level: list(_in_use(inputs, level)) for level in levels}
    found = {
        (each.level, each.name): _not_judged(each)
        for of_level in domains.values()
        for each in of_level
    }
    fleet = inputs.cloud.fleet
    widest_first = sorted(
        levels, key=lambda level: (level == HOST, len(fleet.domains(level)))
    )

    def judge(
        wanted: Callable[[Headroom], bool], quick: bool, any_plan: bool
    ) -> None:
        queues = [
            [d for d in domains[level] if wanted(found[level, d.name])]
            for level in widest_first
        ]
        for domain, share in _in_turn(queues, budget):
            share.quick = quick
            key = domain.level, domain.name
            new = _if_it_failed(inputs, domain, share, any_plan)
            found[key] = _best_of(found[key], new)

    # The second round takes the time that other levels have left over.
    for _ in range(2):
        judge(lambda each: _NO_TIME in each.stranded, True, any_plan=True)
    # A proof that one server stays ends that search, though more may fit.
    judge(_may_rehome_more, True, any_plan=False)
    if not budget.quick:
        judge(_is_open, False, any_plan=True)
    return list(found.values())


def _in_use(inputs: SearchInputs, level: str) -> Iterator[_Domain]:
    fleet = inputs.cloud.fleet
    for name, hosts in sorted(fleet.domains(level).items()):
        servers = sum(
            len(inputs.residents(fleet.position[host.name])) for host in hosts
        )
        if servers and any(h.state is not HostState.DOWN for h in hosts):
            yield _Domain(level, name, hosts, servers)


def _in_turn(
    levels: Sequence[Sequence[_Domain]], budget: Budget
) -> Iterator[tuple[_Domain, Budget]]:
    """Give each level an equal share of the time that is left."""
    levels = [domains for domains in levels if domains]
    for done, domains in enumerate(levels):
        share = budget.part(budget.left / (len(levels) - done))
        for at, domain in enumerate(domains):
            if (left := share.left) <= 0:
                break
            # One hard domain must leave time for the others.
            yield domain, share.part(left / min(2, len(domains) - at))


def _may_rehome_more(found: Headroom) -> bool:
    return found.answer is Survival.NO and found.rehomed < found.at_most


def _is_open(found: Headroom) -> bool:
    return found.answer is Survival.UNDECIDED and not found.code


def _not_judged(domain: _Domain) -> Headroom:
    level, name, _, servers = domain
    return Headroom(
        level,
        name,
        servers,
        Survival.UNDECIDED,
        at_most=servers,
        stranded={_NO_TIME: servers},
    )


def _best_of(old: Headroom, new: Headroom) -> Headroom:
    """Keep the better evacuation, the lower bound, and any verdict."""
    best = max(
        old, new, key=lambda h: (h.rehomed, -h.stranded.get(_NO_TIME, 0))
    )
    verdict = new if _is_open(old) else old
    return dataclasses.replace(
        verdict,
        rehomed=best.rehomed,
        at_most=min(old.at_most, new.at_most),
        stranded=best.stranded,
    )


def _if_it_failed(
    inputs: SearchInputs, domain: _Domain, budget: Budget, any_plan: bool
) -> Headroom:
    task = Task(inputs, [host.name for host in domain.hosts], failing=True)
    state, least, out_of_time = search.solve(task, budget, any_plan)
    waiting, unchecked = state.waiting(), _unchecked(state)
    doubtful = sum(key in task.to_place for key in unchecked)
    codes = Counter({UNCHECKED: doubtful})
    cut_short = out_of_time and budget.quick
    for key in waiting:
        if cut_short or budget.left <= 0:
            codes[_NO_TIME] += 1
        else:
            codes[stranded_servers.explained(state, key, False).code] += 1
    answer, message, code = Survival.UNDECIDED, None, None
    if waiting and least.stranded:
        key = max(waiting, key=lambda key: bounds.fits_nowhere(state, key))
        why = stranded_servers.explained(state, key, proved=True)
        answer, message, code = Survival.NO, why.message, why.code
    elif unchecked and not waiting:
        names = formatting.listed(
            inputs.cloud.servers[key].label for key in unchecked
        )
        code = UNCHECKED
        message = (
            f"The fit of {names} in NUMA cells and PCI devices cannot be "
            "checked."
        )
    elif not waiting:
        answer = Survival.YES
    return Headroom(
        domain.level,
        domain.name,
        domain.servers,
        answer,
        message,
        code,
        domain.servers - codes.total(),
        domain.servers - min(least.stranded, len(waiting)),
        dict((+codes).most_common()),
    )


def _unchecked(state: SearchState) -> list[str]:
    inputs = state.inputs
    return [
        key
        for key, host in state.moved.items()
        if inputs.uses_hardware(key) and (guest := inputs.guest(key))
        if not inputs.hardware(host).judges(guest)
    ]
