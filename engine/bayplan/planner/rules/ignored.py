"""Finds rules for server groups that were probably meant, and have no effect.

Names such as alice@example.org are common, so only a near miss counts.
"""

import difflib
import functools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from bayplan.model.cloud import Cloud
from bayplan.model.fleet import CELL, HOST, ZONE
from bayplan.model.server import ServerGroup

# Levels that people expect of any cloud, by the words that they use.
_USUAL = {name: name for name in (HOST, "rack", "row", ZONE, CELL)} | {
    "az": ZONE,
    "availability-zone": ZONE,
}


class Ignored(NamedTuple):
    # None for one of the operator's options.
    group: ServerGroup | None
    # It names no host or domain, so a tenant may read it.
    message: str

    @property
    def located(self) -> str:
        """The message for an operator, who sees every project's groups."""
        project = f"Project {self.group.project}: " if self.group else ""
        return project + self.message


def in_cloud(cloud: Cloud) -> Iterator[Ignored]:
    options = {
        "planning": cloud.policy.spread_server_groups,
        "heat": cloud.heat.spread,
    }
    for section, level in options.items():
        if level and level not in cloud.fleet.levels:
            yield Ignored(
                None,
                f"[{section}] spread_server_groups has no effect: no host "
                f"has a label for {level!r}.",
            )
    yield from among(cloud, cloud.server_groups.values())


def among(cloud: Cloud, groups: Iterable[ServerGroup]) -> Iterator[Ignored]:
    levels = cloud.fleet.levels
    for group in (each for each in groups if "@" in each.name):
        suffix = group.suffix
        if suffix in levels or not (meant := _meant(suffix, levels)):
            continue
        why = f"no host has a {meant} label"
        if meant in levels:
            why = f"{suffix!r} is not a level; did you mean '@{meant}'?"
        yield Ignored(
            group,
            f"The policy of {group.cause} is kept for hosts only: {why}"
            + "." * (meant not in levels),
        )


@functools.lru_cache(maxsize=4096)
def _meant(suffix: str, levels: frozenset[str]) -> str | None:
    word = suffix.strip().casefold().replace("_", "-")
    known = _USUAL | {name.replace("_", "-"): name for name in sorted(levels)}
    if word in known:
        return known[word]
    # As in db@zone1, a number or a dot makes it the name of something.
    if not word.replace("-", "").isalpha():
        return None
    alike = [each for each in known if each[0] == word[0]]
    close = difflib.get_close_matches(word, alike, 1, cutoff=0.85)
    close += (each for each in alike if sorted(each) == sorted(word))
    return known[close[0]] if close else None
