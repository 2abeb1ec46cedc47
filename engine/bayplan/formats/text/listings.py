"""Hosts, holds, deployments, stored plans, events and the engine's state."""

from collections import Counter
from collections.abc import Iterator, Sequence

from bayplan.formats import Doc
from bayplan.formats.text import cells, layout
from bayplan.formats.text.layout import escaped, table
from bayplan.formats.text.names import project_of
from bayplan.model.resources import DISK_GB, MEMORY_MB, PCPU, VCPU

_MAX_ROWS = 40


def hosts(docs: Sequence[Doc]) -> Iterator[str]:
    columns = layout.levels(host["topology"] for host in docs)
    offered = set[str]().union(*(host["capacity"] for host in docs))
    classes = [c for c in (VCPU, PCPU, MEMORY_MB, DISK_GB) if c in offered]
    all_cells = (cell for host in docs for cell in host.get("cells", ()))
    split = sorted({n for c in all_cells for n in c["capacity"]} - {MEMORY_MB})
    headings = "HOST", "STATE", *map(str.upper, columns), "SERVERS", *classes
    return table(
        [*headings, *(f"{name} BY CELL" for name in split)],
        (
            [
                host["name"],
                host["state"],
                *map(host["topology"].get, columns),
                host["servers"],
                *(_load(host, name) for name in classes),
                *(_by_cell(host, name) for name in split),
            ]
            for host in docs
        ),
    )


def _load(host: Doc, name: str) -> str | None:
    """Show a class as used/capacity, or used+held/capacity."""
    if name not in host["capacity"]:
        return None
    held = f"+{host['held'][name]}" if host["held"].get(name) else ""
    return f"{host['used'].get(name, 0)}{held}/{host['capacity'][name]}"


def _by_cell(host: Doc, name: str) -> str | None:
    loads = [_load(cell, name) for cell in host.get("cells", ())]
    return " ".join(n or layout.NONE for n in loads) if any(loads) else None


def host(doc: Doc) -> Iterator[str]:
    facts = [
        ("host", doc["name"]),
        ("state", doc["state"]),
        *doc["topology"].items(),
        ("aggregates", ", ".join(doc["aggregates"]) or None),
        ("traits", len(doc["traits"])),
        *[("cell usage", "inferred")] * doc.get("inferred", False),
    ]
    rows = [
        (c["server"], c["id"], project_of(c), _pairs(c["resources"]))
        for c in doc["consumers"]
    ]
    split = [
        (cell["cell"], *row)
        for cell in doc.get("cells", ())
        for row in _loads(cell)
    ]
    amounts = "CAPACITY", "USED", "HELD"
    headings = "SERVER", "CONSUMER", "PROJECT", "TAKES"
    return layout.sections(
        table((), facts),
        table(["CLASS", *amounts], _loads(doc)),
        layout.listing(len(split), ["CELL", "RESOURCE", *amounts], split),
        layout.listing(
            _MAX_ROWS, *cells.with_claims(headings, rows, doc["consumers"])
        ),
    )


def _loads(doc: Doc) -> list[tuple[str, int, int, int]]:
    return [
        (name, capacity, doc["used"][name], doc["held"][name])
        for name, capacity in doc["capacity"].items()
    ]


def _pairs(doc: Doc) -> str | None:
    return " ".join(f"{key}={value}" for key, value in doc.items()) or None


def _expiry(hold: Doc) -> str:
    return layout.moment(hold["expires_at"]) if hold["expires_at"] else "never"


def holds(docs: Sequence[Doc]) -> Iterator[str]:
    rows = (
        (h["id"], h["deployment"], project_of(h), len(h["slots"]), _expiry(h))
        for h in docs
    )
    return table(["ID", "DEPLOYMENT", "PROJECT", "SLOTS", "EXPIRES"], rows)


def hold(doc: Doc) -> Iterator[str]:
    facts = [
        ("hold", doc["id"]),
        ("state", doc["state"]),
        ("deployment", doc["deployment"]),
        ("project", project_of(doc)),
        ("plan", doc["plan_id"]),
        ("expires", _expiry(doc)),
    ]
    slots = Counter(
        (slot["group"], slot["flavor"], slot.get("host"))
        for slot in doc["slots"]
    )
    rows = [(*where, n) for where, n in slots.items()]
    return layout.sections(
        table((), facts),
        layout.listing(_MAX_ROWS, ["GROUP", "FLAVOR", "HOST", "SLOTS"], rows),
    )


def ended_hold(doc: Doc) -> Iterator[str]:
    yield escaped(f"{doc['deployment']}: hold {doc['id']} {doc['state']}")


def plans(docs: Sequence[Doc]) -> Iterator[str]:
    headings = "ID", "PURPOSE", "DEPLOYMENT", "PROJECT", "OUTCOME", "STATUS"
    return table(
        [*headings, "CREATED"],
        (
            (
                each["id"],
                each.get("purpose"),
                each["deployment"],
                project_of(each),
                each["outcome"],
                each.get("status"),
                layout.moment(each["created_at"]),
            )
            for each in docs
        ),
    )


def deployments(docs: Sequence[Doc]) -> Iterator[str]:
    return table(
        ["NAME", "PROJECT", "STATUS", "HEALTH", "SERVERS", "HOLD"],
        (
            (
                each["name"],
                project_of(each),
                each["status"],
                each["health"],
                len(each["servers"]),
                each["hold"] and each["hold"]["id"],
            )
            for each in docs
        ),
    )


def orphans(docs: Sequence[Doc]) -> Iterator[str]:
    keys = "id", "server", "size_gb", "type", "zone"
    rows = ([each[key] for key in keys] for each in docs)
    return table(["UUID", "SERVER", "GB", "TYPE", "ZONE"], rows)


def purged(docs: Sequence[Doc]) -> Iterator[str]:
    for each in docs:
        yield escaped(f"{each['server']}: volume {each['id']} purged")


def status(doc: Doc) -> Iterator[str]:
    return table((), _flattened(doc))


def _flattened(doc: Doc, prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in doc.items():
        name = prefix + key.replace("_", " ")
        if isinstance(value, dict):
            yield from _flattened(value, f"{name} ")
        elif isinstance(value, list):
            items, more = layout.first(_MAX_ROWS, value or [None])
            yield from ((name, item) for item in (*items, *more))
        elif isinstance(value, bool):
            yield name, "yes" if value else "no"
        else:
            yield name, round(value, 1) if isinstance(value, float) else value


def event(doc: Doc) -> str:
    data = doc["payload"]["bayplan_object.data"]
    words = [data.get("deployment"), data.get("outcome")]
    if volume := data.get("volume_id"):
        words += data["server"], volume
    elif hold := data.get("hold"):
        words.append(layout.counted(len(hold["slots"]), "slot"))
    elif step := data.get("step"):
        subject = step["server"] or step.get("host")
        words += step["action"], subject, step["error"]
    elif uuids := data.get("uuids"):
        count = layout.counted(len(uuids), "server")
        words.append(f"({count}, not before {data['not_before']})")
    elif run := data.get("run"):
        words.append(run["failure"] and f"({run['failure']['message']})")
    elif plan := data.get("plan"):
        refusal, servers = plan["refusal"], plan["servers"]
        words.append(refusal and f"({refusal['code']})")
        words.append(plan.get("unchecked") and "(unchecked)")
        words.append(servers and f"({layout.counted(len(servers), 'server')})")
    return escaped(
        f"{doc['timestamp'][11:19]}  #{data['sequence']}  "
        f"{doc['event_type']:<21}  {' '.join(filter(None, words))}"
    )
