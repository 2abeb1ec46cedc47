"""Plans as JSON, whole or as a tenant may see them."""

import dataclasses
from collections.abc import Mapping

from bayplan.formats import (
    VERSION,
    Doc,
    attachments,
    drift,
    filled,
    hold,
    only,
    run,
)
from bayplan.formats import step as step_format
from bayplan.formats.hardware import claim
from bayplan.model.plan import (
    HARDWARE,
    Capacity,
    Fix,
    Funnel,
    Plan,
    Refusal,
    ServerChange,
)
from bayplan.model.step import Action

# What a tenant sees is listed, so that a new key is hidden until it is here.
_PUBLIC = (
    "version",
    "id",
    "request_id",
    "created_at",
    "outcome",
    "deployment",
    "project",
    "undecided",
    "shortfalls",
    "warnings",
    "unchecked",
    "basis",
    "changed",
    "reservations",
    "volumes",
    "attachments",
    "reach",
    "automation",
    "scaling",
)
_PUBLIC_SERVER = ("id", "flavor")
_PUBLIC_CHANGE = (
    "id",
    "status",
    "way",
    "uuid",
    "name",
    "differences",
    "root_volume",
)
_PUBLIC_FIX = ("code", "message", "operator_only", "changes")


def write(plan: Plan) -> Doc:
    undecided = plan.undecided
    purged = {
        step.server: {"root_volume": step.kept.root_volume}
        for step in plan.steps
        if step.action is Action.PURGE
        and step.kept
        and step.kept.root_volume
        and step.kept.deletes_root is not False
    }
    return {
        "version": VERSION,
        "outcome": plan.outcome.value,
        "deployment": plan.deployment,
        "project": plan.project,
        "servers": [
            {
                "id": server.id,
                "flavor": server.flavor,
                "host": server.host,
                "topology": dict(server.topology),
            }
            | claim.summary(server.claim)
            for server in plan.servers
        ],
        "changes": [
            _write_server_change(change) | purged.get(change.id, {})
            for change in plan.changes
        ],
        "steps": list(map(step_format.summary, plan.steps)),
        "reservations": [
            {
                "server": str(port.owner),
                "status": status.value,
                "network": port.network,
                "addresses": list(map(str, port.addresses)),
            }
            for status, port in plan.reservations
        ],
        "volumes": [
            {
                "server": str(volume.owner),
                "status": status.value,
                "uuid": volume.id,
                "size_gb": volume.size_gb,
            }
            for status, volume in plan.volumes
        ],
        "attachments": attachments.of_plan(plan.steps),
        "reach": list(map(dataclasses.asdict, plan.growth)),
        "refusal": plan.refusal and _write_refusal(plan.refusal),
        "undecided": undecided
        and {"code": undecided.code, "message": undecided.message},
        "shortfalls": [
            {"rule": s.rule, "servers": s.servers, "message": s.message}
            for s in plan.shortfalls
        ],
        "warnings": list(plan.warnings),
        "basis": plan.fingerprint,
        **drift.write(plan.drift, plan.claimants),
        **filled({"unchecked": list(plan.unchecked)}),
    }


def _write_server_change(change: ServerChange) -> Doc:
    return {
        "id": change.id,
        "status": change.status.value,
        "way": change.way.value,
        "uuid": change.key,
        "name": change.name,
        "host": change.host,
        "differences": [
            {"name": each.name, "before": each.before, "after": each.after}
            for each in change.differences
        ],
    }


def _write_refusal(refusal: Refusal) -> Doc:
    public = (
        HARDWARE if c in refusal.private else c for c in refusal.conflict
    )
    hidden = {"tenant_conflict": list(dict.fromkeys(public))}
    return {
        "code": refusal.code,
        "message": refusal.message,
        "tenant_message": refusal.tenant_message,
        "conflict": list(refusal.conflict),
        **(hidden if refusal.private else {}),
        "minimal": refusal.minimal,
        "fixes": list(map(_write_fix, refusal.fixes)),
        "funnels": list(map(_write_funnel, refusal.funnels)),
    }


def _write_fix(fix: Fix) -> Doc:
    return {
        "code": fix.code,
        "message": fix.message,
        "operator_only": fix.operator_only,
        "changes": list(map(_write_change, fix.changes)),
    }


def _write_change(change: Mapping[str, object]) -> Doc:
    return {
        key: list(value) if isinstance(value, tuple) else value
        for key, value in change.items()
    }


def _write_funnel(funnel: Funnel) -> Doc:
    return {
        "group": funnel.group,
        "hosts": funnel.hosts,
        "removed": [
            {"condition": condition, "hosts": count}
            for condition, count in funnel.removed
        ],
        "left": funnel.left,
    }


def write_capacity(capacity: Capacity) -> Doc:
    return {
        "version": VERSION,
        "project": capacity.project,
        "flavor": capacity.flavor,
        "deployment": capacity.deployment,
        "at_least": capacity.at_least,
        "at_most": capacity.at_most,
        "message": capacity.message,
        "limits": list(capacity.limits),
        "funnels": list(map(_write_funnel, capacity.funnels)),
        "warnings": list(capacity.warnings),
        "wanted": capacity.wanted,
        "advice": capacity.advice,
        "fix": capacity.fix and _write_fix(capacity.fix),
    }


def for_tenant(doc: Doc) -> Doc:
    """Return a written plan without its hosts or other projects' servers."""
    shown = only(_PUBLIC, doc) | drift.for_tenant(doc)
    shown["changes"] = [only(_PUBLIC_CHANGE, c) for c in doc["changes"]]
    shown["servers"] = [only(_PUBLIC_SERVER, s) for s in doc["servers"]]
    shown["steps"] = [
        only(step_format.PUBLIC, step_format.for_tenant(step))
        for step in doc["steps"]
    ]
    if doc.get("moves"):
        # These also mention the servers that are moved to make room.
        moved = {s["server"] for s in doc["steps"] if "shelved" in s}
        servers = shown["servers"]
        shown["servers"] = [s for s in servers if s["id"] not in moved]
        shown["shortfalls"] = shown["warnings"] = []
        own = [s for s in shown.pop("unchecked", ()) if s not in moved]
        shown |= filled({"unchecked": own})
    shown["refusal"] = doc["refusal"] and _refusal_for_tenant(doc["refusal"])
    if "hold" in doc:
        shown["hold"] = doc["hold"] and hold.for_tenant(doc["hold"])
    if "run" in doc:
        shown["run"] = doc["run"] and run.for_tenant(doc["run"])
    return shown


def _refusal_for_tenant(refusal: Doc) -> Doc:
    return {
        "code": refusal["code"],
        "message": refusal["tenant_message"],
        "tenant_message": refusal["tenant_message"],
        "conflict": refusal.get("tenant_conflict", refusal["conflict"]),
        "minimal": refusal["minimal"],
        "fixes": [
            only(_PUBLIC_FIX, fix)
            for fix in refusal["fixes"]
            if not fix["operator_only"]
        ],
        "funnels": [],
    }
