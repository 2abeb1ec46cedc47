"""The RPC client, for other services and for the command line.

It runs inside Nova and Heat too, so it needs only oslo.messaging and leaves
the choice of oslo.service's backend to the program that imports it.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

from bayplan.client.rpc import DEFAULT_REGION as DEFAULT_REGION
from bayplan.client.rpc import DEFAULT_TIMEOUT as DEFAULT_TIMEOUT
from bayplan.client.rpc import EXCHANGE as EXCHANGE
from bayplan.client.rpc import VERSION as VERSION
from bayplan.client.rpc import Context as Context
from bayplan.client.rpc import RequestContext as RequestContext
from bayplan.client.rpc import RpcClient
from bayplan.client.rpc import topic as topic
from bayplan.model import errors
from bayplan.model.rpc_replies import Applied as Applied
from bayplan.model.rpc_replies import Audit as Audit
from bayplan.model.rpc_replies import Capacity as Capacity
from bayplan.model.rpc_replies import Decision as Decision
from bayplan.model.rpc_replies import Deployment as Deployment
from bayplan.model.rpc_replies import Doc as Doc
from bayplan.model.rpc_replies import Event as Event
from bayplan.model.rpc_replies import Filtered as Filtered
from bayplan.model.rpc_replies import Hold as Hold
from bayplan.model.rpc_replies import HoldReceipt as HoldReceipt
from bayplan.model.rpc_replies import Host as Host
from bayplan.model.rpc_replies import Moves as Moves
from bayplan.model.rpc_replies import Orphan as Orphan
from bayplan.model.rpc_replies import Plan as Plan
from bayplan.model.rpc_replies import PlanSummary as PlanSummary
from bayplan.model.rpc_replies import Purged as Purged
from bayplan.model.rpc_replies import Run as Run
from bayplan.model.rpc_replies import RunSummary as RunSummary
from bayplan.model.rpc_replies import Scaled as Scaled
from bayplan.model.rpc_replies import ShownDeployment as ShownDeployment
from bayplan.model.rpc_replies import Status as Status


class Client(RpcClient):
    """Calls one region's engine. Make one and share it between threads.

    Every failure is a `bayplan.model.errors.BayplanError`. After
    `Unavailable` the call may or may not have run: repeat it with its key.
    After `Busy` or `Stale` it has not. A `project` is a name or an id, and
    defaults to the context's. Given `consent`, a call that carries a plan out
    raises `ConsentRequired` for any loss or downtime that is not listed there.
    """

    def plan(
        self,
        context: Context,
        manifest: Mapping[str, Any],
        *,
        project: str | None = None,
        time_limit: float | None = None,
        force: bool = False,
        restart: Sequence[str] = (),
        recreate: Sequence[str] = (),
        skip_drain: bool = False,
        remove_storage: bool = False,
        make_room: bool = False,
        per_host: int | None = None,
        move_protected: bool = False,
    ) -> Plan:
        """Say what would change, and where. Nothing is held or stored."""
        return cast(Plan, self._forward("plan", locals()))

    def apply(
        self,
        context: Context,
        manifest: Mapping[str, Any],
        *,
        key: str | None = None,
        project: str | None = None,
        time_limit: float | None = None,
        plan: Mapping[str, Any] | None = None,
        check: bool = False,
        force: bool = False,
        restart: Sequence[str] = (),
        recreate: Sequence[str] = (),
        skip_drain: bool = False,
        remove_storage: bool = False,
        on_failure: str | None = None,
        make_room: bool = False,
        per_host: int | None = None,
        move_protected: bool = False,
        wait_for_room: float | None = None,
        consent: Sequence[str] | None = None,
        delegation: Mapping[str, Any] | None = None,
    ) -> Applied:
        """Plan, and begin to carry the plan out. Only a check needs no key."""
        return cast(Applied, self._forward("apply", locals()))

    def scale(
        self,
        context: Context,
        deployment: str,
        group: str,
        *,
        count: int | None = None,
        by: int | None = None,
        key: str | None = None,
        project: str | None = None,
        time_limit: float | None = None,
        check: bool = False,
        force: bool = False,
        skip_drain: bool = False,
        remove_storage: bool = False,
        on_failure: str | None = None,
        consent: Sequence[str] | None = None,
        delegation: Mapping[str, Any] | None = None,
    ) -> Scaled:
        """Bring a group to a `count`, or change it `by` some, as `apply`."""
        return cast(Scaled, self._forward("scale", locals()))

    def rollback(
        self,
        context: Context,
        plan_id: str,
        *,
        key: str,
        time_limit: float | None = None,
        force: bool = False,
        skip_drain: bool = False,
        consent: Sequence[str] | None = None,
        delegation: Mapping[str, Any] | None = None,
    ) -> Applied:
        """Undo a deployment's latest plan, whether or not it has ended."""
        return cast(Applied, self._forward("rollback", locals()))

    def cancel(
        self, context: Context, plan_id: str, *, key: str
    ) -> RunSummary:
        """Start no more of a plan's steps, and undo none."""
        answer = self._call(context, "cancel", plan_id=plan_id, key=key)
        return cast(RunSummary, answer)

    def pause(self, context: Context, plan_id: str, *, key: str) -> RunSummary:
        """Start no more of a plan's steps until it is resumed."""
        return cast(RunSummary, self._forward("pause", locals()))

    def resume(
        self,
        context: Context,
        plan_id: str,
        *,
        key: str,
        consent: Sequence[str] | None = None,
        without: Sequence[str] | None = None,
        delegation: Mapping[str, Any] | None = None,
    ) -> RunSummary:
        """Resume a paused plan, and retry the steps that failed."""
        return cast(RunSummary, self._forward("resume", locals()))

    def acknowledge_drain(
        self,
        context: Context,
        plan_id: str,
        step: int,
        *,
        key: str,
        error: str | None = None,
    ) -> RunSummary:
        """Answer a drain or maintain step. An `error` fails the latter."""
        return cast(RunSummary, self._forward("acknowledge_drain", locals()))

    def get_run(
        self, context: Context, plan_id: str, *, after: int = 0
    ) -> Run:
        """Say how far a plan has come, with the steps changed since."""
        steps: dict[int, Doc] = {}
        while True:
            run = self._call(context, "get_run", plan_id=plan_id, after=after)
            for step in run["steps"]:
                steps.pop(step["id"], None)
                steps[step["id"]] = step
            after = run["revision"]
            if not run.pop("more"):
                return cast(Run, run | {"steps": list(steps.values())})

    def drain(
        self, context: Context, hosts: Sequence[str], **arguments: Any
    ) -> Moves:
        """Plan how to empty hosts. With `apply` and a `key`, begin to."""
        answer = self._call(context, "drain", hosts=list(hosts), **arguments)
        return cast(Moves, answer)

    def undrain(
        self, context: Context, hosts: Sequence[str], **arguments: Any
    ) -> Moves:
        """Like `drain`, to give hosts back and undo what emptied them."""
        answer = self._call(context, "undrain", hosts=list(hosts), **arguments)
        return cast(Moves, answer)

    def repair(self, context: Context, **arguments: Any) -> Moves:
        """Like `drain`, to evacuate forced-down hosts and fix broken rules."""
        return cast(Moves, self._call(context, "repair", **arguments))

    def rebalance(self, context: Context, **arguments: Any) -> Moves:
        """Like `drain`, to free whole hosts or even the load."""
        return cast(Moves, self._call(context, "rebalance", **arguments))

    def maintain(self, context: Context, **arguments: Any) -> Moves:
        """Like `drain`, to maintain `hosts` or `all_hosts` in waves."""
        return cast(Moves, self._call(context, "maintain", **arguments))

    def apply_plan(
        self,
        context: Context,
        plan_id: str,
        *,
        key: str,
        consent: Sequence[str] | None = None,
    ) -> Moves | Applied:
        """Begin to carry out a plan that was proposed."""
        return cast("Moves | Applied", self._forward("apply_plan", locals()))

    def audit(
        self,
        context: Context,
        *,
        levels: Sequence[str] = (),
        time_limit: float | None = None,
    ) -> Audit:
        """List broken rules, orphans and unlabelled hosts; check headroom."""
        return cast(Audit, self._forward("audit", locals()))

    def plan_stack(
        self,
        context: Context,
        stack: Mapping[str, Any],
        *,
        name: str | None = None,
        previous: Mapping[str, Any] | None = None,
        project: str | None = None,
        time_limit: float | None = None,
    ) -> Plan:
        """Say what Heat would do with a template, and where."""
        return cast(Plan, self._forward("plan_stack", locals()))

    def reserve_stack(
        self, context: Context, stack: Mapping[str, Any], **arguments: Any
    ) -> Decision:
        """For Heat's plug-in: plan an operation, and hold its room."""
        answer = self._call(context, "reserve_stack", stack=stack, **arguments)
        return cast(Decision, answer)

    def end_stack(
        self, context: Context, stack_id: str, **arguments: Any
    ) -> None:
        """For Heat's plug-in: give back what an operation has not used."""
        self._call(context, "end_stack", stack_id=stack_id, **arguments)

    def get_stack_moves(self, context: Context, stack_id: str) -> Doc:
        """For Heat's plug-in: list the `servers` that are being moved."""
        answer = self._call(context, "get_stack_moves", stack_id=stack_id)
        return cast(Doc, answer)

    def start_stack_server(
        self,
        context: Context,
        stack_id: str,
        path: str,
        flavor: str | None = None,
        server: str | None = None,
    ) -> Doc:
        """For Heat's plug-in: begin a create, or a resize to `flavor`.

        Unless it is `started`, the server must wait for others on its host.
        With `server`, tell the UUID of one that Nova built without a filter.
        """
        return cast(Doc, self._forward("start_stack_server", locals()))

    def filter_hosts(
        self,
        context: Context,
        *,
        server: str,
        project: str,
        size: Mapping[str, Any],
        hosts: Sequence[str],
        nodes: Sequence[str] | None = None,
        boot_from_volume: bool = False,
        hints: Mapping[str, Sequence[str]] | None = None,
        named: bool = False,
        image_properties: Mapping[str, str] | None = None,
        ports: Sequence[Mapping[str, Any]] | None = None,
        server_group: Mapping[str, Any] | None = None,
    ) -> Filtered:
        """Say which of Nova's candidates a server may use."""
        return cast(Filtered, self._forward("filter_hosts", locals()))

    def capacity(
        self,
        context: Context,
        *,
        manifest: Mapping[str, Any] | None = None,
        flavor: str | None = None,
        image: str | None = None,
        zones: list[str] | None = None,
        boot_from_volume: bool | None = None,
        project: str | None = None,
        time_limit: float | None = None,
        want: int | None = None,
    ) -> Capacity:
        """Count the copies of a manifest, or servers of a flavor, that fit."""
        return cast(Capacity, self._forward("capacity", locals()))

    def reserve(
        self,
        context: Context,
        manifest: Mapping[str, Any],
        *,
        key: str,
        project: str | None = None,
        ttl: float | None = None,
        time_limit: float | None = None,
        wait_for_room: float | None = None,
    ) -> Decision:
        """Plan a deployment and, if it fits, hold its room for `ttl` s."""
        return cast(Decision, self._forward("reserve", locals()))

    def release(self, context: Context, hold_id: str, *, key: str) -> Hold:
        """Release a hold. One that has ended stays as it is."""
        answer = self._call(context, "release", hold_id=hold_id, key=key)
        return cast(Hold, answer)

    def get_plan(self, context: Context, plan_id: str) -> Decision:
        return cast(Decision, self._call(context, "get_plan", plan_id=plan_id))

    def list_plans(
        self,
        context: Context,
        *,
        project: str | None = None,
        deployment: str | None = None,
    ) -> Iterator[PlanSummary]:
        """Yield the stored plans, newest first."""
        return self._items(
            context, "list_plans", project=project, deployment=deployment
        )

    def get_hold(self, context: Context, hold_id: str) -> Hold:
        return cast(Hold, self._call(context, "get_hold", hold_id=hold_id))

    def list_holds(
        self,
        context: Context,
        *,
        project: str | None = None,
        deployment: str | None = None,
    ) -> Iterator[Hold]:
        """Yield the active holds."""
        return self._items(
            context, "list_holds", project=project, deployment=deployment
        )

    def get_host(self, context: Context, name: str) -> Host:
        return cast(Host, self._call(context, "get_host", name=name))

    def list_hosts(self, context: Context) -> Iterator[Host]:
        return self._items(context, "list_hosts")

    def get_deployment(
        self,
        context: Context,
        name: str,
        *,
        project: str | None = None,
        outputs: bool = True,
    ) -> ShownDeployment:
        """Show a deployment. Without `outputs`, the cloud is not read."""
        return cast(ShownDeployment, self._forward("get_deployment", locals()))

    def list_deployments(
        self, context: Context, *, project: str | None = None
    ) -> Iterator[Deployment]:
        return self._items(context, "list_deployments", project=project)

    def list_orphans(
        self,
        context: Context,
        *,
        project: str | None = None,
        deployment: str | None = None,
    ) -> Iterator[Orphan]:
        """Yield a project's orphaned persistent disks."""
        return self._items(
            context, "list_orphans", project=project, deployment=deployment
        )

    def purge_orphan(
        self,
        context: Context,
        volume_id: str,
        *,
        key: str,
        project: str | None = None,
    ) -> Purged:
        """Delete an orphaned persistent disk, and its data."""
        return cast(Purged, self._forward("purge_orphan", locals()))

    def list_events(
        self,
        context: Context,
        *,
        project: str | None = None,
        after: int = 0,
        complete: bool = False,
    ) -> Iterator[Event]:
        """Yield the events past a sequence number, oldest first.

        With `complete`, raise NotFound if any may have been purged.
        """
        pages = self._pages(
            context, "list_events", project=project, after=after
        )
        for page in pages:
            if complete and after < (purged := page.get("purged", 0)):
                raise errors.NotFound(
                    f"events up to {purged} have been purged"
                )
            yield from page["items"]
            after = int(page["next"] or 0)

    def get_snapshot(
        self,
        context: Context,
        *,
        project: str | None = None,
        load: bool | None = None,
    ) -> Doc:
        """Return the cloud that a plan for the project would be made on."""
        pieces = self._items(
            context, "get_snapshot", project=project, load=load
        )
        return cast(Doc, json.loads("".join(pieces)))

    def get_status(self, context: Context) -> Status:
        return cast(Status, self._call(context, "get_status"))
