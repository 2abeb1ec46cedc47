"""A parameter's value: its type, and its constraints."""

import json
import re
from collections.abc import Iterator
from typing import Any

from bayplan.formats import Doc
from bayplan.formats.heat.faults import Fault, check_keys
from bayplan.formats.heat.language import pending
from bayplan.formats.heat.language.template import OCATA, QUEENS, Template

_UNSUITED = ArithmeticError, AttributeError, LookupError, TypeError
_CFN_TYPES = {
    "String": "string",
    "Number": "number",
    "CommaDelimitedList": "comma_delimited_list",
    "Json": "json",
    "Boolean": "boolean",
}
_FLAGS = {
    **dict.fromkeys(("1", "t", "true", "on", "y", "yes"), True),
    **dict.fromkeys(("0", "f", "false", "off", "n", "no"), False),
}
_EMPTY = {
    "string": "",
    "number": 0,
    "comma_delimited_list": "",
    "json": "{}",
    "boolean": False,
}
_HOT_KEYS = (
    "type description default schema constraints hidden label immutable"
)
_CFN_KEYS = (
    "Type Default NoEcho AllowedValues AllowedPattern MaxLength MinLength "
    "MaxValue MinValue Description ConstraintDescription Label"
)
_CONSTRAINTS = (
    "allowed_pattern allowed_values custom_constraint description length range"
)


def _number(value: Any) -> Any:
    if isinstance(value, int | float):
        return value
    try:
        return int(value)
    except ValueError:
        return float(value)


def convert(value: Any, sort: str) -> Any:
    if pending.is_unknown(value):
        return value
    try:
        match sort:
            case "number":
                return _number(value)
            case "boolean":
                return _FLAGS[str(value).strip().lower()]
            case "json":
                is_text = value and isinstance(value, str)
                return json.loads(value) if is_text else value
            case "comma_delimited_list":
                if isinstance(value, list):
                    return [str(item) for item in value]
                return value.split(",") if value != "" else []
        return str(value)
    except (AttributeError, KeyError, TypeError, ValueError):
        if pending.has_unknown(value):
            raise pending.NotYet from None
        raise Fault(f"its value is not of type {sort}") from None


class Declaration:
    def __init__(self, template: Template, name: str) -> None:
        self.place = template.place_in("parameters", name)
        self._doc: Doc = template.entry("parameters", name, "type")
        self._version = template.dialect.hot_version
        self._is_hot = bool(self._version)
        self.default = self._doc.get(template.dialect.key("default"))
        types = {v if self._is_hot else k: v for k, v in _CFN_TYPES.items()}
        written = str(self._doc[template.dialect.key("type")])
        if written not in types:
            problem = f"its type is not one of {', '.join(types)}"
            raise Fault(problem, self.place)
        self.type = types[written]

    def from_property(self, value: Any) -> object:
        """Convert a resource's property to its nested template's parameter."""
        if value is None:
            return _EMPTY[self.type]
        if self.type == "string" and isinstance(value, list | dict):
            raise Fault("is given a list or mapping, where it takes text")
        if self.type != "comma_delimited_list" or not isinstance(value, list):
            return value
        # Heat passes a list down as text, so an item with a comma is split.
        if value and all(isinstance(item, dict) for item in value):
            value = [
                f".member.{index}.{key}={each}"
                for index, item in enumerate(value)
                for key, each in item.items()
            ]
        if len(value) == 1 and pending.is_unknown(value[0]):
            return value
        return ",".join("" if item is None else str(item) for item in value)

    def check_keys(self) -> None:
        keys = _HOT_KEYS if self._is_hot else _CFN_KEYS
        keys += " tags" * (self._version >= QUEENS)
        check_keys(self._doc, keys.split(), self.place)
        listed, place = (
            self._doc.get("constraints"),
            f"{self.place}.constraints",
        )
        if not isinstance(listed, list | None) or not all(
            isinstance(each, dict) for each in listed or ()
        ):
            raise Fault("expected a list of constraints", place)
        keys = _CONSTRAINTS + " modulo" * (self._version >= OCATA)
        for each in listed or ():
            check_keys(each, keys.split(), place)
            if not each.keys() - {"description"}:
                raise Fault("one has only a description", place)
            for key in each.keys() & {"length", "range"}:
                if isinstance(each[key], dict):
                    check_keys(each[key], ["min", "max"], place)

    def accept(self, given: object, patterns: bool = False) -> object:
        """A pattern can take any time to match, so `patterns` is a choice."""
        value = convert(given, self.type)
        if pending.is_settled(value):
            try:
                for name, spec in self._constraints():
                    skipped = name == "allowed_pattern" and not patterns
                    if not skipped and not self._meets(value, name, spec):
                        raise Fault(f"its value breaks the {name} constraint")
            except (*_UNSUITED, re.error):
                raise Fault("has a constraint that does not suit it") from None
        return value

    @property
    def is_constrained(self) -> bool:
        """Whether it has a constraint that needs no cloud to check."""
        names = {name for name, _ in self._constraints()}
        return not names <= {"custom_constraint", "description"}

    def _constraints(self) -> Iterator[tuple[str, Any]]:
        doc = self._doc
        if self._is_hot:
            for constraint in doc.get("constraints") or ():
                yield from constraint.items()
            return
        if "AllowedValues" in doc:
            yield "allowed_values", doc["AllowedValues"]
        if "AllowedPattern" in doc:
            yield "allowed_pattern", doc["AllowedPattern"]
        for name, word in ("range", "Value"), ("length", "Length"):
            low, high = doc.get(f"Min{word}"), doc.get(f"Max{word}")
            if (low, high) != (None, None):
                yield name, {"min": low, "max": high}

    def _meets(self, value: Any, name: str, spec: Any) -> bool:
        match name:
            case "allowed_values" if self.type == "comma_delimited_list":
                return set(value) <= set(map(str, spec))
            case "allowed_values":
                return value in [convert(each, self.type) for each in spec]
            case "allowed_pattern":
                found = re.match(spec, value)
                return found is not None and found.end() == len(value)
            case "range":
                return within(convert(value, "number"), spec)
            case "length":
                return within(len(value), spec)
            case "modulo":
                step = convert(spec["step"], "number")
                return bool(value % step == convert(spec["offset"], "number"))
        # A custom constraint needs the cloud.
        return True


def within(amount: float, bounds: Doc) -> bool:
    low, high = bounds.get("min"), bounds.get("max")
    return (low is None or amount >= convert(low, "number")) and (
        high is None or amount <= convert(high, "number")
    )
