"""The RPC client, for other services and for the command line.

It runs inside Nova and Heat too, so it needs only oslo.messaging and leaves
the choice of oslo.service's backend to the program that imports it.
"""

import json
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent import futures
from typing import Any, Protocol, cast

import kombu.exceptions
import oslo_messaging

from bayplan.model import errors
from bayplan.model.answers import Applied as Applied
from bayplan.model.answers import Audit as Audit
from bayplan.model.answers import Capacity as Capacity
from bayplan.model.answers import Decision as Decision
from bayplan.model.answers import Deployment as Deployment
from bayplan.model.answers import Doc as Doc
from bayplan.model.answers import Event as Event
from bayplan.model.answers import Filtered as Filtered
from bayplan.model.answers import Hold as Hold
from bayplan.model.answers import HoldReceipt as HoldReceipt
from bayplan.model.answers import Host as Host
from bayplan.model.answers import Moves as Moves
from bayplan.model.answers import Orphan as Orphan
from bayplan.model.answers import Plan as Plan
from bayplan.model.answers import PlanSummary as PlanSummary
from bayplan.model.answers import Purged as Purged
from bayplan.model.answers import Run as Run
from bayplan.model.answers import RunSummary as RunSummary
from bayplan.model.answers import Scaled as Scaled
from bayplan.model.answers import ShownDeployment as ShownDeployment
from bayplan.model.answers import Status as Status

EXCHANGE = "bayplan"
VERSION = "1.0"
DEFAULT_REGION = "RegionOne"
DEFAULT_TIMEOUT = 30.0

_ERRORS: dict[str, type[errors.BayplanError]] = {
    error.__name__: error
    for error in vars(errors).values()
    if isinstance(error, type) and issubclass(error, errors.BayplanError)
}


class RequestContext(Protocol):
    def to_dict(self) -> Mapping[str, Any]: ...


Context = RequestContext | Mapping[str, Any]


def topic(region: str) -> str:
    return f"bayplan.{region}"


