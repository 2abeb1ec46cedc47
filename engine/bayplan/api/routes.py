"""The table that routing, the OpenAPI document and the tests all read."""

import dataclasses
import functools
import re
from collections.abc import Callable, Iterable
from typing import Any, NotRequired, TypedDict

from bayplan.api import calls, delegation
from bayplan.formats.text import listings, moves, plans, runs
from bayplan.model import rpc_replies as replies


@dataclasses.dataclass(frozen=True)
class Route:
    # Such as "GET /v1/plans".
    line: str
    # The RPC method, and so the policy rule.
    rpc: str
    summary: str
    # The type of the answer or, in a list, of each item.
    returns: object
    text: Callable[[Any], Iterable[str]] | None = None
    # Names of arguments besides the path's. A * marks one that is required.
    takes: str = ""
    # Whether it takes an idempotency key.
    keyed: bool = False
    action: calls.Action = calls.forward

    @functools.cached_property
    def method(self) -> str:
        return self.line.split()[0]

    @functools.cached_property
    def path(self) -> str:
        return self.line.split()[1]

    @functools.cached_property
    def in_path(self) -> list[str]:
        return re.findall(r"{(\w+)}", self.path)

    @functools.cached_property
    def arguments(self) -> list[str]:
        return self.takes.replace("*", "").split()

    @functools.cached_property
    def required(self) -> list[str]:
        return re.findall(r"(\w+)\*", self.takes)

    @functools.cached_property
    def in_query(self) -> list[str]:
        return ["with_text", *(self.arguments * (self.method != "POST"))]

    @functools.cached_property
    def in_body(self) -> list[str]:
        """A long `consent` outgrows a URL, so DELETE takes a body too."""
        # It has a secret, and so is never in a query.
        lends = ["delegation"] * (self.rpc in delegation.METHODS)
        return self.arguments * (self.method != "GET") + lends

    @functools.cached_property
    def collection(self) -> str | None:
        """The key of the items, if the answer is a list."""
        paged = "marker" in self.arguments
        return self.path.rpartition("/")[2] if paged else None

    @property
    def gives_plan(self) -> bool:
        return self.text is moves.any_plan


class AnyPlan(TypedDict):
    """What a deployment's plan and a plan of moves have in common."""

    version: int
    outcome: str
    deployment: str | None
    steps: list[replies.Doc]
    # Present if the plan was stored.
    id: NotRequired[str]
    changed: NotRequired[bool]
    run: NotRequired[replies.RunSummary | None]
    hold: NotRequired[replies.HoldReceipt | None]


_PAGE = "limit marker"
_MANIFEST = "file_name project time_limit"
_PLANNING = (
    f"{_MANIFEST} force restart recreate skip_drain remove_storage "
    "make_room per_host move_protected"
)
_CHANGING = (
    "project time_limit check force skip_drain remove_storage on_failure "
    "consent"
)
_MOVING = "per_host move_protected time_limit apply consent"
_EMPTYING = f"level allow_downtime awkward bend {_MOVING}"


def _change(
    line: str,
    rpc: str,
    summary: str,
    takes: str,
    action: calls.Action = calls.forward,
) -> Route:
    return Route(
        line, rpc, summary, AnyPlan, moves.any_plan, takes, True, action
    )


def _control(word: str, rpc: str, summary: str, takes: str = "") -> Route:
    line = f"POST /v1/runs/{{plan_id}}/{word}"
    return Route(line, rpc, summary, replies.RunSummary, runs.run, takes, True)


