"""The hosts by zone and rack: how full each is, and what is on it."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from bayplan.formats import Doc, filled
from bayplan.formats.hardware import load
from bayplan.model.cloud import Cloud
from bayplan.model.fleet import ZONE
from bayplan.model.resources import DISK_GB, MEMORY_MB, VCPU

RACK = "rack"
_USUAL = VCPU, MEMORY_MB, DISK_GB


class Tag(NamedTuple):
    """A server, as it is shown on a host."""

    name: str
    # "stays", "changes", "arrives", "leaves" or "breaks".
    fate: str
    detail: str


@dataclass
class Marks:
    """What a page adds to the hosts. Each mapping is by a host's name."""

    tags: dict[str, list[Tag]] = field(
        default_factory=lambda: defaultdict(list)
    )
    # The change in usage of each resource class: after minus before.
    growth: dict[str, Counter[str]] = field(
        default_factory=lambda: defaultdict(Counter)
    )
    # The same for what is in each cell.
    cell_growth: dict[str, load.Load] = field(
        default_factory=lambda: defaultdict(Counter)
    )
    alerts: dict[str, list[str]] = field(
        default_factory=lambda: defaultdict(list)
    )
    # In a campaign: the number of the wave that maintains it.
    waves: dict[str, int] = field(default_factory=dict)


def of_cloud(cloud: Cloud, marks: Marks) -> Doc:
    offered = {name for host in cloud.fleet.hosts for name in host.inventories}
    classes = [name for name in _USUAL if name in offered]
    classes += sorted(offered.difference(_USUAL))
    entries = []
    for at, host in enumerate(cloud.fleet.hosts):
        growth = marks.growth.get(host.name, Counter())
        fill = []
        for number, name in enumerate(classes):
            if inventory := host.inventories.get(name):
                used = int(cloud.used[name][at]) if name in cloud.used else 0
                held = cloud.ledger.held.get(name, {}).get(host.name, 0)
                after = used + growth[name]
                fill.append((number, inventory.capacity, used, after, held))
        known = {
            "state": host.state.value,
            "fill": fill,
            "servers": len(cloud.residents.get(host.name, ())),
            **filled({"numa": _cells(cloud, host.name, marks)}),
        }
        entries.append((host.topology, _host(host.name, marks) | known))
    return {"classes": classes, "zones": _zones(entries)}


def _cells(cloud: Cloud, host: str, marks: Marks) -> list[object]:
    """Return each cell's id and fill. That is as a host's, but with names."""
    growth = marks.cell_growth.get(host, Counter())

    def fill(cell: Doc, name: str) -> tuple[object, ...]:
        used, held = cell["used"][name], cell["held"][name]
        after = used + growth[cell["cell"], name]
        return name, cell["capacity"][name], used, after, held

    return [
        (cell["cell"], [fill(cell, name) for name in cell["capacity"]])
        for cell in load.write(cloud, host)
    ]


def of_names(
    topologies: Mapping[str, Mapping[str, str]], marks: Marks
) -> Doc | None:
    """Return the marked hosts, where nothing else is known of the cloud."""
    names = dict.fromkeys([*marks.tags, *marks.waves])
    entries = [(topologies.get(h, {}), _host(h, marks)) for h in names]
    return {"classes": [], "zones": _zones(entries)} if entries else None


def _host(name: str, marks: Marks) -> Doc:
    return {
        "name": name,
        "fill": (),
        "tags": marks.tags.get(name, ()),
        "alerts": marks.alerts.get(name, ()),
        **filled({"wave": marks.waves.get(name)}),
    }


def _zones(entries: list[tuple[Mapping[str, str], Doc]]) -> list[Doc]:
    zones: dict[str, dict[str, list[Doc]]] = {}
    for place, host in sorted(entries, key=lambda e: naturally(e[1]["name"])):
        racks = zones.setdefault(place.get(ZONE, ""), {})
        racks.setdefault(place.get(RACK, ""), []).append(host)
    return [
        {
            "name": zone,
            "racks": [
                {"name": rack, "hosts": zones[zone][rack]}
                for rack in sorted(zones[zone], key=naturally)
            ],
        }
        for zone in sorted(zones, key=naturally)
    ]


def naturally(name: str) -> str:
    """A key that sorts r2 before r10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name)
