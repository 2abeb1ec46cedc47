"""The hosts to which Nova would take a server from the one that it is on."""

import weakref

import numpy as np

from bayplan.model import guards
from bayplan.model.cloud import Cloud
from bayplan.model.fleet import CELL, Fleet, Host
from bayplan.model.guards import Operation
from bayplan.planner.fit.host_filters import HostFilter


class _Kinds:
    """A fleet's hosts, of which Nova's guards tell few kinds apart."""

    def __init__(self, fleet: Fleet) -> None:
        examples = {_kind(host): host for host in fleet.hosts}
        numbers = {kind: at for at, kind in enumerate(examples)}
        self._examples = list(examples.values())
        self._codes = np.array([numbers[_kind(h)] for h in fleet.hosts], int)
        self._found: dict[object, list[HostFilter]] = {}

    def filters(
        self, cloud: Cloud, operation: Operation, source: Host
    ) -> list[HostFilter]:
        skips = cloud.policy.skip_hypervisor_version_check_on_lm
        key = operation, _kind(source), skips
        if key not in self._found:
            why = [
                guards.between(cloud, operation, source, h)
                for h in self._examples
            ]
            self._found[key] = [
                HostFilter(
                    reason.message,
                    np.array([each != reason for each in why])[self._codes],
                )
                for reason in dict.fromkeys(filter(None, why))
            ]
        return self._found[key]


_KINDS = weakref.WeakKeyDictionary[Fleet, _Kinds]()


def filters(
    cloud: Cloud, operation: Operation, source: Host
) -> list[HostFilter]:
    """Return a filter for each reason that rules out some hosts."""
    if (fleet := cloud.fleet.origin) not in _KINDS:
        _KINDS[fleet] = _Kinds(fleet)
    return _KINDS[fleet].filters(cloud, operation, source)


def _kind(host: Host) -> object:
    return host.domain(CELL), host.hypervisor, host.hypervisor_version
