"""The events, in the envelope of Nova's versioned notifications."""

import datetime
import json
import socket
import uuid
from collections.abc import Callable

from oslo_context.context import generate_request_id

from bayplan.formats import Doc, only
from bayplan.formats import hold as hold_format
from bayplan.formats import plan as plan_format
from bayplan.formats import run as run_format
from bayplan.model.deployment import DeploymentKey
from bayplan.model.move_request import NO_PROJECT
from bayplan.model.run import JournalEntry, Run
from bayplan.model.server import ServerGroup
from bayplan.store.records import Change, Event, HoldRecord, HoldState

VERSION = "1.0"
DATA = "bayplan_object.data"
# An event that the broker refused would hold up all that come after it.
MAX_DOCUMENT_BYTES = 4 * 2**20

_THE_CLOUD = DeploymentKey(NO_PROJECT, "")
# An allow-list, so that a new key is hidden from tenants by default.
_OPEN = (
    "region",
    "sequence",
    "request_id",
    "project",
    "deployment",
    "plan_id",
    "hold_id",
    "outcome",
    "automation",
    "deadline",
    "ignored",
    "volume_id",
    "server",
    "uuids",
    "not_before",
    "server_group",
)
_OPEN_IN_VIOLATION = (
    "rule",
    "project",
    "deployment",
    "type",
    "level",
    "excess",
)
_REDACTED: dict[str, Callable[[Doc], Doc]] = {
    "plan": plan_format.for_tenant,
    "hold": hold_format.for_tenant,
    "run": run_format.for_tenant,
    "step": run_format.step_for_tenant,
    "violation": lambda doc: only(_OPEN_IN_VIOLATION, doc),
}


def hold_doc(record: HoldRecord) -> Doc:
    return hold_format.write(record.hold) | {"state": record.state.value}


def for_tenant(event: Doc) -> Doc:
    whole = event["payload"][DATA]
    data = only(_OPEN, whole)
    for key, redact in _REDACTED.items():
        if key in whole:
            data[key] = whole[key] and redact(whole[key])
    return event | {
        "publisher_id": "bayplan-engine",
        "payload": event["payload"] | {DATA: data},
    }


