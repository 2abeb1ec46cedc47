"""Which hosts suit one server that Nova is scheduling, with no plan for it."""

import dataclasses
import functools
from collections.abc import Iterator

import numpy as np

from bayplan.model.cloud import Cloud
from bayplan.model.deployment import Deployment
from bayplan.model.draft import Draft
from bayplan.model.flavor import Flavor
from bayplan.model.hardware.guest import Guest
from bayplan.model.policy import PlacementPolicy
from bayplan.model.rule import Rule
from bayplan.model.server import Server
from bayplan.planner.budget import Budget
from bayplan.planner.placement.compiler import compile_request
from bayplan.planner.placement.partial_layout import PartialLayout
from bayplan.planner.request import Request, Wanted
from bayplan.planner.rules.instances import exclusive_rules


def exclusive_hosts(cloud: Cloud) -> set[str]:
    """Return the hosts that deployments keep to themselves."""
    return {host for _, _, hosts in exclusive_claims(cloud) for host in hosts}


def exclusive_claims(
    cloud: Cloud,
) -> Iterator[tuple[Deployment, Rule, list[str]]]:
    """Yield each hard exclusive rule, with the hosts of its domains."""
    fleet = cloud.fleet.origin
    for deployment, rule, own in exclusive_rules(cloud):
        if not rule.soft:
            domains = {fleet[h].domain(rule.level) for h in own if h in fleet}
            hosts = [
                host.name
                for domain in domains
                if domain is not None
                for host in fleet.domains(rule.level)[domain]
            ]
            yield deployment, rule, hosts


def with_cells_for(cloud: Cloud, guest: Guest, hosts: set[str]) -> set[str]:
    """Return the hosts that a guest fits or, failing those, all of them.

    Nova has offered them, and the topology file may be out of date.
    """
    fits = functools.cache(lambda state: state.after(guest) is not None)
    known = (name for name in hosts if name in cloud.fleet)
    return {n for n in known if fits(cloud.hardware_state(n))} or hosts


def within_rules(
    cloud: Cloud, manifest: Deployment, server: Server, budget: Budget
) -> set[str]:
    """Return where a deployment's server may move, ignoring capacity."""
    assert server.member
    draft = Draft(cloud)
    draft.remove(server.key)
    ledger = cloud.ledger.without_hold(manifest.key)
    # Nova's own filters have passed the hosts already.
    policy = PlacementPolicy(filters=frozenset())
    cloud = dataclasses.replace(draft.build(), ledger=ledger, policy=policy)
    deployment, own = manifest.on_hosts(), server.member.group
    others: dict[str, list[Server]] = {}
    for other in cloud.servers_of(manifest.key):
        if other.member and other.hosts:
            others.setdefault(other.member.group, []).append(other)
    # Nova has already checked what the flavor needs.
    bare = Flavor(server.flavor.name, 0, 0)
    groups = {
        name: Wanted(
            group,
            bare,
            None,
            tuple(others.get(name, ())),
            (server.member,) * (name == own),
            bare.demand(),
        )
        for name, group in sorted(deployment.groups.items())
    }
    problem = compile_request(Request(cloud, deployment, groups), budget)
    number = list(groups).index(own)
    able = problem.allowed(number) & PartialLayout(problem).hosts_for(number)
    return {cloud.fleet.hosts[at].name for at in np.flatnonzero(able)}
