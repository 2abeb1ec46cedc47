"""The operator's file of hosts' labels, NUMA cells and PCI devices."""

import fnmatch
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from bayplan.formats import fields, loading
from bayplan.formats.hardware import host as host_hardware
from bayplan.model.hardware.host import Hardware

_MOST_HOSTS = 250_000
_WILDCARDS = frozenset("*?[")

Labels = Mapping[str, str]


class Layout(NamedTuple):
    # None if the entry gives only `fill`, or says that it is unknown.
    hardware: Hardware | None
    # Hardware.pack under its name, if the entry gives it.
    fill: Mapping[str, bool | None]


@dataclass(frozen=True)
class TopologyFile:
    labels: Mapping[str, Labels] = field(default_factory=dict)
    # By a host's name or a pattern, in the file's order.
    layouts: Mapping[str, Layout] = field(default_factory=dict)
    patterns: tuple[str, ...] = ()

    def layout(self, host: str) -> Layout | None:
        """A host's own name wins over the first pattern that it matches."""
        matching = (p for p in self.patterns if fnmatch.fnmatchcase(host, p))
        return self.layouts.get(host) or self.layouts.get(next(matching, ""))


def read(path: str | None) -> TopologyFile:
    if not path:
        return TopologyFile()
    labels = fields.table(fields.level_above_host, fields.name)
    readers: fields.Readers = {
        "version": fields.version,
        "hosts": fields.table(fields.name, labels, _MOST_HOSTS),
        "hardware": _layouts,
    }
    file = loading.open_file(path)
    with file.blamed(), fields.reading(file.name):
        alone = isinstance(file.doc, dict) and "hardware" in file.doc
        found = fields.document(
            file.doc, readers, *([] if alone else ["hosts"])
        )
    layouts = found.get("hardware", {})
    patterns = tuple(name for name in layouts if _WILDCARDS & set(name))
    return TopologyFile(dict(found.get("hosts", {})), layouts, patterns)


def _layouts(doc: object) -> dict[str, Layout]:
    found: dict[str, Layout] = {}
    for at, (names, layout) in enumerate(
        fields.list_of(_entry, _MOST_HOSTS)(doc)
    ):
        for name in names:
            if found.setdefault(name, layout) is not layout:
                problem = f"an earlier entry has {fields.shown(name)} too"
                raise fields.FieldError(problem, at, "hosts")
    return found


def _entry(doc: object) -> tuple[list[str], Layout]:
    readers = {"hosts": fields.list_of(fields.name, _MOST_HOSTS)}
    found = fields.record(doc, {**readers, **host_hardware.READERS}, "hosts")
    numa = found.get("numa")
    given = numa if isinstance(numa, dict) else {}
    fill = {"pack": given["fill"]} if "fill" in given else {}
    only_fill = given.keys() == {"fill"} and "pci" not in found
    hardware = host_hardware.parse(found)
    return found["hosts"], Layout(None if only_fill else hardware, fill)
