"""A plan of moves, or an audit, on one screen however large it is."""

import functools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from bayplan.formats import Doc
from bayplan.formats.text import awkward, cells, layout, names, plans

_MAX_ROWS = 24
_MAX_NOTES = 10
_MAX_HOSTS = 4
_ANSWERS = ("yes", "no", "undecided")

_notes = functools.partial(layout.notes, _MAX_NOTES)


def plan(doc: Doc) -> Iterator[str]:
    if doc["deployment"]:
        prefix = f"{doc['deployment']}/"
        own = [s for s in doc["servers"] if s["id"].startswith(prefix)]
        return layout.sections(plans.plan({**doc, "servers": own}), _room(doc))
    return layout.sections(
        [f"{doc['purpose']}: {plans.outcome(doc)}"],
        _given_back(doc),
        _waves(doc) if "waves" in doc else _steps(doc),
        _notes("Skipped: ", _messages(doc.get("skipped", ()))),
        _notes("Stays: ", _left(doc["stranded"])),
        _notes("Still needed: ", _left(doc.get("dependents", ()))),
        awkward.listing(doc),
        _notes(f"{layout.ALARM} Bent: ", _messages(doc.get("bent", ()))),
        _notes("Still broken: ", _messages(doc["unmended"])),
        _notes(f"{layout.ALARM} Downtime: ", _messages(doc["downtime"])),
        _notes("Undecided: ", _messages(filter(None, [doc["undecided"]]))),
        _notes("Short: ", _messages(doc["shortfalls"])),
        _notes("Unchecked: ", plans.unchecked(doc)),
        _notes("Warning: ", doc["warnings"]),
        campaign_totals(doc) if "waves" in doc else _totals(doc),
        _room_made(doc),
    )


def _room_made(doc: Doc) -> Iterator[str]:
    if room := doc.get("room"):
        servers = layout.counted(
            room["before"], f"more `{room['flavor']}` server"
        )
        later = f", and for {room['after']:,} afterwards" * bool(doc["moves"])
        yield from layout.paragraph(f"There is room for {servers} now{later}.")


def _given_back(doc: Doc) -> Iterator[str]:
    hosts = [s["host"] for s in doc["steps"] if s["action"] == "enable"]
    if hosts and doc["purpose"] == "undrain":
        shown, more = layout.first(_MAX_ROWS, hosts)
        then = " Then the bent rules are mended." * bool(doc["bent"])
        yield from layout.paragraph(
            f"Enabled once seen up: {', '.join([*shown, *more])}.{then}"
        )


def _room(doc: Doc) -> Iterator[str]:
    if doc["moves"]:
        yield from layout.sections(
            ["First, to make room:"], _steps(doc), _totals(doc)
        )


def _steps(doc: Doc) -> list[str]:
    moves = [step for step in doc["steps"] if "shelved" in step]
    # A snapshot that was written by hand may have no projects or UUIDs.
    owners = len({step["project"] for step in moves} - {None}) > 1
    named = owners or any(step["uuid"] != step["server"] for step in moves)
    rows = [
        [
            step["id"],
            names.action_of(step),
            names.moved(step),
            *[names.project_of(step), step["uuid"]] * named,
            step["source"],
            None if step["action"] in ("stop", "start") else step["host"],
            ",".join(map(str, step["after"])) or None,
            step["reason"],
        ]
        for step in moves
    ]
    headings = ["STEP", "ACTION", "SERVER", *["PROJECT", "UUID"] * named]
    headings += "FROM", "TO", "AFTER", "REASON"
    ends = {(s["id"], s.get("host")): s for s in doc["servers"]}
    arrivals = [ends.get((s["server"], s["host"]), {}) for s in moves]
    return layout.listing(
        _MAX_ROWS, *cells.with_claims(headings, rows, arrivals)
    )


def _waves(doc: Doc) -> list[str]:
    rows = []
    for number, wave in enumerate(doc["waves"], 1):
        hosts = wave["hosts"]
        shown = ", ".join(hosts[:_MAX_HOSTS]) or "(to mend rules)"
        if len(hosts) > _MAX_HOSTS:
            shown += f" and {len(hosts) - _MAX_HOSTS:,} more"
        rows.append([number, len(hosts), wave["moves"], shown])
    return layout.listing(_MAX_ROWS, ["WAVE", "HOSTS", "MOVES", "NAMES"], rows)


