"""Runs and their steps as JSON: for callers, and in full for the store."""

import dataclasses
import datetime
from collections.abc import Iterable, Mapping

from bayplan.formats import (
    Doc,
    campaign_progress,
    manifest,
    member_records,
    move_request,
    only,
    project_resources,
)
from bayplan.formats import step as step_format
from bayplan.formats.hold import write_time
from bayplan.model.consent import agreed
from bayplan.model.deployment import Deployment, OnFailure
from bayplan.model.move_request import NO_PROJECT
from bayplan.model.plan_options import PlanOptions
from bayplan.model.privilege import Privilege
from bayplan.model.run import (
    BY_LABELS,
    DEADLINE,
    Failure,
    JournalEntry,
    Run,
    RunStatus,
    StepStatus,
    Stopping,
    Waiting,
)
from bayplan.model.step import Action

# What a tenant sees is listed, so that a new key is hidden until it is here.
_PUBLIC = (
    "id",
    "deployment",
    "project",
    "purpose",
    "request_id",
    "status",
    "ended",
    "stopping",
    "on_failure",
    "created_at",
    "updated_at",
    "progress",
    "replans",
    "not_undone",
    "remaining",
    "queued_behind",
    "waits_until",
    "placed_as",
    "revision",
    "more",
)
_PUBLIC_STEP = (
    *step_format.PUBLIC,
    "project",
    "shelved",
    "status",
    "undoes",
    "awaits",
    "started_at",
    "ended_at",
    "error",
    "revision",
)
_PUBLIC_FAILURE = (
    "message",
    "at",
    "step",
    "action",
    "server",
    "plan_id",
    "not_undone",
)


def summary(
    run: Run,
    progress: Mapping[str, int] | None = None,
    unfinished: Iterable[JournalEntry] = (),
    first: Run | None = None,
) -> Doc:
    """Summarize a run. `first` is its deployment's oldest unfinished run."""
    behind = run.status is RunStatus.QUEUED and first and first.id != run.id
    return {
        "id": run.id,
        "deployment": None if run.move_request else run.deployment.name,
        "project": run.deployment.project or None,
        "purpose": run.move_request and run.move_request.purpose.value,
        "request_id": run.request_id,
        "status": run.status.value,
        "ended": run.ended,
        "stopping": run.stopping and run.stopping.value,
        "on_failure": run.on_failure.value,
        "created_at": write_time(run.created_at),
        "updated_at": write_time(run.updated_at),
        "progress": dict(progress or run.progress),
        "replans": run.replans,
        "failure": run.failure and _write_failure(run.failure),
        "not_undone": list(run.not_undone),
        "remaining": list(run.remaining),
        "waiting_steps": [write_entry(e) for e in unfinished if e.awaits],
        "queued_behind": first.id if first and behind else None,
        "waits_until": run.waiting and write_time(run.waiting.until),
        "placed_as": run.placed_as,
    } | _campaign(run)


def _campaign(run: Run) -> Doc:
    if not (run.campaign and run.move_request):
        return {}
    hosts = len(run.move_request.hosts or ())
    return {"campaign": campaign_progress.write(run.campaign, hosts)}


def at_rest(doc: Doc) -> bool:
    """Say whether nothing more will happen to a run by itself."""
    return bool(doc["ended"] or doc["status"] == RunStatus.PAUSED)


def wholly_undone(doc: Doc) -> bool:
    """Say whether a run has left everything as it found it."""
    return doc["status"] == RunStatus.ROLLED_BACK and not doc["not_undone"]


def _write_failure(failure: Failure) -> Doc:
    return dataclasses.asdict(failure) | {"at": write_time(failure.at)}


def write_entry(entry: JournalEntry) -> Doc:
    notice = only([DEADLINE], dict(entry.notes))
    return step_format.summary(entry.step) | {
        **notice,
        "uuid": entry.server or entry.step.key,
        "status": entry.status.value,
        "undoes": entry.undoes,
        "awaits": entry.awaits,
        "started_at": entry.started_at and write_time(entry.started_at),
        "ended_at": entry.ended_at and write_time(entry.ended_at),
        "error": entry.error,
        "detail": entry.detail,
        "revision": entry.revision,
    }


def step_for_tenant(doc: Doc) -> Doc:
    if "at" in doc:
        return failure_for_tenant(doc)
    shown = only(_PUBLIC_STEP, step_format.for_tenant(doc))
    if "shelved" in doc and doc.get("awaits"):
        # The server that makes room may be another project's.
        shown["awaits"] = "its move to end"
    return shown


def failure_for_tenant(doc: Doc) -> Doc:
    return only(_PUBLIC_FAILURE, doc)


