"""Keeps a proof from resting on usage of cells and devices that is inferred.

The searches take all usage as given, so what they rule out is checked here.
"""

import dataclasses

from bayplan.model.cloud import Cloud
from bayplan.model.fleet import Fleet, Host
from bayplan.model.plan import INFERRED, UndecidedReason
from bayplan.planner.placement.problem import Problem


def hosts(fleet: Fleet) -> list[int]:
    """Return the positions of the hosts whose usage is inferred."""
    known = fleet.hosts if fleet.knows_hardware else ()
    return [at for at, host in enumerate(known) if _is_inferred(host)]


def emptied(fleet: Fleet, problem: Problem) -> Problem:
    """Free those hosts' cells and devices. A count then rests on no usage."""
    asked = any(guest.needs_hardware for guest in problem.guests.values())
    if not (asked and (doubtful := hosts(fleet))):
        return problem
    usage = problem.usage.fork()
    for at in doubtful:
        now = usage.hardware(at)
        usage.set_hardware(at, now.of(now.hardware, now.ratios, tree=now.tree))
    # But emptier cells may turn Nova's choice for the worse.
    return dataclasses.replace(problem, usage=usage, all_arrivals=False)


def by_sums(cloud: Cloud) -> Cloud:
    """Return the cloud in which those hosts take whatever their sums allow."""
    known = (
        dataclasses.replace(h, hardware=None) if _is_inferred(h) else h
        for h in cloud.fleet.hosts
    )
    return dataclasses.replace(
        cloud, fleet=Fleet(known, cloud.fleet.aggregates)
    )


def no_proof(finding: str) -> UndecidedReason:
    return UndecidedReason(
        INFERRED,
        f"{finding} That is no proof, since the use of the hosts' hardware is "
        "partly inferred. An operator can give Bayplan a read-only account on "
        "Nova's cell databases, which is exact.",
    )


def _is_inferred(host: Host) -> bool:
    return host.hardware is not None and not host.hardware.exact
