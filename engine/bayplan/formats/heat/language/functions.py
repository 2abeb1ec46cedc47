"""The intrinsic functions that need nothing but their arguments.

Each may assume the argument shape that PURE documents: the caller turns the
Python exception that any other shape causes into a fault.
"""

import hashlib
import itertools
import json
import math
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar
from urllib import parse

from bayplan.formats.heat.faults import Fault
from bayplan.formats.heat.language import pending, queries
from bayplan.formats.heat.language.pending import NotYet
from bayplan.formats.heat.limits import Meter

_T = TypeVar("_T")
_MEMBER = re.compile(r"\.member\.(\d+)\.(.*)")
# Comparing two items is far cheaper than a step of the meter.
_COMPARISONS_PER_STEP = 20


def _expect(value: object, sort: type[_T]) -> _T:
    if pending.is_unknown(value):
        raise NotYet
    if not isinstance(value, sort):
        raise TypeError
    return value


def _list(value: object) -> list[Any]:
    return [] if value is None else _expect(value, list)


def _map(value: object) -> dict[Any, Any]:
    return {} if value is None else _expect(value, dict)


def _known(value: _T) -> _T:
    if pending.has_unknown(value):
        raise NotYet
    return value


def _as_text(value: object) -> str:
    if isinstance(value, list | dict):
        return pending.as_json(value)
    return "" if value is None else str(value)


def _join(args: Any, meter: Meter) -> str:
    separator, *lists = _list(args)
    items = [item for each in lists for item in _list(each or None)]
    if not lists or any(isinstance(item, int | float) for item in items):
        raise TypeError
    meter.spend_text(len(separator) * len(items))
    return _expect(separator, str).join(map(_as_text, items))


def _split(args: Any, meter: Meter) -> object:
    separator, text, *index = _list(_known(args))
    if text is None:
        return None
    meter.spend(text.count(separator))
    parts = text.split(separator)
    return parts[int(index[0])] if index else parts


