"""Copies of existing hosts, and the fix that adds them to a cloud."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bayplan.model.cloud import Cloud
from bayplan.model.fleet import ZONE, Host, HostState
from bayplan.model.plan import Fix
from bayplan.planner.fit.columns import Columns
from bayplan.planner.formatting import MAX_NAMES, counted, listed
from bayplan.planner.refusal.fixes.remedy import Remedy, with_cloud
from bayplan.planner.request import Request

ADD_HOSTS = "add-hosts"


class Site(NamedTuple):
    """Where a host would stand."""

    # Pairs of level and domain, in order of level.
    labels: tuple[tuple[str, str], ...]
    # The levels at which that domain does not exist yet.
    new: tuple[str, ...] = ()


class NewHost(NamedTuple):
    # The name of the host that it is a copy of.
    like: str
    site: Site


def unused_names(level: str, *taken: Container[str]) -> Iterator[str]:
    names = (f"new-{level}-{number}" for number in itertools.count(1))
    return (n for n in names if not any(n in some for some in taken))


def added(
    cloud: Cloud, hosts: Sequence[NewHost], state: HostState = HostState.UP
) -> tuple[Cloud, list[str]]:
    """Return the cloud with these hosts too, empty, and their names."""
    old = cloud.fleet
    unused = unused_names("host", old, cloud.allocations, cloud.residents)
    names = list(itertools.islice(unused, len(hosts)))
    copies, joining = [], dict[str, list[str]]()
    for name, (like, site) in zip(names, hosts, strict=True):
        copies.append(copy := _copy(old[like], name, site, state))
        same_zone = copy.domain(ZONE) == old[like].domain(ZONE)
        for each in old.aggregates_of(like):
            if same_zone or "availability_zone" not in each.metadata:
                joining.setdefault(each.name, []).append(name)
    fleet = old.with_more(
        copies,
        (
            dataclasses.replace(a, hosts=a.hosts.union(joining[a.name]))
            if a.name in joining
            else a
            for a in old.aggregates
        ),
    )
    at = [fleet.position[name] for name in names]
    is_old = np.ones(len(fleet), np.bool_)
    is_old[at] = False
    originals = [old[each.like] for each in hosts]
    if all(
        copy.inventories == original.inventories
        for copy, original in zip(copies, originals, strict=True)
    ):
        # Making the columns again would cost more than the search.
        positions = np.cumsum(is_old, dtype=np.int64) - 1
        positions[at] = [old.position[each.name] for each in originals]
        Columns(fleet).copy_from(Columns(old), positions, at)
    used = {name: np.zeros(len(fleet), np.int64) for name in cloud.used}
    for name, column in used.items():
        column[is_old] = cloud.used[name]
    return dataclasses.replace(cloud, fleet=fleet, used=used), names


def _copy(host: Host, name: str, site: Site, state: HostState) -> Host:
    if host.providers:
        # Its sums were limited by what its own providers have in use.
        host = host.with_providers(host.providers, {})
    return dataclasses.replace(
        host,
        name=name,
        topology=dict(site.labels),
        state=state,
        silent=False,
        uuid=None,
        service=None,
        node=None,
    )


def remedy(hosts: Sequence[NewHost]) -> Remedy:
    def apply(request: Request) -> Request:
        cloud, _ = added(request.cloud, hosts)
        return with_cloud(request, fleet=cloud.fleet, used=cloud.used)

    counts = Counter(hosts)
    changes = tuple(
        {
            "like": like,
            "hosts": count,
            "topology": dict(site.labels),
            "new": site.new,
        }
        for (like, site), count in counts.items()
    )
    return Remedy(Fix(ADD_HOSTS, _message(counts), True, changes), apply)


def _message(counts: Counter[NewHost]) -> str:
    # Sites that get the same hosts are named together.
    sites: dict[tuple[object, ...], list[NewHost]] = {}
    for host, count in counts.items():
        labels, new = host.site
        within = [each for each in labels if new and each[0] not in new]
        sites.setdefault((host.like, count, new, *within), []).append(host)
    parts = [
        f"{counted(counts[same[0]], 'host')} like {same[0].like}"
        + _where([host.site for host in same])
        for same in sites.values()
    ]
    if len(parts) == 1:
        return f"Add {parts[0]}."
    if len(parts) > MAX_NAMES:
        parts[MAX_NAMES:] = ["and more elsewhere"]
    return f"Add {counts.total()} hosts: {'; '.join(parts)}."


def _where(sites: Sequence[Site]) -> str:
    (labels, new), each = sites[0], "each of " * (len(sites) > 1)
    if new:
        level, zone = ZONE if ZONE in new else new[0], dict(labels).get(ZONE)
        count = len(sites) if each else "a"
        where = f" in {each}{count} new {level}{'s' * bool(each)}"
        return where + f" in zone {zone}" * bool(zone and level != ZONE)
    places = list(filter(None, map(_place, sites)))
    return f" in {each}{listed(places)}" if places else ""


def _place(site: Site) -> str:
    labels = dict(site.labels)
    levels = ["rack"] if "rack" in labels else labels
    return " of ".join(f"{level} {labels[level]}" for level in levels)
