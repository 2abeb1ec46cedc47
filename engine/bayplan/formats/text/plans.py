"""A plan, or a manifest's servers, on one screen however large it is."""

import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from bayplan.formats import Doc
from bayplan.formats.text import (
    cells,
    changes,
    drift,
    layout,
    member_resources,
)
from bayplan.formats.text.names import group_of, named

_MAX_ROWS = 24
_MAX_NOTES = 5

_notes = functools.partial(layout.notes, _MAX_NOTES)


def plan(doc: Doc) -> Iterator[str]:
    undecided = doc.get("undecided")
    drifted = ", with drift" if doc.get("drift") else ""
    return layout.sections(
        [layout.escaped(f"{doc['deployment']}: {outcome(doc)}{drifted}")],
        _servers(doc),
        cells.order(doc),
        drift.tables(doc),
        changes.blocks(doc),
        changes.losses(doc),
        member_resources.addresses(doc),
        member_resources.volumes(doc),
        member_resources.attachments(doc),
        _notes("Scaling: ", [r["message"] for r in doc.get("reach", ())]),
        _refusal(doc["refusal"]) if doc["refusal"] else (),
        layout.paragraph(undecided["message"]) if undecided else (),
        _notes("Short: ", [each["message"] for each in doc["shortfalls"]]),
        _notes("Unchecked: ", unchecked(doc)),
        _notes("Warning: ", doc["warnings"]),
        _record(doc),
        changes.totals(doc),
    )


def outcome(doc: Doc) -> str:
    """Return the outcome, with the fact that it is unchecked if it is."""
    doubtful = doc.get("unchecked") and doc["steps"]
    return f"{doc['outcome']}{', but unchecked' if doubtful else ''}"


def unchecked(doc: Doc) -> list[str]:
    """Return a sentence that names the unchecked servers, if there are any."""
    if not (doc.get("unchecked") and doc["steps"]):
        return []
    groups = _by_group([{"id": name} for name in doc["unchecked"]])
    shown, more = layout.first(_MAX_NOTES, groups)
    names = [named(each["id"] for each in ones) for _, ones in shown]
    return [
        f"Nova may turn down {', '.join([*names, *more])}: their fit was not "
        "checked, since not all is known of the NUMA cells and PCI devices "
        "that they need, or that the hosts have."
    ]


def _by_group(servers: Sequence[Doc]) -> list[tuple[str, list[Doc]]]:
    groups = defaultdict(list)
    for server in servers:
        groups[group_of(server["id"])].append(server)
    return list(groups.items())


def _place(server: Doc) -> Doc:
    """Return a server's domain at each level; nothing, for a tenant."""
    if "host" not in server:
        return {}
    return {**server.get("topology", {}), "host": server["host"]}


def _servers(doc: Doc) -> Iterator[str]:
    if not (servers := doc["servers"]):
        return
    found = layout.levels(map(_place, servers))
    columns = sorted(found, key=lambda level: level == "host")
    if len(servers) > _MAX_ROWS:
        yield from _groups(servers, columns)
        return
    # An obsolete server may share its id with one that stays.
    actions = {
        change["id"]: change["way"]
        for change in doc["changes"]
        if change["status"] != "obsolete"
    }
    headings = ["ACTION", "SERVER", "FLAVOR", *map(str.upper, columns)]
    rows = [
        [
            actions.get(server["id"], "keep"),
            server["id"],
            server["flavor"],
            *map(_place(server).get, columns),
        ]
        for server in servers
    ]
    yield from layout.table(*cells.with_claims(headings, rows, servers))


def _groups(servers: Sequence[Doc], columns: Sequence[str]) -> Iterator[str]:
    groups, more = layout.first(_MAX_ROWS, _by_group(servers))
    yield from layout.table(
        ["GROUP", "SERVERS", "FLAVOR", *(f"{c.upper()}S" for c in columns)],
        (
            [
                name,
                len(members),
                members[0]["flavor"],
                *(_spread(members, level) for level in columns),
            ]
            for name, members in groups
        ),
    )
    yield from more


def _spread(servers: Sequence[Doc], level: str) -> str | None:
    domains = Counter(_place(server).get(level) for server in servers)
    del domains[None]
    if not domains:
        return None
    least, most = min(domains.values()), max(domains.values())
    each = str(most) if least == most else f"{least}-{most}"
    return f"{len(domains)} ({each} each)"


def _refusal(refusal: Doc) -> Iterator[str]:
    funnels, more = layout.first(_MAX_NOTES, refusal["funnels"])
    conflict, rest = layout.first(_MAX_ROWS, refusal["conflict"])
    causes = ", ".join([*conflict, *rest])
    if causes and not refusal["minimal"]:
        causes += " (not shown to be minimal)"
    fixes = [
        layout.paragraph(fix["message"], "Fix: ") for fix in refusal["fixes"]
    ]
    return layout.sections(
        layout.paragraph(refusal["message"]),
        *map(_funnel, funnels),
        more,
        itertools.chain(layout.paragraph(causes, "Conflict: "), *fixes),
    )


def capacity(doc: Doc) -> Iterator[str]:
    advice, fix = doc.get("advice"), doc.get("fix")
    return layout.sections(
        layout.paragraph(doc["message"]),
        *map(_funnel, doc["funnels"]),
        itertools.chain(
            layout.paragraph(advice) if advice else (),
            layout.paragraph(fix["message"], "Fix: ") if fix else (),
        ),
        _notes("Warning: ", doc["warnings"]),
    )


def _funnel(funnel: Doc) -> Iterator[str]:
    yield layout.escaped(f"Hosts for {funnel['group']}:")
    rows = [
        (f"{funnel['hosts']:,}", "in the cloud"),
        *((f"-{r['hosts']:,}", r["condition"]) for r in funnel["removed"]),
        (f"{funnel['left']:,}", "left"),
    ]
    for number, meaning in rows:
        yield layout.escaped(f"{number:>8}  {meaning}")


def _record(doc: Doc) -> Iterator[str]:
    if "id" in doc:
        yield layout.escaped(f"Plan {doc['id']}")
    if hold := doc.get("hold"):
        until = (
            hold["expires_at"]
            and f", until {layout.moment(hold['expires_at'])}"
        )
        yield layout.escaped(f"Hold {hold['id']}{until or ''}")


def expansion(name: str, doc: Doc) -> Iterator[str]:
    """Show what `validate` found in a manifest."""
    by_group = _by_group(doc["servers"])
    groups = [(name, len(ones), ones[0]["flavor"]) for name, ones in by_group]
    rules, more = layout.first(_MAX_ROWS, doc["rules"])
    servers = layout.counted(len(doc["servers"]), "server")
    total = layout.counted(len(doc["rules"]), "rule")
    return layout.sections(
        [layout.escaped(f"{name}: valid, with {servers} and {total}")],
        layout.listing(_MAX_ROWS, ["GROUP", "SERVERS", "FLAVOR"], groups),
        [*layout.table(["RULE", "LEVEL", "GROUPS"], map(_rule, rules)), *more]
        if rules
        else (),
    )


def _rule(rule: Doc) -> list[object]:
    groups = list(dict.fromkeys(map(group_of, rule["servers"])))
    if len(groups) > _MAX_NOTES:
        groups[_MAX_NOTES:] = [f"and {len(groups) - _MAX_NOTES:,} more"]
    kind = f"soft {rule['type']}" if rule["soft"] else rule["type"]
    return [kind, rule["level"], ", ".join(groups) or None]