def for_tenant(doc: Doc) -> Doc:
    """Return a written run without its hosts or other projects' servers."""
    shown = only(_PUBLIC, doc)
    shown["failure"] = doc["failure"] and failure_for_tenant(doc["failure"])
    for key in ("steps", "waiting_steps"):
        if key in doc:
            shown[key] = list(map(step_for_tenant, doc[key]))
    if doc.get("purpose"):
        # Any text about moves may name hosts, and any project's servers.
        hidden = {"message": "Some servers were not moved.", "server": None}
        shown["failure"] = doc["failure"] and shown["failure"] | hidden
        shown["remaining"] = [hidden["message"]] * bool(doc["remaining"])
    return shown


def dump(run: Run) -> Doc:
    options = run.options
    consent, room = options.consent, options.make_room
    return summary(run) | {
        "sequence": run.sequence,
        "user": run.user,
        "manifest": manifest.write(run.deployment),
        "user_data": dict(run.deployment.user_data),
        "previous": run.previous and manifest.write(run.previous),
        "intent": {
            "force": options.force,
            "restart": sorted(options.restart),
            "recreate": sorted(options.recreate),
            "skip_drain": options.skip_drain,
            "avoid": sorted(options.avoid),
            "remove_storage": options.remove_storage,
            "missing_only": options.missing_only,
            "scope": options.scope,
            "drop_first": sorted(options.drop_first),
            "released": [*map(project_resources.write_port, options.released)],
            "withheld": sorted(options.withheld),
            "consent": None if consent is None else sorted(consent),
            "make_room": room and move_request.dump_options(room),
        },
        "errand": run.move_request and move_request.dump(run.move_request),
        "ttl": run.waiting and run.waiting.ttl,
        "first_step": run.first_step,
        "forced": run.forced,
        "campaign": run.campaign and campaign_progress.dump(run.campaign),
    }


def load(doc: Doc) -> Run:
    def deployment(key: str) -> Deployment:
        found = manifest.read(doc[key], doc["project"] or NO_PROJECT)
        return dataclasses.replace(found, user_data=doc["user_data"])

    options, failure = doc["intent"], doc["failure"]
    campaign = doc.get("campaign")
    room, until = options.get("make_room"), doc.get("waits_until")
    moves, released = doc.get("errand"), options.get("released", [])
    return Run(
        id=doc["id"],
        sequence=doc["sequence"],
        request_id=doc["request_id"],
        user=doc["user"],
        deployment=deployment("manifest"),
        previous=doc["previous"] and deployment("previous"),
        options=PlanOptions(
            options["force"],
            frozenset(options["restart"]),
            frozenset(options["recreate"]),
            options["skip_drain"],
            frozenset(options["avoid"]),
            remove_storage=options.get("remove_storage", False),
            missing_only=options.get("missing_only", False),
            scope=options.get("scope"),
            drop_first=frozenset(options.get("drop_first", ())),
            released=project_resources.parse_ports(released),
            withheld=frozenset(map(Privilege, options.get("withheld", ()))),
            consent=agreed(options.get("consent")),
            make_room=move_request.load_options(room) if room else None,
        ),
        on_failure=OnFailure(doc["on_failure"]),
        status=RunStatus(doc["status"]),
        created_at=_time(doc["created_at"]),
        updated_at=_time(doc["updated_at"]),
        stopping=doc["stopping"] and Stopping(doc["stopping"]),
        forced=doc.get("forced", False),
        failure=failure and Failure(**failure | {"at": _time(failure["at"])}),
        not_undone=tuple(doc["not_undone"]),
        replans=doc["replans"],
        first_step=doc["first_step"],
        progress=doc["progress"],
        move_request=move_request.load(moves) if moves else None,
        remaining=tuple(doc.get("remaining", ())),
        waiting=Waiting(_time(until), doc["ttl"]) if until else None,
        placed_as=doc.get("placed_as"),
        campaign=campaign_progress.load(campaign) if campaign else None,
    )


def dump_entry(entry: JournalEntry) -> Doc:
    return write_entry(entry) | {
        "step": step_format.dump(entry.step),
        "uuid": entry.server,
        "notes": dict(entry.notes),
        "kept": entry.kept and member_records.write_kept(entry.kept),
    }


def load_entry(doc: Doc) -> JournalEntry:
    step, notes = step_format.load(doc["step"]), doc["notes"]
    begun_earlier = doc["status"] == StepStatus.STARTED and "awaits" not in doc
    if begun_earlier and step.action is Action.RESERVE_ADDRESS:
        notes = notes | {BY_LABELS: True}
    return JournalEntry(
        step=step,
        status=StepStatus(doc["status"]),
        undoes=doc["undoes"],
        notes=notes,
        server=doc["uuid"],
        kept=doc["kept"] and member_records.parse_kept(doc["kept"]),
        error=doc["error"],
        detail=doc["detail"],
        awaits=doc.get("awaits"),
        started_at=doc["started_at"] and _time(doc["started_at"]),
        ended_at=doc["ended_at"] and _time(doc["ended_at"]),
        revision=doc["revision"],
    )


_time = datetime.datetime.fromisoformat
