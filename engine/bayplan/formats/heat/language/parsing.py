"""Parses a template or an environment, with the YAML types that Heat uses.

Unlike in a manifest, `no` is false, `010` is 8, and the last of two equal
keys wins. Dates stay text, and keys become text on their way through JSON.
"""

import json
import re
from typing import Any

import yaml

from bayplan.formats import Doc, fields, yaml_tree
from bayplan.formats.heat import limits
from bayplan.formats.heat.faults import Fault, TooLarge, at
from bayplan.formats.heat.language import invisible

_SAFE_LOADER: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
# YAML reads 1:2:3 in base 60, in quadratic time.
_HUGE_NUMBER = re.compile(r"[-+]?\d[\d_:]{4000}")
_MAX_VALUES = 1_000_000


class _Loader(_SAFE_LOADER):  # type: ignore[misc]
    pass


_Loader.add_constructor(
    "tag:yaml.org,2002:timestamp", _Loader.construct_scalar
)


def parse(text: str, name: str, strict: bool = False) -> Doc:
    """If `strict`, refuse invisible characters that change the meaning."""
    with at(name):
        if len(text) > limits.MAX_TEMPLATE_CHARACTERS:
            mebibytes = limits.MAX_TEMPLATE_CHARACTERS >> 20
            raise TooLarge(f"larger than the limit of {mebibytes} MiB")
        try:
            doc = json.loads(text)
        except RecursionError:
            raise TooLarge(limits.TOO_DEEP) from None
        except ValueError:
            if strict:
                invisible.check(text, name, _Loader)
            doc = _parse_yaml(text, name)
        if not isinstance(doc, dict | None):
            raise Fault(f"expected keys with values, found {fields.kind(doc)}")
        limits.Meter().weigh(doc)
        return doc or {}


def _parse_yaml(text: str, name: str) -> object:
    try:
        _check_expansion(text)
        return json.loads(json.dumps(yaml.load(text, _Loader)))
    except yaml.YAMLError as error:
        problem, line = _diagnose(error, text)
        raise Fault(problem, f"{name}:{line}") from None
    except (AttributeError, LookupError, TypeError, ValueError):
        raise Fault("has a value that JSON cannot hold") from None


def _check_expansion(text: str) -> None:
    """Refuse what is too deep or, with its aliases copied, too large."""
    bounds = yaml_tree.Bounds(limits.MAX_DEPTH, _MAX_VALUES)
    for event in yaml.parse(text, _Loader):
        size = 1
        if isinstance(event, yaml.ScalarEvent):
            if not event.style and _HUGE_NUMBER.match(event.value):
                raise TooLarge("has a number of thousands of digits")
            size += len(event.value) // 32
        try:
            bounds.count(event, size)
        except yaml_tree.OutOfBounds as error:
            raise TooLarge(str(error)) from None
        except ValueError as error:
            raise Fault(str(error)) from None


def _diagnose(error: yaml.YAMLError, text: str) -> tuple[str, int]:
    """Return our own message and line, since PyYAML's quotes the document."""
    mark = getattr(error, "problem_mark", None)
    line = mark.line + 1 if mark else 1
    try:
        yaml_tree.parse(text, _MAX_VALUES)
    except yaml_tree.Malformed as found:
        if not isinstance(found, yaml_tree.Refused) or found.line == line:
            return found.problem, found.line
    return "not YAML that Heat can read", line
