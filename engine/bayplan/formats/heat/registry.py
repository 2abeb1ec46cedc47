"""An environment's resource_registry: what each type stands for."""

import fnmatch
from dataclasses import dataclass
from typing import Any

from bayplan.formats import Doc, fields
from bayplan.formats.heat.faults import Fault
from bayplan.formats.heat.limits import Meter

# The keys that lead to a mapping.
Entry = tuple[str, ...]
_BY_NAME = "resources"
RESTRICTED = "restricted_actions"
# The keys whose values are not types, with the words that they may have.
SETTINGS = {
    RESTRICTED: ["update", "replace"],
    "hooks": [
        f"{when}-{action}"
        for when in ("pre", "post")
        for action in ("create", "update", "delete")
    ],
}


def is_template(name: str) -> bool:
    return name.endswith((".yaml", ".template"))


def _mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _words(value: object) -> list[str]:
    return list(map(str, value if isinstance(value, list) else [value]))


def check(doc: Doc, place: str = "resource_registry") -> None:
    for key, value in doc.items():
        where = place + fields.step(key)
        if isinstance(value, dict):
            check(value, where)
        elif key in SETTINGS and value is not None:
            if not set(_words(value)) <= set(SETTINGS[key]):
                raise Fault(f"is not one of {', '.join(SETTINGS[key])}", where)
        elif not isinstance(value, str | None):
            raise Fault("expected a type or a template's name", where)


@dataclass(frozen=True)
class Registry:
    by_type: dict[str, str]
    # By a resource's name: its own mappings, and those of its children.
    by_name: Doc
    wildcards: tuple[str, ...]
    meter: Meter
    # Within a template, the mapping that led to it no longer applies.
    spent: frozenset[Entry] = frozenset()

    @classmethod
    def of(cls, doc: Doc, meter: Meter) -> "Registry":
        by_type = {k: v for k, v in doc.items() if isinstance(v, str)}
        wildcards = tuple(key for key in by_type if key.endswith("*"))
        return cls(by_type, _mapping(doc.get(_BY_NAME)), wildcards, meter)

    def follow(self, written: str, name: str) -> tuple[str, Entry]:
        """Return a type or a template, and the last mapping on the way."""
        current, seen = written, {written}
        entry: Entry = ()
        while not is_template(current):
            if (step := self._step(current, name)) is None:
                break
            current, entry = step
            if current in seen or len(seen) > len(self.by_type) + 100:
                raise Fault("resource_registry maps its type in a circle")
            seen.add(current)
        return current, entry

    def _step(self, current: str, name: str) -> tuple[str, Entry] | None:
        self.meter.spend(1 + len(self.wildcards) // 8)
        own = _mapping(self.by_name.get(name)).get(current)
        if isinstance(own, str):
            return own, (_BY_NAME, name, current)
        matches = [
            key
            for key in self.wildcards
            if current.startswith(key[:-1])
            and self.by_type[key] != current
            and not is_template(self.by_type[key])
        ]
        if current in self.by_type and (current,) not in self.spent:
            matches.append(current)
        if not matches:
            return None
        # Heat sorts the keys alphabetically, which puts a wildcard first.
        key = min(matches)
        target = self.by_type[key]
        if key.endswith("*") and target.endswith("*"):
            target = target[:-1] + current[len(key) - 1 :]
        return target, (key,)

    def restricted(self, name: str) -> frozenset[str]:
        """Return the actions that an update may not take on a resource."""
        found: set[str] = set()
        for pattern, entry in self.by_name.items():
            listed = _mapping(entry).get(RESTRICTED)
            if listed is not None and fnmatch.fnmatchcase(name, pattern):
                found.update(_words(listed))
        return frozenset(found)

    def below(self, name: str, used: Entry = ()) -> "Registry":
        """Return the registry of the nested stack behind a resource."""
        self.meter.spend(len(self.by_name))
        by_name: Doc = {}
        for pattern, inner in self.by_name.items():
            if fnmatch.fnmatchcase(name, pattern):
                by_name |= _mapping(inner)
        by_name |= _mapping(self.by_name.get(name))
        spent = self.spent | {used}
        return Registry(
            self.by_type, by_name, self.wildcards, self.meter, spent
        )