def _substitute(
    text: object, params: object, meter: Meter, strict: bool = False
) -> str:
    """Replace the longest keys first, and never within a replacement."""
    values = _expect(params, dict)
    # Even positions hold the template's own text; odd ones, replacements.
    pieces = [_expect(text, str)]
    for key in sorted(values, key=lambda key: (-len(key), key)):
        value, cut = _as_text(values[key]), []
        meter.spend(len(pieces) // _COMPARISONS_PER_STEP)
        for at, piece in enumerate(pieces):
            if at % 2 or key not in piece:
                cut.append(piece)
                continue
            meter.spend(piece.count(key))
            first, *others = piece.split(key)
            meter.spend_text(len(others) * len(value))
            cut.append(first)
            for other in others:
                cut += value, other
        if strict and len(cut) == len(pieces):
            _known(text)
            raise Fault("a key of params is not in the template")
        pieces = cut
    return "".join(pieces)


def _replace(args: Any, meter: Meter) -> str:
    return _substitute(args["template"], args["params"], meter)


def _replace_strictly(args: Any, meter: Meter) -> str:
    return _substitute(args["template"], args["params"], meter, strict=True)


def _replace_very_strictly(args: Any, meter: Meter) -> str:
    if any(v in (None, "", [], {}) for v in _map(args["params"]).values()):
        raise Fault("a value of params is empty")
    return _replace_strictly(args, meter)


def _cfn_replace(args: Any, meter: Meter) -> str:
    params, text = _list(args)
    return _substitute(text, params, meter)


def replaced(
    value: Any, old: str, new: str, meter: Meter, keys: bool = False
) -> Any:
    """Replace text all through a value."""
    meter.spend(1)
    if isinstance(value, str):
        if old not in value:
            return value
        meter.spend_text(len(value) + value.count(old) * len(new))
        return value.replace(old, new)
    if isinstance(value, list):
        return [replaced(each, old, new, meter, keys) for each in value]
    if isinstance(value, dict):
        found = {}
        for key, each in value.items():
            name = replaced(key, old, new, meter) if keys else key
            found[name] = replaced(each, old, new, meter, keys)
        return found
    return value


def _repeat(args: Any, meter: Meter) -> list[object]:
    loops = _map(args["for_each"])
    lists = [list(v) if type(v) is dict else _list(v) for v in loops.values()]
    lengths = [len(each) for each in lists]
    rounds: Any
    if args.get("permutations", True):
        count, rounds = math.prod(lengths), itertools.product(*lists)
    else:
        count = min(lengths)
        rounds = zip(*lists, strict=None not in loops.values())
    meter.spend(count * meter.weigh(args["template"]))
    results = []
    for values in rounds:
        result = args["template"]
        for name, value in zip(loops, values, strict=True):
            if not isinstance(value, str):
                raise TypeError
            result = replaced(result, name, value, meter, keys=True)
        results.append(result)
    return results


def _merge(args: Any, _: Meter) -> dict[str, object]:
    return {k: v for each in _list(args) for k, v in _map(each).items()}


def _map_replace(args: Any, _: Meter) -> dict[str, object]:
    source, changes = map(_map, _list(args))
    if changes.keys() - {"keys", "values"}:
        raise TypeError
    keys, values = _map(changes.get("keys")), _map(changes.get("values"))
    result = {}
    for key, value in source.items():
        renamed = key if keys.get(key) is None else _expect(keys[key], str)
        if renamed != key and (renamed in source or renamed in result):
            raise Fault("a replaced key collides with another")
        plain = not isinstance(value, list | dict)
        result[renamed] = values.get(value, value) if plain else value
    return result


def _concat(args: Any, _: Meter) -> list[object]:
    return [item for each in _list(args) for item in _list(each)]


def _concat_unique(args: Any, meter: Meter) -> list[object]:
    kept: list[object] = []
    for item in _concat(_known(args), meter):
        meter.spend(len(kept) // _COMPARISONS_PER_STEP)
        if item not in kept:
            kept.append(item)
    return kept


def _filter(args: Any, meter: Meter) -> object:
    unwanted, items = _list(_known(args))
    if not items or not unwanted:
        return items
    meter.spend(len(_list(items)) * len(unwanted) // _COMPARISONS_PER_STEP)
    unwanted = _list(unwanted)
    return [item for item in items if item not in unwanted]


def _contains(args: Any, _: Meter) -> bool:
    item, items = _list(_known(args))
    return item in (items if isinstance(items, str) else _expect(items, list))


def _equals(args: Any, _: Meter) -> bool:
    left, right = _list(args)
    return bool(left == right or _known(left) == _known(right))


def _digest(args: Any, _: Meter) -> str:
    if not pending.is_settled(args):
        raise NotYet
    algorithm, text = _list(args)
    return hashlib.new(str(algorithm), text.encode("latin-1")).hexdigest()


def _make_url(args: Any, _: Meter) -> str:
    if not pending.is_settled(args):
        raise NotYet
    user, password = (
        parse.quote(args.get(key, ""), safe="")
        for key in ("username", "password")
    )
    login = f"{user}:{password}" if password else user
    host = parse.quote(args.get("host", "").strip("[]"), safe=":")
    location = f"[{host}]" if ":" in host else host
    if port := args.get("port"):
        location += f":{port}"
    parts = (
        args.get("scheme", ""),
        f"{login}@{location}" if login else location,
        parse.quote(args.get("path", "")),
        parse.urlencode(args.get("query", {}), safe="/"),
        parse.quote(args.get("fragment", "")),
    )
    url: str = parse.urlunsplit(parts)
    return url


def _select(args: Any, _: Meter) -> object:
    index, among = _list(args)
    _known(index)
    if among in ("", None):
        return ""
    if isinstance(among, str):
        among = json.loads(_known(among))
    if isinstance(among, dict):
        return among.get(_expect(index, str), "")
    items, at = _list(among), int(index)
    return items[at] if -len(items) <= at < len(items) else ""


def _member_list_to_map(args: Any, _: Meter) -> dict[str, str]:
    key, value, items = _list(args)
    members: dict[int, dict[str, str]] = {}
    for item in _list(items):
        name, text = item.split("=", 1)
        if found := _MEMBER.fullmatch(name):
            members.setdefault(int(found[1]), {})[found[2]] = text
    return {
        member[key]: member[value]
        for _, member in sorted(members.items())
        if key in member and value in member
    }


def _zones(args: Any, _: Meter) -> object:
    raise NotYet


_TEXT_AND_PARAMS = "a template of text, and params"
# By name: the function, and the arguments that it takes.
PURE: Mapping[str, tuple[Callable[[Any, Meter], object], str]] = {
    "contains": (_contains, "a value and a list"),
    "digest": (_digest, "an algorithm's name and text"),
    "equals": (_equals, "two values"),
    "filter": (_filter, "two lists"),
    "list_concat": (_concat, "a list of lists"),
    "list_concat_unique": (_concat_unique, "a list of lists"),
    "list_join": (_join, "a separator and lists of text"),
    "make_url": (_make_url, "the parts of a URL, by name"),
    "map_merge": (_merge, "a list of mappings"),
    "map_replace": (_map_replace, "a mapping, and its new keys and values"),
    "repeat": (_repeat, "a template, and lists of text under for_each"),
    "str_replace": (_replace, _TEXT_AND_PARAMS),
    "str_replace_strict": (_replace_strictly, _TEXT_AND_PARAMS),
    "str_replace_vstrict": (_replace_very_strictly, _TEXT_AND_PARAMS),
    "str_split": (_split, "a separator, text and perhaps an index in range"),
    "yaql": (queries.run, "an expression and its data"),
    "Fn::Base64": (lambda text, _: _expect(text, str), "text"),
    "Fn::Equals": (_equals, "two values"),
    "Fn::GetAZs": (_zones, "a region"),
    "Fn::Join": (_join, "a separator and a list of text"),
    "Fn::MemberListToMap": (_member_list_to_map, "two names and a list"),
    "Fn::Replace": (_cfn_replace, "a mapping and text"),
    "Fn::Select": (_select, "an index and a list, or a key and a mapping"),
    "Fn::Split": (_split, "a separator and text"),
}