ROUTES = (
    Route(
        "GET /v1/status",
        "get_status",
        "Show whether the engine is ready.",
        replies.Status,
        listings.status,
    ),
    Route(
        "POST /v1/plans",
        "plan",
        "Preview a manifest or a Heat stack. Nothing is stored.",
        AnyPlan,
        moves.any_plan,
        f"manifest stack name previous {_PLANNING}",
        action=calls.preview,
    ),
    Route(
        "GET /v1/plans",
        "list_plans",
        "List the stored plans, newest first.",
        replies.PlanSummary,
        listings.plans,
        f"project deployment {_PAGE}",
    ),
    Route(
        "GET /v1/plans/{plan_id}",
        "get_plan",
        "Show a stored plan.",
        AnyPlan,
        moves.any_plan,
    ),
    _change(
        "POST /v1/plans/{plan_id}/apply",
        "apply_plan",
        "Carry out a stored plan of moves, or a proposal.",
        "consent",
    ),
    Route(
        "GET /v1/deployments",
        "list_deployments",
        "List the deployments.",
        replies.Deployment,
        listings.deployments,
        f"project {_PAGE}",
    ),
    _change(
        "POST /v1/deployments",
        "apply",
        "Create or update a deployment.",
        f"manifest* {_PLANNING} plan check on_failure wait_for_room consent",
    ),
    Route(
        "GET /v1/deployments/{name}",
        "get_deployment",
        "Show a deployment.",
        replies.ShownDeployment,
        runs.deployment,
        "project outputs",
    ),
    _change(
        "DELETE /v1/deployments/{name}",
        "apply",
        "Delete a deployment and its servers.",
        _CHANGING,
        calls.remove,
    ),
    _change(
        "POST /v1/deployments/{name}/scale",
        "scale",
        "Change how many servers a group has.",
        f"group* count by {_CHANGING}",
        calls.scale,
    ),
    Route(
        "GET /v1/runs/{plan_id}",
        "get_run",
        "Show a run, with the steps that have changed since a revision.",
        replies.Run,
        runs.run,
        "after",
    ),
    _control("cancel", "cancel", "Stop a run, and undo nothing."),
    _control("pause", "pause", "Start no more steps until it is resumed."),
    _control("resume", "resume", "Resume a paused run.", "consent without"),
    _control(
        "acknowledge",
        "acknowledge_drain",
        "Answer a drain notice, or a host's maintenance step.",
        "step* error",
    ),
    _change(
        "POST /v1/runs/{plan_id}/rollback",
        "rollback",
        "Undo a deployment's latest plan.",
        "time_limit force skip_drain consent",
    ),
    Route(
        "GET /v1/holds",
        "list_holds",
        "List the active holds.",
        replies.Hold,
        listings.holds,
        f"project deployment {_PAGE}",
    ),
    _change(
        "POST /v1/holds",
        "reserve",
        "Plan a deployment, and hold its room.",
        f"manifest* {_MANIFEST} ttl wait_for_room",
    ),
    Route(
        "GET /v1/holds/{hold_id}",
        "get_hold",
        "Show a hold.",
        replies.Hold,
        listings.hold,
    ),
    Route(
        "DELETE /v1/holds/{hold_id}",
        "release",
        "Release a hold.",
        replies.Hold,
        listings.ended_hold,
        keyed=True,
    ),
    Route(
        "GET /v1/orphans",
        "list_orphans",
        "List the persistent disks that were kept.",
        replies.Orphan,
        listings.orphans,
        f"project deployment {_PAGE}",
    ),
    Route(
        "DELETE /v1/orphans/{volume_id}",
        "purge_orphan",
        "Delete a persistent disk that was kept, and its data.",
        replies.Purged,
        lambda doc: listings.purged([doc]),
        "project",
        keyed=True,
    ),
    Route(
        "GET /v1/events",
        "list_events",
        "List the stored events, oldest first.",
        replies.Event,
        lambda events: map(listings.event, events),
        f"project after {_PAGE}",
    ),
    Route(
        "GET /v1/hosts",
        "list_hosts",
        "List the hosts.",
        replies.Host,
        listings.hosts,
        _PAGE,
    ),
    Route(
        "GET /v1/hosts/{name}",
        "get_host",
        "Show a host, and what uses its capacity.",
        replies.Host,
        listings.host,
    ),
    Route(
        "GET /v1/snapshot",
        "get_snapshot",
        "Export the cloud, to plan on offline.",
        dict,
        takes="project load",
        action=calls.snapshot,
    ),
    Route(
        "POST /v1/audits",
        "audit",
        "List broken rules, orphaned allocations and headroom.",
        replies.Audit,
        moves.audit,
        "levels time_limit",
    ),
    Route(
        "POST /v1/capacity",
        "capacity",
        "Count the servers of a flavor, or copies of a manifest, that fit.",
        replies.Capacity,
        plans.capacity,
        f"manifest flavor image zones boot_from_volume want {_MANIFEST}",
    ),
    _change(
        "POST /v1/maintenance/drain",
        "drain",
        "Empty hosts.",
        f"hosts* {_EMPTYING}",
    ),
    _change(
        "POST /v1/maintenance/undrain",
        "undrain",
        "Give drained hosts back.",
        f"hosts* level allow_downtime {_MOVING}",
    ),
    _change(
        "POST /v1/maintenance/repair",
        "repair",
        "Evacuate failed hosts, and mend broken rules.",
        f"hosts rules allow_downtime {_MOVING}",
    ),
    _change(
        "POST /v1/maintenance/rebalance",
        "rebalance",
        "Free hosts, even the load or make room.",
        f"aim max_moves flavor project {_MOVING}",
    ),
    _change(
        "POST /v1/maintenance/campaign",
        "maintain",
        "Maintain hosts in waves.",
        "hosts all_hosts max_hosts max_per within windows time_zone "
        f"hook_timeout return_timeout notice {_EMPTYING}",
    ),
)
