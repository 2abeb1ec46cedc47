"""Readers for the parts of a snapshot that refer to no other part."""

import dataclasses
import difflib
import enum
import functools
import re
from collections.abc import Mapping
from typing import Any, TypeVar, cast

from bayplan.formats import fields
from bayplan.formats.fields import FieldError
from bayplan.formats.hardware import host as host_hardware
from bayplan.model import resources
from bayplan.model.fleet import HostState
from bayplan.model.image import Image
from bayplan.model.policy import (
    STOCK_FILTERS,
    SWITCHES,
    Filter,
    PlacementPolicy,
)
from bayplan.model.resources import DISK_GB, MEMORY_MB, PCPU, VCPU, Inventory
from bayplan.model.server import Device

MAX_HOSTS = 250_000
MAX_ENTRIES = 2_500_000
# The limit after overcommit. The sum over MAX_HOSTS hosts fits in 63 bits.
MAX_CAPACITY = 10**13

_T = TypeVar("_T")
_CLASS = re.compile(r"[A-Z0-9_]{1,255}")
_USUAL = (VCPU, PCPU, MEMORY_MB, DISK_GB)
_SPELLINGS = {name: name for name in _USUAL} | {
    "CPU": VCPU,
    "CORES": VCPU,
    "RAM": MEMORY_MB,
    "RAM_MB": MEMORY_MB,
    "DISK": DISK_GB,
    resources.INSTANCES.upper(): resources.INSTANCES,
}
_amount = fields.whole()
_limit = fields.whole(-1)


@functools.lru_cache(maxsize=1024)
def _first_equal(value: object) -> object:
    return value


def interned(value: _T) -> _T:
    """Intern a value to save memory, since most hosts have equal ones."""
    return cast(_T, _first_equal(value))


def _resource_class(value: object) -> str:
    return _checked_class(fields.text(value))


@functools.lru_cache(maxsize=1024)
def _checked_class(name: str) -> str:
    # The set is open, but a near miss would silently mean "none of it".
    if name in _USUAL:
        return name
    near = difflib.get_close_matches(name.upper(), _SPELLINGS, 1, cutoff=0.8)
    if near:
        meant = _SPELLINGS[near[0]]
        raise FieldError(f"not a resource class; did you mean {meant!r}?")
    if not _CLASS.fullmatch(name):
        raise FieldError("not a resource class, such as VCPU or CUSTOM_FPGA")
    return name


def _quota_key(value: object) -> str:
    if value in (resources.INSTANCES, "server_group_members"):
        return str(value)
    return _resource_class(value)


def _inventory(value: object) -> Inventory:
    if not isinstance(value, dict):
        return interned(Inventory(_amount(value)))
    found = Inventory(**fields.record(value, _INVENTORY, "total"))
    if found.reserved > found.total:
        raise FieldError("is more than the total", "reserved")
    if found.capacity > MAX_CAPACITY:
        raise FieldError(f"overcommits past the limit of {MAX_CAPACITY:,}")
    return interned(found)


def write_capacity(inventories: Mapping[str, Inventory]) -> dict[str, Any]:
    def write(inventory: Inventory) -> object:
        doc = {
            each.name: value
            for each in dataclasses.fields(inventory)
            if (value := getattr(inventory, each.name)) != each.default
        }
        return doc if len(doc) > 1 else inventory.total

    return {name: write(each) for name, each in inventories.items()}


def _provider(readers: fields.Readers, doc: object) -> dict[str, Any]:
    found = fields.record(doc, readers)
    found["inventories"] = found.pop("capacity", {})
    return found


def _topology(value: object) -> dict[str, str]:
    return {key: label for key, label in _labels(value).items() if label}


def _label(value: object) -> str | None:
    return None if value is None else fields.text(value).strip()


def _shared_set(value: object) -> frozenset[str]:
    return interned(_words(value))


def host(doc: object) -> dict[str, Any]:
    found = fields.record(doc, _HOST, "capacity")
    found["inventories"] = found.pop("capacity")
    if found.get("silent") and found.get("state") is not HostState.DOWN:
        raise FieldError("is only for a host whose state is down", "silent")
    if found.keys() & host_hardware.READERS:
        found["hardware"] = host_hardware.parse(found)
    given = fields.mapping(fields.mapping(doc)["capacity"])
    for name, each in found["inventories"].items():
        # Nova gives one server no more than a host really has.
        overcommits = each.allocation_ratio > 1
        if overcommits and "max_unit" not in fields.mapping(given[name]):
            limited = dataclasses.replace(each, max_unit=each.total)
            found["inventories"][name] = interned(limited)
    return found


def flavor(doc: object) -> dict[str, Any]:
    return fields.record(doc, FLAVOR, "vcpus", "ram_mb")


def image(doc: object) -> Image | None:
    if doc is None:
        return None
    return interned(Image(**fields.record(doc, _IMAGE)))