class Notifier:
    """Adds events to a change, numbering them."""

    def __init__(self, region: str, change: Change) -> None:
        self._region, self._change = region, change

    def plan_decided(self, plan: Doc) -> None:
        self._add(
            "plan.decided",
            DeploymentKey(
                plan["project"] or NO_PROJECT, plan["deployment"] or ""
            ),
            plan["request_id"],
            plan_id=plan["id"],
            outcome=plan["outcome"],
            hold_id=plan["hold"] and plan["hold"]["id"],
            plan=_unless_huge(plan),
        )
        if plan.get("automation") and not plan["changed"] and plan["steps"]:
            self._add(
                "plan.proposed",
                _THE_CLOUD,
                plan["request_id"],
                name="Proposal",
                plan_id=plan["id"],
                automation=plan["automation"],
                outcome=plan["outcome"],
            )

    def hold_changed(
        self, record: HoldRecord, request_id: str, if_active: str = "created"
    ) -> None:
        what = if_active if record.state is HoldState.ACTIVE else record.state
        self._add(
            f"hold.{what}",
            record.hold.deployment.key,
            request_id,
            hold_id=record.hold.id,
            plan_id=record.hold.plan_id,
            hold=_unless_huge(hold_doc(record)),
        )

    def run_changed(self, run: Run, what: str) -> None:
        self._add(
            f"plan.{what}",
            _about(run),
            run.request_id,
            name="Run",
            plan_id=run.id,
            run=run_format.summary(run),
        )

    def step_changed(
        self, run: Run, entry: JournalEntry, what: str, **more: object
    ) -> None:
        self._add(
            f"step.{what}",
            _about(run),
            run.request_id,
            plan_id=run.id,
            step=run_format.write_entry(entry),
            **more,
        )

    def notice(
        self, run: Run, entry: JournalEntry, deadline: datetime.datetime
    ) -> None:
        until = hold_format.write_time(deadline)
        what = entry.step.action.value
        self.step_changed(run, entry, what, name=what.title(), deadline=until)

    def downtime_planned(
        self,
        run: Run,
        project: str,
        uuids: list[str],
        not_before: datetime.datetime,
    ) -> None:
        self._add(
            "downtime.planned",
            DeploymentKey(project, ""),
            run.request_id,
            plan_id=run.id,
            uuids=uuids,
            not_before=hold_format.write_time(not_before),
        )

    def orphan_purged(
        self, key: DeploymentKey, request_id: str, volume_id: str, server: str
    ) -> None:
        self._add(
            "orphan.purged",
            key,
            request_id,
            volume_id=volume_id,
            server=server,
        )

    def rule_changed(self, what: str, finding: Doc) -> None:
        violation = finding["violation"]
        self._add(
            f"rule.{what}",
            DeploymentKey(
                violation["project"] or NO_PROJECT,
                violation["deployment"] or "",
            ),
            finding["request_id"],
            violation=violation,
        )

    def rule_ignored(self, project: str | None, finding: Doc) -> None:
        self._add(
            "rule.ignored",
            DeploymentKey(project or NO_PROJECT, ""),
            finding["request_id"],
            ignored=only(("server_group", "message"), finding),
        )

    def group_rule_failed(
        self,
        group: ServerGroup,
        project: str,
        server: str,
        request_id: str,
        refused: bool,
        reason: str,
    ) -> None:
        self._add(
            "scheduling.refused" if refused else "scheduling.rule_not_kept",
            DeploymentKey(project, ""),
            request_id,
            server=server,
            server_group={
                "id": group.id,
                "name": group.name,
                "policy": group.policy.value,
                "level": group.suffix,
                "reason": reason,
            },
        )

    def host_changed(self, finding: Doc) -> None:
        what, host = f"host.{finding['state']}", finding["host"]
        self._add(what, _THE_CLOUD, finding["request_id"], host=host)

    def mass_failure(self, begun: bool, hosts: list[str]) -> None:
        what = "suspended" if begun else "resumed"
        self._add(
            f"automation.{what}",
            _THE_CLOUD,
            generate_request_id(),
            name="Alarm",
            hosts=hosts,
        )

    def automation_limited(
        self, request_id: str, name: str, per_hour: int
    ) -> None:
        self._add(
            "automation.limited",
            _THE_CLOUD,
            request_id,
            automation=name,
            per_hour=per_hour,
        )

    def _add(
        self, what: str, about: DeploymentKey, request_id: str, **data: object
    ) -> None:
        self._change.sequence += 1
        subject = data.pop("name", what.partition(".")[0].title())
        now = datetime.datetime.now(datetime.UTC)
        doc = {
            "sequence": self._change.sequence,
            "message_id": str(uuid.uuid4()),
            "event_type": f"bayplan.{what}",
            "publisher_id": f"bayplan-engine:{socket.gethostname()}",
            "timestamp": f"{now:%Y-%m-%d %H:%M:%S.%f}",
            "payload": {
                "bayplan_object.name": f"{subject}Payload",
                "bayplan_object.namespace": "bayplan",
                "bayplan_object.version": VERSION,
                DATA: {
                    "region": self._region,
                    "sequence": self._change.sequence,
                    "request_id": request_id,
                    "project": about.project or None,
                    "deployment": about.name or None,
                    **data,
                },
            },
        }
        self._change.events.append(
            Event(self._change.sequence, about.project, doc)
        )


def _about(run: Run) -> DeploymentKey:
    return _THE_CLOUD if run.move_request else run.deployment.key


def _unless_huge(doc: Doc) -> Doc | None:
    return doc if len(json.dumps(doc)) <= MAX_DOCUMENT_BYTES else None
