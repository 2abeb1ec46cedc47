"""Several environment files made into one, as Heat's API does it."""

import operator
from collections.abc import Iterable, Mapping
from typing import Any

from bayplan.formats import Doc, fields
from bayplan.formats.heat import read_context, registry
from bayplan.formats.heat.faults import Fault, at
from bayplan.formats.heat.language import parameters

_VALUES = "parameters", "parameter_defaults"
_REGISTRY = "resource_registry"
_MERGING = "merge", "deep_merge"


def check(doc: Doc, name: str) -> Doc:
    with fields.reading(name):
        found = fields.record(doc, read_context.ENVIRONMENT)
    registry.check(found.get(_REGISTRY, {}), f"{name}: {_REGISTRY}")
    return found


def merge(
    environments: Iterable[tuple[str, Doc]], types: Mapping[str, str]
) -> Doc:
    """Let later files override, or add where their strategy is to merge.

    `types` has the type of each parameter that any template declares.
    """
    merged: Doc = {section: {} for section in (*_VALUES, _REGISTRY)}
    strategies: dict[str, object] = {}
    for name, doc in environments:
        stated = doc.get("parameter_merge_strategies", {})
        merged[_REGISTRY] |= _without_nulls(doc.get(_REGISTRY, {}))
        for section in _VALUES:
            values = merged[section]
            for key, value in _without_nulls(doc.get(section, {})).items():
                usual = strategies.get(key, stated.get("default"))
                strategy = strategies[key] = stated.get(key, usual)
                if key in values and key in types and strategy in _MERGING:
                    deep = strategy == "deep_merge"
                    with at(f"{name}: {section}{fields.step(key)}"):
                        value = _add(values[key], value, types[key], deep)
                values[key] = value
    return merged


def _without_nulls(doc: Doc) -> Doc:
    return {key: value for key, value in doc.items() if value is not None}


def _add(old: object, new: object, sort: str, deep: bool) -> object:
    if sort == "boolean":
        raise Fault("a boolean cannot be merged")
    before, after = (parameters.convert(each, sort) for each in (old, new))
    if sort != "json":
        return before + after
    if not deep and isinstance(before, dict) and isinstance(after, dict):
        return before | _without_nulls(after)
    return _add_deeply(before, after)


def _add_deeply(old: Any, new: Any) -> object:
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {
            key: _add_deeply(old.get(key), value)
            for key, value in _without_nulls(new).items()
        }
    if isinstance(new, list | str) and type(old) is type(new):
        return operator.add(old, new)
    return new