def campaign_totals(doc: Doc) -> Iterator[str]:
    if not (sizes := [len(w["hosts"]) for w in doc["waves"] if w["hosts"]]):
        return
    least = doc["least_waves"]
    bound = f"no plan has fewer than {least:,}"
    total = (
        f"{layout.counted(sum(sizes), 'host')} in "
        f"{layout.counted(len(sizes), 'wave')} "
        f"({'the fewest possible' if len(sizes) == least else bound}), with "
        f"{layout.counted(doc['moves'], 'move')}"
    )
    if skipped := len(doc["skipped"]):
        total += f" and {layout.counted(skipped, 'host')} skipped"
    yield from layout.paragraph(f"{total}.")


def _totals(doc: Doc) -> Iterator[str]:
    actions = Counter(step["action"] for step in doc["steps"])
    if actions["evacuate"]:
        yield (
            f"{layout.ALARM} An evacuation rebuilds a server: what is on its "
            "host's own disks is lost."
        )
    if not doc["moves"]:
        return
    parts = [layout.counted(doc["moves"], "move")]
    if doc["purpose"] != "rebalance":
        if doc["fewest"]:
            parts.append("the fewest possible")
        else:
            parts.append("not shown to be fewest")
    elif doc["vacated"]:
        hosts, more = layout.first(_MAX_ROWS, doc["vacated"])
        parts.append(f"to free {', '.join([*hosts, *more])}")
    if stranded := len(doc["stranded"]):
        parts.append(f"with {layout.counted(stranded, 'server')} left behind")
    yield from layout.paragraph(f"{', '.join(parts)}.")


def audit(doc: Doc) -> Iterator[str]:
    orphans = [
        f"{each['consumer']} on {each['host']} has "
        + ", ".join(f"{n} {name}" for name, n in each["resources"].items())
        for each in doc["orphans"]
    ]
    unlabelled = [
        f"{each['host']} has no {' or '.join(each['levels'])}"
        for each in doc["unlabelled"]
    ]

    def reasons(answer: str) -> list[str]:
        return [
            f"{each['level']} {each['domain']}: {why_not_survived(each)}"
            for each in sorted(doc["headroom"], key=_is_host)
            if each["answer"] == answer
            and (each["message"] or each.get("rehomed"))
        ]

    return layout.sections(
        _findings("Broken rules", _messages(doc["violations"])),
        _findings("Orphaned allocations", orphans),
        _findings("Hosts without labels", unlabelled),
        _headroom(doc["headroom"]),
        _notes("No: ", reasons("no")),
        _notes("Undecided: ", reasons("undecided")),
        _notes("Warning: ", doc.get("warnings", [])),
    )


def _is_host(headroom: Doc) -> bool:
    return bool(headroom["level"] == "host")


def why_not_survived(headroom: Doc) -> str:
    """Say how many of a failed domain's servers would find a host."""
    # Older engines give no counts.
    if not (stranded := headroom.get("stranded")):
        return str(headroom["message"] or headroom["answer"])
    found, most = headroom["rehomed"], headroom["at_most"]
    some = f"{found:,}" if found == most else f"{found:,} to {most:,}"
    servers = layout.counted(headroom["servers"], "server")
    codes = ", ".join(f"{n:,} {code}" for code, n in stranded.items())
    counts = f"{some} of {servers} could be rehomed (left: {codes})."
    return " ".join(filter(None, [headroom["message"], counts]))


def _findings(title: str, findings: Sequence[str]) -> Iterator[str]:
    yield f"{title}: {f'{len(findings):,}' if findings else 'none'}"
    yield from _notes("  ", findings)


def _headroom(domains: Sequence[Doc]) -> Iterator[str]:
    counts = Counter((each["level"], each["answer"]) for each in domains)
    if levels := dict.fromkeys(level for level, _ in counts):
        yield "Could its servers be evacuated, if it failed?"
        yield from layout.table(
            ["LEVEL", *map(str.upper, _ANSWERS)],
            ([n, *(counts[n, answer] for answer in _ANSWERS)] for n in levels),
        )


def _messages(entries: Iterable[Doc]) -> list[str]:
    return [entry["message"] for entry in entries]


def _left(entries: Iterable[Doc]) -> list[str]:
    return list(map(names.left_behind, entries))


def any_plan(doc: Doc) -> Iterator[str]:
    """Render a deployment's plan or a plan of moves."""
    return plan(doc) if "purpose" in doc else plans.plan(doc)
