"""Sets of CPUs, page sizes and device tags, as documents write them."""

import functools
import re

from bayplan.formats import Doc, fields, filled
from bayplan.formats.fields import FieldError
from bayplan.model.hardware import cpu_sets
from bayplan.model.hardware.host import PAGE_UNITS, Tags
from bayplan.model.hardware.host import page_name as page_name

_SIZE = re.compile(r"([1-9]\d{0,6}) ?([KMG])(?:I?B)?", re.ASCII)
_DEVICE = re.compile(r"([0-9a-f]{4}|\*):([0-9a-f]{4}|\*)")
_TYPES = {"PCI": "type-pci", "VF": "type-vf", "PF": "type-pf", "vdpa": "vdpa"}
_OF_DEVICE = ("vendor_id", "product_id")


def cpus(value: object) -> frozenset[int]:
    """Read text such as 0-3,8, or a list of numbers."""
    parts = value if isinstance(value, list) else [value]
    return _parsed(",".join(fields.list_of(fields.text)(parts)))


@functools.lru_cache(maxsize=4096)
def _parsed(text: str) -> frozenset[int]:
    try:
        return cpu_sets.parse(text)
    except ValueError as error:
        raise FieldError(str(error)) from None


def page_kb(value: object) -> int:
    if not (match := _SIZE.fullmatch(fields.text(value).strip().upper())):
        raise FieldError("not a page size, such as 4K, 2M or 1G")
    return int(match[1]) * PAGE_UNITS[match[2]]


def _device(value: object) -> dict[str, str]:
    # YAML 1.1 reads an id such as 8086:10 as a number in base 60.
    text = value.strip().lower() if isinstance(value, str) else ""
    if not (match := _DEVICE.fullmatch(text)):
        raise FieldError('not a vendor and product, such as "10de:20b5"')
    ids = zip(_OF_DEVICE, match.groups(), strict=True)
    return {key: each for key, each in ids if each != "*"}


DEVICE: fields.Readers = {
    "device": _device,
    "type": fields.choice(
        _TYPES | {"any": "", **{name: name for name in _TYPES.values()}}
    ),
    "tags": fields.table(fields.name, fields.text),
}


def tags(found: Doc) -> Tags:
    """Pop the keys of DEVICE from a record."""
    kind = filled({"dev_type": found.pop("type", _TYPES["PCI"])})
    given = found.pop("device", {}) | kind | found.pop("tags", {})
    return frozenset((key, value.lower()) for key, value in given.items())


def write_tags(given: Tags) -> Doc:
    rest = dict(sorted(given))
    device = ":".join(rest.get(key, "*") for key in _OF_DEVICE)
    doc: Doc = {}
    if _DEVICE.fullmatch(device) and "*" not in map(rest.get, _OF_DEVICE):
        doc["device"] = device
        rest = {key: rest[key] for key in rest if key not in _OF_DEVICE}
    doc["type"] = "any"
    for name, dev_type in _TYPES.items():
        if rest.get("dev_type") == dev_type:
            doc["type"] = name
            del rest["dev_type"]
    if doc["type"] == "PCI":
        del doc["type"]
    return doc | filled({"tags": rest})
