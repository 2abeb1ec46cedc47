"""Heat's own resource types, and the values that their properties take.

tools/heat_types.py writes catalog.json from each supported release of Heat.
"""

import functools
import json
from collections.abc import Iterator, Mapping
from importlib import resources
from typing import Any

from bayplan.formats import Doc, fields
from bayplan.formats.heat.faults import Fault
from bayplan.formats.heat.language import parameters, pending
from bayplan.model.errors import suggestion

# The types that the global environment which Heat ships adds.
_ALIASES = {
    "AWS::CloudWatch::Alarm": "OS::Heat::None",
    "OS::Ceilometer::": "OS::Aodh::",
    "OS::Heat::ScaledResource": "AWS::EC2::Instance",
    "OS::Metering::": "OS::Aodh::",
    "OS::Quantum::": "OS::Neutron::",
}
_KINDS = {
    "boolean": "true or false",
    "integer": "a whole number",
    "list": "a list",
    "map": "keys with values",
    "number": "a number",
    "string": "text",
}
# A list's schema has this key for its items.
_ITEMS = "*"


@functools.cache
def types() -> Mapping[str, Doc]:
    path = resources.files("bayplan.formats.heat.resources") / "catalog.json"
    return dict(json.loads(path.read_text()))


@functools.lru_cache(maxsize=1024)
def real_name(name: str) -> str:
    for alias, real in _ALIASES.items():
        if name.startswith(alias):
            return real + name.removeprefix(alias)
    return name


def has(name: str) -> bool:
    return real_name(name) in types()


def of_type(name: str) -> Doc:
    """Return what is known of a type: nothing, if it takes anything."""
    return types().get(real_name(name), {})


@functools.lru_cache(maxsize=1024)
def unchangeable(name: str) -> tuple[frozenset[str], frozenset[str]]:
    """Return the properties that only a replacement can change, or nothing."""
    schemas = of_type(name).get("properties", {})
    return (
        frozenset(k for k, s in schemas.items() if not s.get("updatable")),
        frozenset(k for k, s in schemas.items() if s.get("immutable")),
    )


def converted(value: Any, schema: Doc) -> Any:
    """Return a value as Heat reads it. Raises ValueError for a wrong type."""
    kind = schema["type"]
    if value is None:
        empty = {"list": [], "map": {}, "string": "", "boolean": False}
        return schema.get("default") or empty.get(kind, 0)
    if kind == "any" or pending.is_unknown(value):
        return value
    match kind, value:
        case "string", str() | int():
            return str(value)
        case "integer", str() | int() | float() if abs(float(value)) < 1e30:
            return int(value)
        case "number", str() | int() | float():
            return float(value)
        case "boolean", str() if value.lower() in ("true", "false"):
            return value.lower() == "true"
        case ("boolean", bool()) | ("list", list()) | ("map", dict()):
            return value
    raise ValueError


def faults_of_keys(
    keys: Mapping[str, Any], schemas: Doc, place: str
) -> Iterator[Fault]:
    for key in keys:
        where = place + fields.step(key)
        if key not in schemas and pending.is_settled(key):
            yield Fault(f"unknown property{suggestion(key, schemas)}", where)
        elif schemas.get(key, {}).get("unimplemented"):
            yield Fault("is not implemented by Heat", where)


def missing(
    keys: Mapping[str, Any], schemas: Doc, place: str
) -> Iterator[Fault]:
    # A property's former name may stand in for it.
    if not any(schemas.get(key, {}).get("former") for key in keys):
        for key, schema in schemas.items():
            if schema.get("required") and key not in keys:
                yield Fault("is required", place + fields.step(key))


def faults(value: Any, schema: Doc, place: str) -> Iterator[Fault]:
    """Yield what Heat would refuse in a property's value."""
    if value is None or pending.is_unknown(value):
        return
    try:
        value = converted(value, schema)
    except (OverflowError, ValueError):
        if not isinstance(value, str) or pending.is_settled(value):
            yield Fault(f"expected {_KINDS[schema['type']]}", place)
        return
    if schema.keys() & {"allowed", "range"} and pending.is_settled(value):
        yield from _out_of_bounds(value, schema, place)
    if (inner := schema.get("keys")) and isinstance(value, list):
        for at, item in enumerate(value):
            yield from faults(item, inner[_ITEMS], place + fields.step(at))
    elif inner and isinstance(value, dict):
        yield from faults_of_keys(value, inner, place)
        yield from missing(value, inner, place)
        for key in sorted(value.keys() & inner):
            yield from faults(value[key], inner[key], place + fields.step(key))


def _out_of_bounds(value: Any, schema: Doc, place: str) -> Iterator[Fault]:
    if allowed := schema.get("allowed"):
        items = value if isinstance(value, list) else [value]
        words = list(map(str, allowed))
        if any(i not in allowed and str(i) not in words for i in items):
            yield Fault(f"is not one of {', '.join(words)}", place)
    elif not parameters.within(value, bounds := schema["range"]):
        limits = (f"{k} {n}" for k, n in bounds.items() if n is not None)
        yield Fault(f"is outside its range: {', '.join(limits)}", place)
