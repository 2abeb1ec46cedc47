"""Draining hosts, evacuating those that are down, and mending rules."""

from collections.abc import Collection

from bayplan.model.cloud import Cloud
from bayplan.model.errors import InvalidInput, suggestion
from bayplan.model.fleet import HOST, Fleet, HostState
from bayplan.model.moves import USUAL, MovePlan, Purpose, RuleKey, Terms
from bayplan.planner.budget import Budget
from bayplan.planner.repair import answer, search
from bayplan.planner.repair.board import Board
from bayplan.planner.repair.ground import Ground
from bayplan.planner.repair.inspection import broken, concerned
from bayplan.planner.repair.task import Task
from bayplan.planner.repair.ties import Tie


def drain(
    cloud: Cloud, hosts: Collection[str], budget: Budget, terms: Terms = USUAL
) -> MovePlan:
    """Empty some hosts. Raises InvalidInput if one is not in the cloud."""
    task = Task(Ground(cloud, terms), hosts_in(cloud.fleet, HOST, hosts))
    return answer.of_search(Purpose.DRAIN, search.solve(task, budget), budget)


def repair(
    cloud: Cloud,
    budget: Budget,
    terms: Terms = USUAL,
    *,
    hosts: Collection[str] | None = None,
    rules: Collection[RuleKey] | None = None,
) -> MovePlan:
    """Evacuate the down hosts that `terms` has as fenced, and mend rules.

    `hosts` limits both to those hosts, and `rules` limits what is mended: so
    no rules is only to evacuate, and no fenced hosts is only to mend.
    """
    ground, fleet = Ground(cloud, terms), cloud.fleet
    names = fleet.position if hosts is None else hosts_in(fleet, HOST, hosts)
    dead = [
        name
        for name in names
        if fleet[name].state is HostState.DOWN and ground.is_fenced(name)
    ]
    if hosts is not None:
        ties = concerned(cloud, ground.book, (), hosts)
        ties = [tie for tie in ties if rules is None or tie.key in rules]
    elif rules is not None:
        ties = list(filter(None, map(ground.book.called, set(rules))))
    else:
        ties = ground.book.all()
    # Where held slots or Nova's own moves alter the count, it is too soon.
    board, mending, put_off = Board(Task(ground)), list[Tie](), list[Tie]()
    for tie, violation in broken(cloud, ties):
        moving = (ground.far_ends(cloud.servers[k]) for k in violation.servers)
        agreed = board.census(tie).excess() == violation.excess
        settled = agreed and not any(moving)
        (mending if settled else put_off).append(tie)
    found = search.solve(Task(ground, dead, mending), budget)
    return answer.of_search(Purpose.REPAIR, found, budget, put_off)


def hosts_in(fleet: Fleet, level: str, domains: Collection[str]) -> list[str]:
    """Return the hosts of some racks, zones or other domains."""
    check_level(fleet, level)
    known = fleet.position if level == HOST else fleet.domains(level)
    if unknown := [name for name in domains if name not in known]:
        hint = suggestion(unknown[0], known)
        raise InvalidInput(f"no {level} {unknown[0]!r}{hint}")
    if level == HOST:
        return list(domains)
    return [h.name for name in domains for h in fleet.domains(level)[name]]


def check_level(fleet: Fleet, level: str) -> None:
    if level not in fleet.levels:
        hint = suggestion(level, fleet.levels)
        raise InvalidInput(f"no host has a {level!r} label{hint}")
