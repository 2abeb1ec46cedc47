"""Plans of moves, and audits, as JSON."""

import dataclasses

from bayplan.formats import VERSION, Doc
from bayplan.formats import plan as plan_format
from bayplan.formats.hardware import claim
from bayplan.model.awkward import Awkward
from bayplan.model.moves import (
    Audit,
    Move,
    MovePlan,
    Purpose,
    Stranded,
    Violation,
)


def write(plan: MovePlan) -> Doc:
    """Return a plan's document, with more keys. It is not for a tenant."""
    doc = plan_format.write(plan)
    for step, written in zip(plan.steps, doc["steps"], strict=True):
        if isinstance(step, Move):
            written |= {
                "takes": dict(step.takes.resources) if step.takes else {},
                "frees": dict(step.frees.resources) if step.frees else {},
            }
            written |= claim.summary(step.takes.claim if step.takes else None)
    if plan.purpose is Purpose.MAINTAIN:
        doc |= _write_campaign(plan)
    return doc | {
        "deployment": plan.deployment or None,
        "project": plan.project or None,
        "purpose": plan.purpose.value,
        "moves": len(plan.moves),
        "fewest": plan.fewest,
        "vacated": list(plan.vacated),
        "room": plan.room and plan.room._asdict(),
        "stranded": list(map(_write_stranded, plan.stranded)),
        "dependents": [
            {
                "id": each.id,
                "uuid": each.key,
                "plan_id": each.plan_id,
                "project": each.project,
                "host": each.host,
                "code": each.code,
                "message": each.message,
            }
            for each in plan.dependents
        ],
        "awkward": list(map(_write_awkward, plan.awkward)),
        "bent": list(map(write_violation, plan.bent)),
        "mended": list(map(str, plan.repaired)),
        "unmended": list(map(write_violation, plan.still_broken)),
        "downtime": [
            {
                "rule": d.rule and str(d.rule),
                "uuids": list(d.servers),
                "message": d.message,
            }
            for d in plan.downtime
        ],
    }


def _write_campaign(plan: MovePlan) -> Doc:
    return {
        "waves": [
            {
                "hosts": list(w.hosts),
                "moves": w.moves,
                "last_step": w.last_step,
            }
            for w in plan.waves
        ],
        "least_waves": plan.least_waves,
        "skipped": list(map(dataclasses.asdict, plan.skipped)),
    }


def _write_server(server: Awkward | Stranded) -> Doc:
    return {
        "id": server.id,
        "uuid": server.key,
        "project": server.project,
        "host": server.host,
        "code": server.code,
        "message": server.message,
    }


def _write_awkward(server: Awkward) -> Doc:
    return _write_server(server) | {
        "ways": [
            {"way": each.way.value, "cost": each.cost, "option": each.option}
            for each in server.ways
        ],
        "chosen": server.chosen.value,
    }


def _write_stranded(server: Stranded) -> Doc:
    return _write_server(server) | {
        "proved": server.proved,
        "conflict": list(server.conflict),
    }


def write_violation(violation: Violation) -> Doc:
    return {
        "rule": str(violation.rule),
        "project": violation.rule.project or None,
        "deployment": violation.rule.deployment or None,
        "type": violation.type.value,
        "level": violation.level,
        "excess": violation.excess,
        "uuids": list(violation.servers),
        "hosts": list(violation.hosts),
        "message": violation.message,
    }


def write_audit(audit: Audit) -> Doc:
    return {
        "version": VERSION,
        "violations": list(map(write_violation, audit.violations)),
        "orphans": [
            {
                "host": orphan.host,
                "consumer": orphan.consumer,
                "resources": dict(orphan.resources),
            }
            for orphan in audit.orphans
        ],
        "unlabelled": [
            {"host": host, "levels": list(levels)}
            for host, levels in audit.unlabelled.items()
        ],
        "headroom": [
            {
                "level": each.level,
                "domain": each.domain,
                "servers": each.servers,
                "answer": each.answer.value,
                "code": each.code,
                "message": each.message,
                "rehomed": each.rehomed,
                "at_most": each.at_most,
                "stranded": dict(each.stranded),
            }
            for each in audit.headroom
        ],
        "warnings": list(audit.warnings),
    }
