"""Who may call what, and whose things they see."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from oslo_config import cfg
from oslo_context.context import RequestContext
from oslo_log import log
from oslo_policy import policy
from oslo_policy.policy import InvalidDefinitionError

from bayplan.model.errors import Forbidden, InvalidInput
from bayplan.model.privilege import Privilege
from bayplan.service.rpc import arguments

LOG = log.getLogger(__name__)

# A domain's admin is not the cloud's.
_SCOPES = ["project", "system"]
_TEXTS = (
    "project_id",
    "project",
    "user_id",
    "user",
    "request_id",
    "global_request_id",
)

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
# What a call may ask for, and what it is shown.
_RIGHTS = {
    "other_projects": (_OPERATOR, "See and act for any project."),
    "see_hosts": (_OPERATOR, "See hosts in plans, holds, events and status."),
    "make_room": (_OPERATOR, "Have any project's servers moved for room."),
    Privilege.CHOOSE_ADDRESSES: (
        _OPERATOR,
        "Choose static addresses on a network that another project owns.",
    ),
    Privilege.NAME_HOSTS: (
        _OPERATOR,
        "Name a host in the availability_zone of a stack's server.",
    ),
    Privilege.OVERRIDE_LOCKS: (
        _OPERATOR,
        "Change a server that an admin has locked.",
    ),
    Privilege.USE_ADMIN_RESOURCES: (
        _OPERATOR,
        "Plan a template that makes flavors, aggregates or quotas.",
    ),
    Privilege.USE_ENGINE_KEYS: (
        _OPERATOR,
        "Name no user, and so boot with a key pair of Bayplan's own user.",
    ),
    Privilege.USE_EXTERNAL_NETWORKS: (
        _OPERATOR,
        "Put servers on the project's own unshared external network.",
    ),
    Privilege.USE_TENANT_IMAGES: (
        _MEMBER,
        "Boot an image that is not public.",
    ),
    Privilege.USE_ZERO_DISK_FLAVORS: (
        _OPERATOR,
        "Boot an image on a flavor that sets no limit to its root disk.",
    ),
}
_METHODS = {
    "plan": (_MEMBER, "Plan a deployment."),
    "reserve": (_MEMBER, "Plan a deployment and hold its room."),
    "release": (_MEMBER, "Give held room back."),
    "apply": (_MEMBER, "Plan a deployment and carry the plan out."),
    "scale": (_MEMBER, "Change a group's count, within its limits."),
    "rollback": (_MEMBER, "Undo a plan."),
    "cancel": (_MEMBER, "Stop a plan where it is."),
    "pause": (_MEMBER, "Start no more steps until a plan is resumed."),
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
    "maintain": (_OPERATOR, "The same, to maintain hosts in waves."),
    "undrain": (_OPERATOR, "Give drained hosts back."),
    "apply_plan": (_OPERATOR, "Carry out a plan that was proposed."),
    "audit": (_OPERATOR, "List broken rules, orphans and headroom."),
    "plan_stack": (_MEMBER, "Plan a Heat template."),
    "reserve_stack": (_OPERATOR, "For Heat: hold room for a stack."),
    "end_stack": (_OPERATOR, "For Heat: tell of an operation's end."),
    "get_stack_moves": (_OPERATOR, "For Heat: ask what is being moved."),
    "start_stack_server": (_OPERATOR, "For Heat: ask for a server's turn."),
    "filter_hosts": (_OPERATOR, "For Nova: ask where a server may go."),
    "get_host": (_OPERATOR, "Show a host, and whose servers are on it."),
    "list_hosts": (_OPERATOR, "List hosts."),
    "get_snapshot": (_OPERATOR, "Export every host, server and hold."),
}


def list_rules() -> list[policy.RuleDefault]:
    return [
        *(policy.RuleDefault(name, *r) for name, r in _BASE_RULES.items()),
        *(
            policy.RuleDefault(
                f"bayplan:{name}", check, text, scope_types=_SCOPES
            )
            for name, (check, text) in _RIGHTS.items()
        ),
        *(
            policy.DocumentedRuleDefault(
                f"bayplan:{name}",
                check,
                text,
                operations=[{"method": "RPC", "path": name}],
                scope_types=_SCOPES,
            )
            for name, (check, text) in _METHODS.items()
        ),
    ]


def new_enforcer(conf: cfg.ConfigOpts) -> policy.Enforcer:
    enforcer = policy.Enforcer(conf)
    enforcer.register_defaults(list_rules())
    try:
        enforcer.load_rules()
        enforcer.check_rules(raise_on_violation=True)
    except (ValueError, OSError, cfg.Error, InvalidDefinitionError) as error:
        raise InvalidInput(f"the policy file: {error}") from None
    except (AttributeError, TypeError):
        raise InvalidInput(
            "the policy file: expected names, each with a rule"
        ) from None
    for name, rule in enforcer.file_rules.items():
        # oslo.policy takes what it cannot parse for "nobody".
        if str(rule.check) == "!" and rule.check_str != "!":
            raise InvalidInput(f"the policy file: cannot parse {name}")
    # Looking for a changed file would slow down every call, and oslo.policy's
    # own reload empties the rules under the other threads.
    enforcer.use_conf = False
    return enforcer


def reload(enforcer: policy.Enforcer) -> None:
    """Replace the rules atomically, unless the files have an error."""
    try:
        enforcer.rules = new_enforcer(enforcer.conf).rules
    except InvalidInput as error:
        LOG.error("Keeping the policy as it was: %s", error)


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
        # The global one, if given: it is what other services log.
        self.request_id: str = self._context.global_id
        self.project: str | None = self._context.project_id
        self.user: str | None = self._context.user_id

    def require(self, action: str) -> None:
        if not self._may(action):
            raise Forbidden(f"policy does not allow bayplan:{action}")

    @functools.cached_property
    def sees_hosts(self) -> bool:
        return self._may("see_hosts")

    @functools.cached_property
    def withheld(self) -> frozenset[Privilege]:
        return frozenset(each for each in Privilege if not self._may(each))

    def grants(
        self, privilege: Privilege, project: str, roles: Sequence[str]
    ) -> bool:
        """Say whether the user for whom a service calls has a privilege."""
        target = {"project_id": project}
        user = {**target, "roles": list(roles)}
        return self._enforcer.enforce(f"bayplan:{privilege}", target, user)

    def sees(self, project: str) -> bool:
        return project == self.project or self.spans_projects

    def acting_for(self, project: str | None) -> str | None:
        """Return the id of the project named, or else of the caller's own."""
        own = self.project
        # A name is unique only in its domain, so one's own is not looked up.
        if own and project in (None, own, self._context.project_name):
            return own
        if not self.spans_projects:
            raise Forbidden(
                "policy does not allow bayplan:other_projects"
                if own
                else "the context names no project"
            )
        return None if project is None else self._find_project(project)

    def listing_for(self, project: str | None) -> str | None:
        """Return the id of the project to list, or None for all."""
        if project is None and self.spans_projects:
            return None
        return self.acting_for(project)

    @functools.cached_property
    def spans_projects(self) -> bool:
        return self._may("other_projects")

    def _may(self, action: str) -> bool:
        target = {"project_id": self.project or ""}
        rule = f"bayplan:{action}"
        return self._enforcer.enforce(rule, target, self._credentials)


def _context(values: Mapping[str, Any]) -> RequestContext:
    """Make the context that this thread's log lines will carry."""
    known = {k: v for k, v in values.items() if v not in (None, "")}
    for token in ("auth_token", "service_token"):
        known.pop(token, None)
    roles = known.get("roles", [])
    if not (isinstance(roles, list) and all(type(r) is str for r in roles)):
        raise InvalidInput("context.roles: expected a list of names")
    for name in _TEXTS:
        if name in known:
            arguments.text(f"context.{name}", known[name])
    # oslo.context reads these ids only under their shorter names.
    user, domain = (
        known.get(f"{k}_id", known.get(k)) for k in ("user", "domain")
    )
    context = RequestContext.from_dict(known, user_id=user)
    context.domain_id = None if context.project_id else domain
    return context