def images(doc: object) -> dict[str, Image | None]:
    """Read names with each image's details, as a mapping or as a list."""
    if isinstance(doc, dict):
        return fields.table(fields.text, image, MAX_ENTRIES)(doc)
    listed = doc if isinstance(doc, list | tuple) else [doc]
    found: dict[str, Image | None] = {}
    for name, each in fields.list_of(named_image, MAX_ENTRIES)(listed):
        if found.setdefault(name, each) != each:
            raise FieldError(f"two images are called {fields.shown(name)}")
    return found


def named_image(doc: object) -> tuple[str, Image | None]:
    if not isinstance(doc, dict):
        return fields.text(doc), None
    found = fields.record(doc, {"name": fields.text, **_IMAGE}, "name")
    return found.pop("name"), interned(Image(**found))


def devices(doc: object) -> frozenset[Device]:
    return frozenset(fields.list_of(fields.member_of(Device))(doc))


def microversion(value: object) -> tuple[int, int]:
    if not (match := re.fullmatch(r"2\.([0-9]{1,4})", fields.text(value))):
        raise FieldError('not a compute microversion, such as "2.96"')
    return 2, int(match[1])


def amounts(value: object) -> resources.Amounts:
    return {name: n for name, n in _amounts(value).items() if n}


def quota(value: object) -> resources.Amounts:
    """Read limits, of which -1 is none, as in Nova."""
    return {name: n for name, n in _limits(value).items() if n >= 0}


def policy(doc: object) -> PlacementPolicy:
    found = fields.record(doc, _POLICY)
    switches = {name: found.pop(key, None) for key, name in SWITCHES.items()}
    if "filters" not in found:
        # In version 1, a snapshot that lists no filters means these.
        found["filters"] = STOCK_FILTERS.union(map(str, switches))
        found.setdefault("ignore_unknown_extra_specs", True)
    read = PlacementPolicy(**found)
    for name, on in switches.items():
        read = read if on is None else read.with_filter(name, on)
    return read


def _filter(value: object) -> str:
    """Any class may be a filter, but a near miss would not be judged."""
    name = fields.text(value).strip()
    near = difflib.get_close_matches(name, list(Filter), 1, cutoff=0.93)
    if near and name not in near:
        raise FieldError(f"not a filter; did you mean {str(near[0])!r}?")
    if not name.isidentifier():
        raise FieldError("not the name of a class, such as ComputeFilter")
    return name


def _setting(default: object) -> fields.Reader[Any]:
    match default:
        case bool():
            return fields.flag
        case int():
            return _amount
        case enum.StrEnum():
            return fields.member_of(type(default))
        case frozenset():
            return _words
    return fields.text


metadata = fields.table(fields.text, fields.text)
_words = fields.word_set()
_labels = fields.table(fields.level_above_host, _label)
_amounts = fields.table(_resource_class, _amount)
_limits = fields.table(_quota_key, _limit)

_INVENTORY: fields.Readers = {
    "total": _amount,
    "reserved": _amount,
    "allocation_ratio": fields.number(below=MAX_CAPACITY),
    "min_unit": fields.whole(1),
    "max_unit": _amount,
    "step_size": fields.whole(1),
}
_SHARING: fields.Readers = {
    "capacity": fields.table(_resource_class, _inventory),
    "traits": _shared_set,
}
_CHILD = {**_SHARING, "parent": fields.text}
sharing_providers = fields.table(
    fields.identifier, functools.partial(_provider, _SHARING), MAX_HOSTS
)
_HOST: fields.Readers = {
    "topology": _topology,
    "capacity": fields.table(_resource_class, _inventory),
    "state": fields.member_of(HostState),
    "silent": fields.flag,
    "traits": _shared_set,
    "nested_classes": _shared_set,
    "nested_traits": _shared_set,
    "providers": fields.table(
        fields.identifier, functools.partial(_provider, _CHILD)
    ),
    "shares": _shared_set,
    "uuid": fields.text,
    "service": fields.text,
    "node": fields.text,
    "hypervisor": fields.text,
    "hypervisor_version": _amount,
    "cpu_info": metadata,
    **host_hardware.READERS,
}
_IMAGE: fields.Readers = {
    "properties": metadata,
    "min_ram_mb": _amount,
    "min_disk_gb": _amount,
    "volume_backed": fields.flag,
}
FLAVOR: fields.Readers = {
    "vcpus": _amount,
    "ram_mb": _amount,
    "disk_gb": _amount,
    "ephemeral_gb": _amount,
    "swap_mb": _amount,
    "extra_specs": metadata,
    "id": fields.text,
    "projects": fields.word_set(limit=MAX_ENTRIES),
    "disabled": fields.flag,
}
_POLICY: fields.Readers = {
    **{
        each.name: _setting(each.default)
        for each in dataclasses.fields(PlacementPolicy)
        if each.name != "pci_aliases"
    },
    "standby": fields.number(below=1),
    "spread_server_groups": fields.level_above_host,
    "filters": fields.word_set(_filter),
    **dict.fromkeys(SWITCHES, fields.flag),
}
