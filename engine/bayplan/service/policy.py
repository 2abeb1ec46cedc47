"""Who may call what, and whose things they see."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from oslo_config import cfg
from oslo_context.context import RequestContext
from oslo_policy import policy

from bayplan.model.errors import Forbidden, InvalidInput
from bayplan.service import arguments

_OPERATOR = "rule:operator"
_MEMBER = "rule:operator or rule:project_member"
_READER = "rule:operator or rule:project_reader"

_BASE_RULES = {
    "operator": (
        "role:admin or role:service",
        "The cloud's administrators and its other services.",
    ),
    "project_member": (
        "role:member and project_id:%(project_id)s",
        "A member, in the project of the context.",
    ),
    "project_reader": (
        "rule:project_member or (role:reader and project_id:%(project_id)s)",
        "A reader, in the project of the context.",
    ),
}
_RULES = {
    "other_projects": (_OPERATOR, "See and act for any project."),
    "see_hosts": (_OPERATOR, "See hosts in plans, holds, events and status."),
    "plan": (_MEMBER, "Plan a deployment."),
    "reserve": (_MEMBER, "Plan a deployment and hold its room."),
    "release": (_MEMBER, "Give held room back."),
    "apply": (_MEMBER, "Plan a deployment and carry the plan out."),
    "scale": (_MEMBER, "Change a group's count, within its limits."),
    "rollback": (_MEMBER, "Undo a plan."),
    "cancel": (_MEMBER, "Stop a plan where it is."),
    "resume": (_MEMBER, "Go on with a paused plan."),
    "acknowledge_drain": (_MEMBER, "Answer a drain notice."),
    "purge_orphan": (_MEMBER, "Delete a persistent disk that was kept."),
    "list_orphans": (_READER, "List the persistent disks that were kept."),
    "get_run": (_READER, "Show how far a plan has come."),
    "get_plan": (_READER, "Show a stored plan."),
    "list_plans": (_READER, "List stored plans."),
    "get_hold": (_READER, "Show a hold."),
    "list_holds": (_READER, "List active holds."),
    "get_deployment": (_READER, "Show a deployment."),
    "list_deployments": (_READER, "List deployments."),
    "list_events": (_READER, "List stored events."),
    "get_status": (_READER, "Show whether the engine is ready."),
    "capacity": (_OPERATOR, "Count how many more servers or copies fit."),
    "drain": (_OPERATOR, "Plan how to empty hosts, and carry that out."),
    "repair": (_OPERATOR, "The same, for failed hosts and broken rules."),
    "rebalance": (_OPERATOR, "The same, to free hosts or even the load."),
    "apply_plan": (_OPERATOR, "Carry out a plan that was proposed."),
    "make_room": (
        _OPERATOR,
        "Have any project's servers moved for a request.",
    ),
    "audit": (_OPERATOR, "List broken rules, orphans and headroom."),
    "plan_stack": (_MEMBER, "Plan a Heat template."),
    "reserve_stack": (_OPERATOR, "For Heat: hold room for a stack."),
    "end_stack": (_OPERATOR, "For Heat: tell of an operation's end."),
    "filter_hosts": (_OPERATOR, "For Nova: ask where a server may go."),
    "get_host": (_OPERATOR, "Show a host, and whose servers are on it."),
    "list_hosts": (_OPERATOR, "List hosts."),
    "get_snapshot": (_OPERATOR, "Export every host, server and hold."),
}


def list_rules() -> list[policy.RuleDefault]:
    rules = _BASE_RULES | {f"bayplan:{k}": v for k, v in _RULES.items()}
    return [
        policy.RuleDefault(name, check, description)
        for name, (check, description) in rules.items()
    ]


def new_enforcer(conf: cfg.ConfigOpts) -> policy.Enforcer:
    enforcer = policy.Enforcer(conf)
    enforcer.register_defaults(list_rules())
    try:
        enforcer.load_rules()
    except ValueError as error:
        raise InvalidInput(f"the policy file: {error}") from None
    # Read once: looking for a changed file would slow down every call, and
    # a reload on one thread empties the rules under the others.
    enforcer.use_conf = False
    return enforcer


class Caller:
    """Whoever made a call, as far as its context says."""

    def __init__(
        self,
        enforcer: policy.Enforcer,
        values: Mapping[str, Any],
        find_project: Callable[[str], str],
    ) -> None:
        self._enforcer = enforcer
        self._find_project = find_project
        self._context = _context(values)
        self._credentials = dict(self._context.to_policy_values())
        self.request_id: str = self._context.request_id
        self.user: str | None = self._context.user_id

    def require(self, action: str) -> None:
        if not self._may(action):
            raise Forbidden(f"policy does not allow bayplan:{action}")

    @functools.cached_property
    def sees_hosts(self) -> bool:
        return self._may("see_hosts")

    def sees(self, project: str) -> bool:
        return project == self._context.project_id or self._roams

    def acting_for(self, project: str | None) -> str | None:
        """Return the id of the project named, or else of the caller's own."""
        own = self._context.project_id
        # A name is unique only in its domain, so one's own is not looked up.
        if own and project in (None, own, self._context.project_name):
            return own
        if not self._roams:
            raise Forbidden(
                "policy does not allow bayplan:other_projects"
                if own
                else "the context names no project"
            )
        return None if project is None else self._find_project(project)

    def listing_for(self, project: str | None) -> str | None:
        """Return the id of the project to list, or None for all."""
        if project is None and self._roams:
            return None
        return self.acting_for(project)

    @functools.cached_property
    def _roams(self) -> bool:
        return self._may("other_projects")

    def _may(self, action: str) -> bool:
        target = {"project_id": self._context.project_id or ""}
        rule = f"bayplan:{action}"
        return self._enforcer.enforce(rule, target, self._credentials)


def _context(values: Mapping[str, Any]) -> RequestContext:
    """Make the context that this thread's log lines will carry."""
    known = {k: v for k, v in values.items() if v not in (None, "")}
    known.pop("auth_token", None)
    roles = known.get("roles", [])
    if not (isinstance(roles, list) and all(type(r) is str for r in roles)):
        raise InvalidInput("context.roles: expected a list of names")
    for name in ("project_id", "project", "request_id", "user_id", "user"):
        if name in known:
            arguments.text(f"context.{name}", known[name])
    # oslo.context reads the user's id only under the name "user".
    user = known.get("user_id", known.get("user"))
    return RequestContext.from_dict(known, user_id=user)