class Client:
    """Calls one region's engine. Make one and share it between threads.

    Every failure is a `bayplan.model.errors.BayplanError`. After
    `Unavailable` the call may or may not have run: repeat it with its key.
    A `project` is a name or an id, and defaults to the context's.
    """

    def __init__(
        self,
        transport: oslo_messaging.Transport,
        region: str = DEFAULT_REGION,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> None:
        self._region = region
        self._timeout = timeout
        target = oslo_messaging.Target(
            exchange=EXCHANGE, topic=topic(region), version=VERSION
        )
        self._rpc = oslo_messaging.get_rpc_client(transport, target, retry=1)
        self._overdue: futures.Future[Any] | None = None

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
        answer = self._call(
            context,
            "plan",
            manifest=manifest,
            project=project,
            time_limit=time_limit,
            remove_storage=remove_storage,
            make_room=make_room,
            per_host=per_host,
            move_protected=move_protected,
            **_intent(force, restart, recreate, skip_drain),
        )
        return cast(Plan, answer)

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
    ) -> Applied:
        """Plan, and begin to carry the plan out. Only a check needs no key."""
        answer = self._call(
            context,
            "apply",
            manifest=manifest,
            key=key,
            project=project,
            time_limit=time_limit,
            plan=plan,
            check=check,
            on_failure=on_failure,
            remove_storage=remove_storage,
            make_room=make_room,
            per_host=per_host,
            move_protected=move_protected,
            wait_for_room=wait_for_room,
            **_intent(force, restart, recreate, skip_drain),
        )
        return cast(Applied, answer)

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
    ) -> Scaled:
        """Bring a group to a `count`, or change it `by` some, as `apply`."""
        answer = self._call(
            context,
            "scale",
            deployment=deployment,
            group=group,
            count=count,
            by=by,
            key=key,
            project=project,
            time_limit=time_limit,
            check=check,
            force=force,
            skip_drain=skip_drain,
            remove_storage=remove_storage,
            on_failure=on_failure,
        )
        return cast(Scaled, answer)

    def rollback(
        self,
        context: Context,
        plan_id: str,
        *,
        key: str,
        time_limit: float | None = None,
        force: bool = False,
        skip_drain: bool = False,
    ) -> Applied:
        """Undo a deployment's latest plan, whether or not it has ended."""
        answer = self._call(
            context,
            "rollback",
            plan_id=plan_id,
            key=key,
            time_limit=time_limit,
            force=force,
            skip_drain=skip_drain,
        )
        return cast(Applied, answer)

    def cancel(
        self, context: Context, plan_id: str, *, key: str
    ) -> RunSummary:
        """Start no more of a plan's steps, and undo none."""
        answer = self._call(context, "cancel", plan_id=plan_id, key=key)
        return cast(RunSummary, answer)

    def resume(
        self, context: Context, plan_id: str, *, key: str
    ) -> RunSummary:
        """Go on with a paused plan, from the steps that failed."""
        answer = self._call(context, "resume", plan_id=plan_id, key=key)
        return cast(RunSummary, answer)

    def acknowledge_drain(
        self, context: Context, plan_id: str, step: int, *, key: str
    ) -> RunSummary:
        """Answer a drain notice: its server may now be stopped."""
        answer = self._call(
            context, "acknowledge_drain", plan_id=plan_id, step=step, key=key
        )
        return cast(RunSummary, answer)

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

    def repair(self, context: Context, **arguments: Any) -> Moves:
        """The same, to evacuate forced-down hosts and mend broken rules."""
        return cast(Moves, self._call(context, "repair", **arguments))

    def rebalance(self, context: Context, **arguments: Any) -> Moves:
        """The same, to free whole hosts or even the load."""
        return cast(Moves, self._call(context, "rebalance", **arguments))

    def apply_plan(
        self, context: Context, plan_id: str, *, key: str
    ) -> Moves | Applied:
        """Begin to carry out a plan that was proposed."""
        answer = self._call(context, "apply_plan", plan_id=plan_id, key=key)
        return cast(Moves | Applied, answer)

    def audit(
        self,
        context: Context,
        *,
        levels: Sequence[str] = (),
        time_limit: float | None = None,
    ) -> Audit:
        """List broken rules, orphans and bare hosts, and judge headroom."""
        answer = self._call(
            context, "audit", levels=list(levels), time_limit=time_limit
        )
        return cast(Audit, answer)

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
        answer = self._call(
            context,
            "plan_stack",
            stack=stack,
            name=name,
            previous=previous,
            project=project,
            time_limit=time_limit,
        )
        return cast(Plan, answer)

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
    ) -> Filtered:
        """Say which of Nova's candidates a server may use."""
        answer = self._call(
            context,
            "filter_hosts",
            server=server,
            project=project,
            size=size,
            hosts=hosts,
            nodes=nodes,
            boot_from_volume=boot_from_volume,
            hints=hints,
            named=named,
        )
        return cast(Filtered, answer)

    def capacity(
        self,
        context: Context,
        *,
        manifest: Mapping[str, Any] | None = None,
        flavor: str | None = None,
        zones: list[str] | None = None,
        boot_from_volume: bool | None = None,
        project: str | None = None,
        time_limit: float | None = None,
    ) -> Capacity:
        """Count the copies of a manifest, or servers of a flavor, that fit."""
        answer = self._call(
            context,
            "capacity",
            manifest=manifest,
            flavor=flavor,
            zones=zones,
            boot_from_volume=boot_from_volume,
            project=project,
            time_limit=time_limit,
        )
        return cast(Capacity, answer)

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
        answer = self._call(
            context,
            "reserve",
            manifest=manifest,
            key=key,
            project=project,
            ttl=ttl,
            wait_for_room=wait_for_room,
            time_limit=time_limit,
        )
        return cast(Decision, answer)

    def release(self, context: Context, hold_id: str, *, key: str) -> Hold:
        """Give a hold's room back. One that has ended stays as it is."""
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
        """Without its `outputs`, it needs no read of the cloud."""
        answer = self._call(
            context,
            "get_deployment",
            name=name,
            project=project,
            outputs=outputs,
        )
        return cast(ShownDeployment, answer)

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
        """Yield one project's persistent disks that were kept."""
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
        """Delete a persistent disk that was kept, and its data."""
        answer = self._call(
            context,
            "purge_orphan",
            volume_id=volume_id,
            key=key,
            project=project,
        )
        return cast(Purged, answer)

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
        self, context: Context, *, project: str | None = None
    ) -> Doc:
        """Return the cloud that a plan for the project would be made on."""
        pieces = self._items(context, "get_snapshot", project=project)
        return cast(Doc, json.loads("".join(pieces)))

    def get_status(self, context: Context) -> Status:
        return cast(Status, self._call(context, "get_status"))

    def _items(
        self, context: Context, method: str, **arguments: Any
    ) -> Iterator[Any]:
        for page in self._pages(context, method, **arguments):
            yield from page["items"]

    def _pages(
        self, context: Context, method: str, **arguments: Any
    ) -> Iterator[Doc]:
        marker = None
        while True:
            page = self._call(context, method, marker=marker, **arguments)
            yield page
            if (marker := page["next"]) is None:
                return

    def _call(self, context: Context, method: str, **arguments: Any) -> Any:
        if not isinstance(context, Mapping):
            context = context.to_dict()
        given = {k: v for k, v in arguments.items() if v is not None}
        timeout = self._timeout + _search_time(given.get("time_limit"))
        try:
            return self._call_within(timeout, dict(context), method, given)
        except Exception as error:
            raise self._translated(error, timeout) from None

    def _call_within(
        self, timeout: float, context: Doc, method: str, arguments: Doc
    ) -> Any:
        """Call on a thread: oslo.messaging waits for a broker for ever."""
        deadline = time.monotonic() + timeout
        # While one call is stuck, leave no more threads behind it.
        if stuck := self._overdue:
            stuck.exception(timeout)
        rpc = self._rpc.prepare(timeout=max(deadline - time.monotonic(), 0.01))
        outcome: futures.Future[Any] = futures.Future()

        def call() -> None:
            try:
                outcome.set_result(rpc.call(context, method, **arguments))
            except Exception as error:
                outcome.set_exception(error)

        threading.Thread(target=call, daemon=True).start()
        try:
            return outcome.result(deadline - time.monotonic())
        finally:
            if not outcome.done():
                self._overdue = outcome

    def _translated(
        self, error: Exception, timeout: float
    ) -> errors.BayplanError:
        # oslo.messaging adds the remote traceback to an error's text.
        if isinstance(error, oslo_messaging.RemoteError):
            kind = _ERRORS.get(error.exc_type, errors.BayplanError)
            return kind(error.value)
        if isinstance(error, errors.BayplanError):
            name = type(error).__name__.removesuffix("_Remote")
            return _ERRORS.get(name, errors.BayplanError)(*error.args)
        if isinstance(error, TimeoutError | oslo_messaging.MessagingTimeout):
            return errors.Unavailable(
                f"the engine of region {self._region} did not answer within "
                f"{timeout:g} s"
            )
        if isinstance(
            error,
            OSError
            | kombu.exceptions.KombuError
            | oslo_messaging.MessagingException,
        ):
            return errors.Unavailable(f"cannot reach the broker: {error}")
        if isinstance(error, TypeError | ValueError | RecursionError):
            return errors.InvalidInput(f"not plain JSON: {error}")
        return errors.BayplanError(f"the call failed: {error!r}")


def _intent(
    force: bool,
    restart: Sequence[str],
    recreate: Sequence[str],
    skip_drain: bool,
) -> Doc:
    return {
        "force": force,
        "restart": restart,
        "recreate": recreate,
        "skip_drain": skip_drain,
    }


def _search_time(time_limit: object) -> float:
    """A limit that makes no sense adds no wait; the engine will refuse it."""
    if isinstance(time_limit, int | float) and 0 < time_limit <= 86_400:
        return time_limit
    return 0
