"""The hosts that a server's availability_zone and hints leave to it.

A hint binds only the server that has it, and only when Nova schedules that.
"""

from collections.abc import Iterable, Iterator, Mapping

from bayplan.model.cloud import Cloud
from bayplan.model.deployment import HostChoice
from bayplan.model.policy import Filter
from bayplan.model.rule import Rule, RuleType
from bayplan.model.stack import OTHER_HINTS, StackServer
from bayplan.planner.stacks.grouping import Expanded

# Starts the origin of a rule that stands for a hint. No path does.
HINT = "/hint "
_FILTERS = {
    "same_host": Filter.SAME_HOST,
    "different_host": Filter.DIFFERENT_HOST,
}


class Hints:
    def __init__(
        self,
        cloud: Cloud,
        arriving: Iterable[StackServer],
        staying: Mapping[str, str],
    ) -> None:
        """`staying` has the hosts of the stack's other servers, by path."""
        self._cloud, self._staying = cloud, staying
        self._arriving = {spec.path: spec for spec in arriving}
        self._forced: dict[tuple[str | None, ...], frozenset[str]] = {}

    def choice(self, spec: StackServer) -> HostChoice | None:
        if spec.host or spec.node:
            return HostChoice(self._named(spec), forced=True)
        near, far = (self._hint(spec, key) for key in _FILTERS)
        # It is enough to be with one of them.
        settled = near and self._arriving.keys().isdisjoint(near)
        if not settled and not self._hosts(far):
            return None
        only = self._hosts(near) if settled else None
        return HostChoice(only, self._hosts(far))

    def rules(self) -> Iterator[Expanded]:
        """Yield a rule for the hints that name servers with no host yet."""
        holders: dict[tuple[str, tuple[str, ...]], list[str]] = {}
        for path, spec in self._arriving.items():
            for key in _FILTERS:
                holders.setdefault((key, self._hint(spec, key)), []).append(
                    path
                )
        for (key, named), paths in holders.items():
            if coming := [path for path in named if path in self._arriving]:
                name = f"the hint {key} of {paths[0]}"
                if key == "different_host":
                    rule, sides = (
                        Rule(name, RuleType.APART, ()),
                        [paths, coming],
                    )
                else:
                    # Failing the first of several, Nova takes another.
                    soft = len(named) > 1
                    rule = Rule(name, RuleType.AFFINITY, (), soft=soft)
                    sides = [[*paths, coming[0]]]
                yield Expanded(rule, sides, HINT + name)

    def _hint(self, spec: StackServer, key: str) -> tuple[str, ...]:
        runs = self._cloud.policy.runs(_FILTERS[key])
        return (
            getattr(spec, key) if runs and not (spec.host or spec.node) else ()
        )

    def _hosts(self, named: Iterable[str]) -> frozenset[str]:
        servers = self._cloud.servers
        hosts = (
            servers[each].host if each in servers else self._staying.get(each)
            for each in named
        )
        return frozenset(filter(None, hosts))

    def _named(self, spec: StackServer) -> frozenset[str]:
        service, node = key = spec.host, spec.node
        if key not in self._forced:
            self._forced[key] = frozenset(
                host.name
                for host in self._cloud.fleet.hosts
                if service in (None, host.service or host.name)
                and node in (None, host.node or host.name)
            )
        return self._forced[key]


def warnings(cloud: Cloud, arriving: Iterable[StackServer]) -> Iterator[str]:
    for spec in arriving:
        for key, name in _FILTERS.items():
            if getattr(spec, key) and not cloud.policy.runs(name):
                yield (
                    f"{spec.family}: the hint {key} has no effect, since Nova "
                    f"runs no {name}"
                )
        for key in spec.other_hints:
            if OTHER_HINTS[key] in cloud.policy.filters:
                yield f"{spec.family}: the hint {key} is not judged"
        if len(spec.same_host) > 1 and cloud.policy.runs(Filter.SAME_HOST):
            yield (
                f"{spec.family}: the hint same_host names several servers, "
                "and is not judged for those that have no host yet"
            )
