"""Which zone, rack or other domain each host is in."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from bayplan.formats import fields
from bayplan.model.errors import InvalidInput
from bayplan.model.fleet import ZONE, Aggregate, Host
from bayplan.tracker import topology_file
from bayplan.tracker.topology_file import Labels, TopologyFile

# The aggregate metadata key by which Nova defines its zones.
ZONE_KEY = "availability_zone"


@dataclass(frozen=True)
class TopologyRules:
    # For each level, the aggregate metadata key that gives it.
    aggregate_keys: Mapping[str, str] = field(default_factory=dict)
    # A regular expression whose named groups are levels.
    host_pattern: str | None = None
    file: str | None = None


class Conflict(NamedTuple):
    host: str
    level: str
    # Pairs of origin and label, by precedence.
    claims: tuple[tuple[str, str], ...]
    chosen: str | None

    def __str__(self) -> str:
        claims = ", ".join(f"{v!r} by {origin}" for origin, v in self.claims)
        result = repr(self.chosen) if self.chosen else "none"
        return f"{self.level} of {self.host!r} is {claims}; using {result}"


class Labeller:
    """Applies the rules: the file, then aggregates, then the pattern.

    The zone is always Nova's, since Nova checks a server's zone by it.
    """

    def __init__(self, rules: TopologyRules) -> None:
        keys = {_level(k): key for k, key in rules.aggregate_keys.items()}
        self._keys = {**keys, ZONE: ZONE_KEY}
        self._path = rules.file
        try:
            self._pattern = re.compile(rules.host_pattern or "")
        except re.error as error:
            raise InvalidInput(f"topology host pattern: {error}") from None
        if rules.host_pattern and not self._pattern.groupindex:
            raise InvalidInput(
                "topology host pattern: it names no level; "
                "write a group such as (?P<rack>...)"
            )
        self._groups = {g: _level(g) for g in self._pattern.groupindex}
        if keys.get(ZONE, ZONE_KEY) != ZONE_KEY:
            raise InvalidInput(
                f"topology: {ZONE!r} is Nova's availability zone; "
                "give your level another name"
            )
        self.listed = self.read_file().labels

    def read_file(self) -> TopologyFile:
        return topology_file.read(self._path)

    def label(
        self, host: Host, aggregates: Iterable[Aggregate], zone: str | None
    ) -> tuple[Labels, list[Conflict]]:
        """Label a host, which is in `zone` unless an aggregate says else."""
        # For each level: precedence, origin and label.
        claims: dict[str, list[tuple[int, str, str]]] = {}

        def claim(rank: int, origin: str, level: str, label: str) -> None:
            if label:
                claims.setdefault(level, []).append((rank, origin, label))

        for level, label in self.listed.get(host.name, {}).items():
            claim(2 if level == ZONE else 0, "the file", level, label)
        for aggregate in aggregates:
            for level, key in self._keys.items():
                for label in aggregate.values(key):
                    claim(1, f"aggregate {aggregate.name!r}", level, label)
        if zone and all(rank != 1 for rank, _, _ in claims.get(ZONE, ())):
            for label in zone.split(","):
                claim(1, "Nova", ZONE, label)
        if match := self._pattern.search(host.name):
            for group, label in match.groupdict("").items():
                claim(3, "the host pattern", self._groups[group], label)

        labels, conflicts = dict(host.topology), []
        for level, made in claims.items():
            made.sort()
            best = {label for rank, _, label in made if rank == made[0][0]}
            if len(best) == 1:
                labels[level] = made[0][2]
            else:
                labels.pop(level, None)
            if any(label != made[0][2] for _, _, label in made):
                told = tuple((origin, label) for _, origin, label in made)
                chosen = labels.get(level)
                conflicts.append(Conflict(host.name, level, told, chosen))
        return labels, conflicts


def _level(name: str) -> str:
    with fields.reading(f"topology: {name!r} cannot be the name of a level"):
        return fields.level_above_host(name)
