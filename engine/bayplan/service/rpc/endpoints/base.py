"""The base class of the RPC endpoints."""

import time
from dataclasses import dataclass, field
from typing import ClassVar

import oslo_messaging
from oslo_config import cfg
from oslo_policy.policy import Enforcer

from bayplan import client
from bayplan.formats import Doc
from bayplan.formats import manifest as manifest_format
from bayplan.formats import plan as plan_format
from bayplan.model import stack
from bayplan.model.deployment import Deployment
from bayplan.model.errors import InvalidInput
from bayplan.model.moves import DEFAULT_MOVE_OPTIONS, MoveOptions
from bayplan.model.plan_options import DEFAULT_OPTIONS, PlanOptions
from bayplan.service.deployments import scaling
from bayplan.service.planning.calls import KeyedCall
from bayplan.service.planning.manager import PlanningManager, Request
from bayplan.service.rpc import arguments, project_names
from bayplan.service.rpc.methods import Observer
from bayplan.service.rpc.policy import Caller
from bayplan.service.state.region import Region
from bayplan.tracker.tracker import Tracker


@dataclass
class BaseEndpoint:
    target: ClassVar = oslo_messaging.Target(version=client.VERSION)

    conf: cfg.ConfigOpts
    enforcer: Enforcer
    tracker: Tracker
    region: Region
    planner: PlanningManager
    # The project of an operator who names none. Only a snapshot has one.
    default_project: str | None
    observe: Observer = field(default=lambda *_: None, kw_only=True)

    def identify(self, context: Doc) -> Caller:
        return Caller(self.enforcer, context, self.tracker.project)

    def with_names(self, doc: Doc) -> Doc:
        if asked := doc.get("consent_required"):
            plan = asked["plan"] and self.with_names(asked["plan"])
            return {"consent_required": asked | {"plan": plan}}
        return project_names.added(doc, self.tracker.project_names)

    def project(self, caller: Caller, project: str | None) -> str:
        if owner := caller.acting_for(project) or self.default_project:
            return owner
        raise InvalidInput("project: say which project this is for")

    def deadline(self, time_limit: float | None) -> float:
        limits = self.conf.planning
        return time.monotonic() + arguments.at_most(
            "time_limit", time_limit, limits.time_limit, limits.max_time_limit
        )

    def as_written(
        self, caller: Caller, manifest: Doc, project: str | None
    ) -> Deployment:
        """Leave floating counts unresolved, so that repeats are equal."""
        deployment = manifest_format.read(
            manifest, self.project(caller, project)
        )
        if deployment.name.startswith(stack.PREFIX):
            raise InvalidInput(
                f"name: {stack.PREFIX!r} starts the names of Heat's stacks"
            )
        return deployment

    def request(
        self,
        written: Deployment,
        time_limit: float | None,
        options: PlanOptions = DEFAULT_OPTIONS,
    ) -> Request:
        deployment = scaling.counted(self.region, written)
        return Request(deployment, self.deadline(time_limit), options)

    def room_options(
        self,
        caller: Caller,
        make_room: bool,
        per_host: int | None,
        move_protected: bool,
    ) -> MoveOptions | None:
        if make_room:
            caller.require("make_room")
            per_host = per_host or DEFAULT_MOVE_OPTIONS.per_host
            return MoveOptions(per_host, False, move_protected)
        if per_host or move_protected:
            raise InvalidInput("per_host and move_protected need make_room")
        return None

    def wait_limit(self, seconds: float) -> float:
        return arguments.at_most(
            "wait_for_room", seconds, 0, self.conf.holds.max_wait
        )


def new_keyed_call(
    caller: Caller, project: str, key: str, body: object
) -> KeyedCall:
    limited = not caller.spans_projects
    return KeyedCall(project, key, body, caller.request_id, limited=limited)


def shown_plan(caller: Caller, doc: Doc) -> Doc:
    return doc if caller.sees_hosts else plan_format.for_tenant(doc)
