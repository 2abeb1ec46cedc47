"""A run's progress and its end, and a deployment as it stands."""

import math
import shlex
from collections.abc import Iterator

from bayplan.formats import Doc
from bayplan.formats.text import drift, layout
from bayplan.formats.text.layout import escaped, moment, notes
from bayplan.formats.text.names import action_of, project_of

_MAX_ROWS = 40
_ARRIVALS = ("create", "migrate", "resize", "evacuate")
_ON_HOSTS = ("disable", "maintain", "enable")


def step(doc: Doc, progress: Doc) -> str | None:
    """Describe a change to a step, or return None if it needs no line."""
    if doc["action"] == "wait" or doc["status"] in ("pending", "dropped"):
        return None
    status, what = doc["status"], _named(doc)
    why = f": {_with_detail(doc['error'], doc)}" if doc["error"] else ""
    if doc.get("awaits"):
        status, why = "waiting", f": for {doc['awaits']}"
    at = (doc["ended_at"] or doc["started_at"])[11:19]
    total = progress["total"] - progress["dropped"]
    count = f"[{progress['done']}/{total}]"
    return escaped(f"{at}  {count:<9} {status:<7}  {what}{why}")


def _named(doc: Doc) -> str:
    action = action_of(doc)
    subject = doc.get("host") if action in _ON_HOSTS else doc["server"]
    what = f"{action} {subject or 'another server'}"
    if doc.get("host") and doc["action"] in _ARRIVALS:
        what += f" on {doc['host']}"
    if doc["undoes"]:
        what += " (rollback)"
    if doc["action"] in ("drain", "maintain"):
        what += f" (step {doc['id']})"
    return what


def _waiting(doc: Doc) -> Iterator[str]:
    lines = [
        f"{_named(each)}: for {each['awaits']}"
        for each in doc.get("waiting_steps", ())
    ]
    if doc.get("queued_behind"):
        lines.append(f"for plan {doc['queued_behind']} to end")
    return notes(_MAX_ROWS, "Waiting: ", lines)


def run(doc: Doc) -> Iterator[str]:
    progress = doc["progress"]
    status = doc["status"].replace("-", " ")
    if doc["stopping"]:
        status += f", and stopping to be {doc['stopping'].replace('-', ' ')}"
    total = progress["total"] - progress["dropped"]
    done = f"{progress['done']:,} of {total:,} steps done"
    steps = layout.counted(progress["done"], "step")
    if doc["status"] == "completed" and progress["failed"]:
        done = f"{steps} done, {progress['failed']:,} failed and planned again"
    if doc["status"] == "cancelled":
        done = f"{steps} done, {progress['dropped']:,} dropped"
    if until := doc["waits_until"]:
        done = f"deadline {moment(until)}"
    name = doc["deployment"] or doc["purpose"]
    yield escaped(f"{name}: {status} ({done}; plan {doc['id']})")
    if line := campaign(doc):
        yield line
    yield from _waiting(doc)
    if doc["failure"]:
        yield from _failure(doc["failure"], "Failed: ")
    yield from _not_undone(doc)
    yield from notes(_MAX_ROWS, f"{layout.ALARM} Left: ", doc["remaining"])
    if doc["status"] == "paused":
        undo = "" if doc["purpose"] else ", 'rollback'"
        yield f"Go on with 'bayplan resume'{undo} or 'cancel'."
        failure = doc["failure"]
        if doc.get("campaign") and failure and failure["action"] in _ON_HOSTS:
            host = shlex.quote(failure["server"])
            yield escaped(
                "To go on without that host: "
                f"bayplan resume {doc['id']} --without {host}"
            )


def campaign(run: Doc) -> str | None:
    """Say how far a campaign has come, if the run is one."""
    if not (doc := run.get("campaign")):
        return None
    line = (
        f"{doc['waves_done']:,} of {layout.counted(doc['waves'], 'wave')} and "
        f"{doc['hosts_done']:,} of {layout.counted(doc['hosts'], 'host')} done"
    )
    if left_out := doc.get("hosts_left_out"):
        line += f", {layout.counted(left_out, 'host')} left out"
    if seconds := doc["seconds_left"]:
        line += f", about {math.ceil(seconds / 60):,} min of work left"
    if names := doc["wave_hosts"]:
        more = f" and {len(names) - 5:,} more" * (len(names) > 5)
        line += f"; now {', '.join(names[:5])}{more}"
    if until := doc["next_wave_at"]:
        line += f"; waiting for {doc['awaits']}, until {moment(until)}"
    return escaped(f"{line}.")


def _failure(failure: Doc, lead: str) -> list[str]:
    where = failure["server"] and f"{failure['action']} {failure['server']}: "
    return layout.paragraph(
        (where or "") + _with_detail(failure["message"], failure), lead
    )


def _with_detail(message: str, doc: Doc) -> str:
    return f"{message} ({doc['detail']})" if doc.get("detail") else message


def _not_undone(doc: Doc) -> Iterator[str]:
    return notes(_MAX_ROWS, f"{layout.ALARM} Not undone: ", doc["not_undone"])


def deployment(doc: Doc) -> Iterator[str]:
    last, failure = doc["run"], doc["last_failure"]
    facts = [
        ("deployment", doc["name"]),
        ("project", project_of(doc)),
        ("status", doc["status"]),
        ("health", doc["health"]),
    ]
    if last:
        facts += ("plan", last["id"]), ("since", moment(last["updated_at"]))
    if last and not last["ended"]:
        progress = last["progress"]
        total = progress["total"] - progress["dropped"]
        facts.append(("steps", f"{progress['done']:,} of {total:,} done"))
    rows = [
        (s["id"], s["state"], s["flavor"], s.get("host"), s["uuid"])
        for s in doc["servers"]
    ]
    rows += ((s["id"], "detached", None, None, None) for s in doc["detached"])
    headings = ["SERVER", "STATE", "FLAVOR", "HOST", "UUID"]
    return layout.sections(
        layout.table((), facts),
        _waiting(last or {}),
        layout.listing(_MAX_ROWS, headings, rows),
        drift.tables(doc),
        *_outputs(doc.get("outputs") or {}),
        [
            escaped(
                f"Last failure, at {moment(failure['at'])}, in plan "
                f"{failure['plan_id']}:"
            ),
            *_failure(failure, "  "),
            *_not_undone(failure),
        ]
        if failure
        else (),
    )


def _outputs(doc: Doc) -> Iterator[list[str]]:
    servers = [
        (name, _listed(each["addresses"]), each["dns_name"], each["volume"])
        for name, each in doc.get("servers", {}).items()
    ]
    balancers = [
        (name, _listed(each["addresses"]), _listed(each["left_out"]))
        for name, each in doc.get("balancers", {}).items()
    ]
    for headings, found in (
        (["SERVER", "ADDRESSES", "DNS NAME", "VOLUME"], servers),
        (["BALANCER", "ADDRESSES", "LEFT OUT"], balancers),
    ):
        yield layout.listing(_MAX_ROWS, headings, found)


def _listed(words: list[str]) -> str | None:
    return ", ".join(words) or None
