"""A plan's changes as text. Servers with the same change are grouped."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bayplan.formats import Doc
from bayplan.formats.text import layout
from bayplan.formats.text.layout import ALARM, counted, escaped
from bayplan.formats.text.names import action_of, group_of, named

_MAX_BLOCKS = 24
_MAX_LINES = 12
_DIGEST = 12
_INDENT = " " * 6


class _Style(NamedTuple):
    sign: str
    verb: str
    # Whether what is on the server's own disk is lost.
    destructive: bool = False


# The most severe come first, so that no limit on the output hides them.
_WAYS = {
    "delete": _Style("-", "delete", True),
    "replace": _Style("-/+", "replace", True),
    "rebuild": _Style("-/+", "rebuild", True),
    "detach": _Style("-", "detach"),
    "resize": _Style("~", "resize"),
    "migrate": _Style("~", "migrate"),
    "restart": _Style("~", "restart"),
    "in-place": _Style("~", "change in place"),
    "create": _Style("+", "create"),
    "nothing": _Style("=", "record"),
}


def _style(way: str) -> _Style:
    """Return how to show a change, even one from a newer engine."""
    return _WAYS.get(way) or _Style("~", way)


def _severity(way: str) -> int:
    return list(_WAYS).index(way) if way in _WAYS else -1


def blocks(doc: Doc) -> Iterator[str]:
    """Describe each change, unless the plan only creates plain servers."""
    if all(
        change["way"] == "create" and not change["differences"]
        for change in doc["changes"]
    ):
        return iter(())
    steps = defaultdict(list)
    for step in doc["steps"]:
        steps[step["server"]].append(step)
    alike = defaultdict(list)
    for change in sorted(doc["changes"], key=lambda c: _severity(c["way"])):
        stem = group_of(change["id"])
        names = tuple(each["name"] for each in change["differences"])
        course = tuple(map(_stage, steps[change["id"]]))
        alike[stem, change["way"], names, course].append(change)
    shown, more = layout.first(_MAX_BLOCKS, list(alike.values()))
    return layout.sections(
        *(_block(c, steps[c[0]["id"]]) for c in shown), more
    )


def losses(doc: Doc) -> list[str]:
    """Name each server that is deleted or loses its disk, however many."""
    rows = [
        (c["way"], c["id"], c.get("name"), c["uuid"], c.get("host"))
        for c in sorted(doc["changes"], key=lambda c: _severity(c["way"]))
        if c["uuid"] and (_style(c["way"]).destructive or c["way"] == "detach")
    ]
    rows += [
        ("purge", c["id"], "(root volume)", c["root_volume"], None)
        for c in doc["changes"]
        if c.get("root_volume")
    ]
    headings = "LOSS", "SERVER", "NAME", "UUID", "HOST"
    return layout.listing(len(rows), headings, rows)


def _stage(step: Doc) -> str:
    action = "detach" if step["keeps"] else action_of(step)
    if step["final"]:
        return f"{action} at the end"
    return action if step["reversible"] else action.upper()


def _block(changes: Sequence[Doc], steps: Sequence[Doc]) -> Iterator[str]:
    style = _style(changes[0]["way"])
    verb = style.verb.upper() if style.destructive else style.verb
    yield escaped(f"{style.sign:>3} {verb} {named(c['id'] for c in changes)}")
    lines = Counter(
        line
        for change in changes
        for difference in change["differences"]
        for line in difference_lines(**difference)
    )
    shown, more = layout.first(_MAX_LINES, list(lines.items()))
    for line, count in shown:
        some = f" ({count:,} of them)" if count < len(changes) else ""
        yield _INDENT + escaped(line + some)
    yield from (_INDENT + line for line in more)
    if len(steps) > 1 or changes[0]["way"] == "migrate":
        stages = ", ".join(map(_stage, steps))
        yield from layout.paragraph(stages, f"{_INDENT}steps: ")
    for step in filter(_blocks_rollback, steps):
        yield escaped(
            f"{ALARM:<{len(_INDENT)}}a rollback cannot undo the "
            f"{step['action']}"
        )


def _blocks_rollback(step: Doc) -> bool:
    """Say whether a step is irreversible while the plan can still fail."""
    return not step["reversible"] and not step["final"]


def difference_lines(
    name: str, before: object, after: object, **later: object
) -> Iterator[str]:
    if name == "metadata" and isinstance(after, dict):
        was = before if isinstance(before, dict) else {}
        for key in sorted(was.keys() | after.keys()):
            if was.get(key) != after.get(key):
                yield _arrow(f"{name}.{key}", was.get(key), after.get(key))
    elif (
        name == "balancer"
        and isinstance(before, dict)
        and isinstance(after, dict)
    ):
        for key in (key for key in after if before.get(key) != after[key]):
            yield _arrow(key, before.get(key), after[key])
    elif name == "user_data":
        old, new = (d and f"sha256:{d!s:.{_DIGEST}}" for d in (before, after))
        yield _arrow(name, old, new)
    elif name == "rules" and isinstance(after, list):
        yield f"to keep {', '.join(after)}"
    elif name == "nova":
        yield str(after)
    elif name == "request":
        yield f"{value(after)} was asked for"
    else:
        yield _arrow(name, before, after)


def _arrow(name: str, before: object, after: object) -> str:
    return f"{name}: {value(before)} -> {value(after)}"


def value(given: object) -> str:
    match given:
        case None | []:
            return "(none)"
        case list():
            return f"[{', '.join(map(value, given))}]"
        case dict():
            pairs = (f"{key}: {value(each)}" for key, each in given.items())
            return f"{{{', '.join(pairs)}}}"
        case bool():
            return str(given).lower()
    return str(given) or '""'


def totals(doc: Doc) -> Iterator[str]:
    changes, servers = doc["changes"], doc["servers"]
    ways = Counter(change["way"] for change in changes)
    if lost := sum(n for way, n in ways.items() if _style(way).destructive):
        yield (
            f"{ALARM} What is on the root disks of {counted(lost, 'server')} "
            "will be lost."
        )
    if risks := sum(map(_blocks_rollback, doc["steps"])):
        yield (
            f"{ALARM} {counted(risks, 'step')} cannot be undone if the plan "
            "fails."
        )
    parts = [
        f"{ways[way]:,} to {_style(way).verb}"
        for way in sorted(ways, key=_severity, reverse=True)
    ]
    changed = {change["id"] for change in changes}
    if kept := sum(server["id"] not in changed for server in servers):
        parts.append(f"{kept:,} to keep")
    if hosts := {server["host"] for server in servers if server.get("host")}:
        parts.append(f"on {counted(len(hosts), 'host')}")
    if parts:
        yield escaped(f"{', '.join(parts)}.")
