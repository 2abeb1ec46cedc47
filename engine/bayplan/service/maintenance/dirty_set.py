"""Finds the servers whose rules may have changed between two snapshots."""

import itertools
import operator
from collections import deque
from collections.abc import Iterator, Mapping
from typing import TypeVar

import numpy as np

from bayplan.model.cloud import Cloud
from bayplan.model.deployment import DeploymentKey
from bayplan.model.rule import RuleType

# How many unchanged hosts are compared each time, in rotation.
HOSTS_PER_CHECK = 500
# For how many checks a host is compared after its usage has changed: Placement
# may show a move before Nova does.
_CHECKS = 20

_Key = TypeVar("_Key")


class DirtySet:
    """Snapshots share unchanged parts, so changes are found by identity.

    Comparing every host's servers would be slow; comparing usage is quick.
    """

    def __init__(self, cloud: Cloud) -> None:
        self._cloud, self._residents = cloud, dict(cloud.residents)
        self._usage_changed: deque[set[str]] = deque(maxlen=_CHECKS)
        self._cursor = 0
        # The deployments that lost servers in the last snapshot.
        self.shrunk: set[DeploymentKey] = set()

    def take(self, cloud: Cloud) -> set[str]:
        """Return the servers changed since the last call. Some may be gone."""
        old, new, keys = self._cloud, cloud, set[str]()
        self._cloud = cloud
        self._usage_changed.append(_usage_changed(old, new))
        for host in set(self._next_batch()).union(*self._usage_changed):
            had = self._residents.get(host, frozenset())
            if (has := new.residents.get(host, frozenset())) is not had:
                self._residents[host] = has
                keys |= has ^ had
        for group in _changed(old.server_groups, new.server_groups):
            for each in (old, new):
                if group in each.server_groups:
                    keys |= each.server_groups[group].members
        owners = {
            *_changed(old.members, new.members),
            *_changed(old.ledger.deployments, new.ledger.deployments),
            *_changed(old.ledger.holds, new.ledger.holds),
        }
        self.shrunk = {
            owner
            for owner in owners
            if len(new.members.get(owner, ()))
            < len(old.members.get(owner, ()))
        }
        if old.fleet is not new.fleet:
            owners.update(_spreading(new))
            for host in _relabelled(old, new):
                keys.update(new.residents.get(host, ()))
        for owner in owners:
            keys.update(old.members.get(owner, ()), new.members.get(owner, ()))
        return keys

    def _next_batch(self) -> list[str]:
        hosts = self._cloud.fleet.hosts
        first = self._cursor if self._cursor < len(hosts) else 0
        self._cursor = first + HOSTS_PER_CHECK
        return [host.name for host in hosts[first : self._cursor]]


def _usage_changed(old: Cloud, new: Cloud) -> set[str]:
    places = old.fleet.position, new.fleet.position
    if places[0] is not places[1] and places[0] != places[1]:
        return {*places[0], *places[1]}
    return {
        new.fleet.hosts[at].name
        for name, column in new.used.items()
        for at in np.flatnonzero(column != old.used.get(name, 0)).tolist()
    }


def _spreading(cloud: Cloud) -> Iterator[DeploymentKey]:
    """Only a spread depends on hosts that have none of its members."""
    for key, deployment in cloud.ledger.deployments.items():
        if any(rule.type is RuleType.SPREAD for rule in deployment.rules):
            yield key


def _relabelled(old: Cloud, new: Cloud) -> set[str]:
    if old.fleet.origin is new.fleet.origin:
        return set()
    was, now = (
        {h.name: h.topology for h in c.fleet.hosts} for c in (old, new)
    )
    return {name for name in {*was, *now} if was.get(name) != now.get(name)}


def _changed(
    old: Mapping[_Key, object], new: Mapping[_Key, object]
) -> set[_Key]:
    if old is new or (
        len(old) == len(new)
        and all(map(operator.is_, old.values(), new.values()))
    ):
        return set()
    differ = map(operator.is_not, map(old.get, new), new.values())
    keys = set(itertools.compress(new, differ))
    if len(old) + sum(key not in old for key in keys) > len(new):
        keys.update(itertools.filterfalse(new.__contains__, old))
    return keys
