"""The RPC methods that make and read plans and holds."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from bayplan.formats import Doc
from bayplan.formats import hold as hold_format
from bayplan.formats import manifest as manifest_format
from bayplan.formats import plan as plan_format
from bayplan.model.deployment import DeploymentKey
from bayplan.model.errors import (
    Conflict,
    InvalidInput,
    NotFound,
    Unavailable,
)
from bayplan.model.plan_options import PlanOptions
from bayplan.planner.capacity import counting
from bayplan.service.deployments.holds import HoldManager
from bayplan.service.maintenance import plan_listing
from bayplan.service.maintenance.moves import MoveManager
from bayplan.service.notifications import events
from bayplan.service.planning import manager
from bayplan.service.planning.calls import WaitOptions
from bayplan.service.rpc import arguments, paging
from bayplan.service.rpc.endpoints.base import (
    BaseEndpoint,
    new_keyed_call,
    shown_plan,
)
from bayplan.service.rpc.methods import call
from bayplan.service.rpc.paging import DEFAULT_LIMIT
from bayplan.service.rpc.policy import Caller
from bayplan.store.records import HoldRecord, HoldState


@dataclass
class PlanEndpoint(BaseEndpoint):
    holds: HoldManager
    moves: MoveManager

    @call
    def plan(
        self,
        caller: Caller,
        *,
        manifest: Doc,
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
    ) -> Doc:
        options = PlanOptions(
            force,
            frozenset(restart),
            frozenset(recreate),
            skip_drain,
            remove_storage=remove_storage,
            make_room=self.room_options(
                caller, make_room, per_host, move_protected
            ),
            withheld=caller.withheld,
        )
        given = self.as_written(caller, manifest, project)
        request = self.request(given, time_limit, options)
        answer = self.planner.checked(request, caller.user)
        return shown_plan(caller, manager.written(answer.plan))

    @call
    def capacity(
        self,
        caller: Caller,
        *,
        manifest: Doc | None = None,
        flavor: str | None = None,
        image: str | None = None,
        zones: Sequence[str] = (),
        boot_from_volume: bool = False,
        project: str | None = None,
        time_limit: float | None = None,
        want: int | None = None,
    ) -> Doc:
        self.tracker.require_fresh()
        # Nobody else would be shown the hosts to add.
        want = want if caller.sees_hosts else None
        of_flavor = flavor or image or zones or boot_from_volume
        if manifest is not None and not of_flavor:
            written = self.as_written(caller, manifest, project)
            request = self.request(written, time_limit)
            self.planner.read_images(request.deployment)
            self.planner.read_ports(request.deployment)
            view = self.planner.view_for(request.deployment.project)
            budget = self.planner.budget(request.deadline, written.project)
            found = counting.of_deployment(
                view.cloud, request.deployment, budget, want
            )
        elif flavor and manifest is None:
            owner = self.project(caller, project)
            if not self.planner.images.read(owner, [image]):
                raise Unavailable(f"cannot read the image {image!r}")
            view = self.planner.view_for(owner)
            if image and view.cloud.image(image) is None:
                raise InvalidInput(f"image: no image {image!r}")
            budget = self.planner.budget(self.deadline(time_limit), owner)
            found = counting.of_flavor(
                view.cloud,
                owner,
                flavor,
                zones,
                boot_from_volume,
                image,
                (want, budget) if want else None,
            )
        else:
            raise InvalidInput(
                "give either a manifest, or a flavor with any image, zones "
                "and boot_from_volume"
            )
        shown = found if caller.sees_hosts else counting.for_tenant(found)
        return plan_format.write_capacity(shown)

    @call
    def reserve(
        self,
        caller: Caller,
        *,
        manifest: Doc,
        key: str,
        project: str | None = None,
        ttl: float | None = None,
        time_limit: float | None = None,
        wait_for_room: float | None = None,
    ) -> Doc:
        holds = self.conf.holds
        lifetime = arguments.at_most("ttl", ttl, holds.ttl, holds.max_ttl)
        deployment = self.as_written(caller, manifest, project)
        options = PlanOptions(withheld=caller.withheld)
        request = self.request(deployment, time_limit, options)
        seconds = [given and float(given) for given in (ttl, time_limit)]
        body = ["reserve", manifest_format.write(deployment), *seconds]
        keyed = new_keyed_call(caller, deployment.project, key, body)
        if wait_for_room:
            wait = WaitOptions(
                self.wait_limit(wait_for_room),
                request.deployment,
                options,
                ttl=lifetime,
            )
            body.append(float(wait_for_room))
            keyed = keyed._replace(wait=wait)
        plan = self.holds.reserve(keyed, request, lifetime)
        if wait_for_room:
            plan = self.region.plan_with_run(plan["id"])
        return shown_plan(caller, plan)

    @call
    def release(self, caller: Caller, *, hold_id: str, key: str) -> Doc:
        hold = self._hold(caller, hold_id).hold
        if self.region.snapshot().stacks.by_id(hold_id):
            raise Conflict("a stack's hold ends with its operation in Heat")
        body = ["release", hold_id]
        keyed = new_keyed_call(caller, hold.deployment.project, key, body)
        ended = self.holds.release(keyed, hold)
        return _shown_hold(caller, events.hold_doc(ended))

    @call
    def get_plan(self, caller: Caller, *, plan_id: str) -> Doc:
        plan = self.region.store.plan(plan_id)
        if not plan or not caller.sees(plan["project"]):
            raise NotFound(f"no plan {plan_id!r}")
        return shown_plan(caller, plan)

    @call
    def list_plans(
        self,
        caller: Caller,
        *,
        project: str | None = None,
        deployment: str | None = None,
        marker: str | None = None,
        limit: int = DEFAULT_LIMIT,
    ) -> Doc:
        before = None if marker is None else paging.number(marker)
        found = self.region.store.list_plans(
            caller.listing_for(project), deployment, before, limit + 1
        )
        summary = functools.partial(
            plan_listing.summary, self.region, self.moves
        )
        return paging.page(
            ((str(p.sequence), summary(p)) for p in found), limit
        )

    @call
    def get_hold(self, caller: Caller, *, hold_id: str) -> Doc:
        record = self._hold(caller, hold_id)
        return _shown_hold(caller, events.hold_doc(record))

    @call
    def list_holds(
        self,
        caller: Caller,
        *,
        project: str | None = None,
        deployment: str | None = None,
        marker: str | None = None,
        limit: int = DEFAULT_LIMIT,
    ) -> Doc:
        holds = self.region.snapshot().ledger.holds

        def show(key: DeploymentKey) -> Doc:
            state = {"state": HoldState.ACTIVE.value}
            return _shown_hold(caller, hold_format.write(holds[key]) | state)

        keys = [
            key
            for key, hold in holds.items()
            if deployment in (None, key.name) and not hold.running
        ]
        return paging.of_deployments(
            keys, caller.listing_for(project), marker, limit, show
        )

    def _hold(self, caller: Caller, hold_id: str) -> HoldRecord:
        record = self.region.store.hold(hold_id)
        stacks = self.region.snapshot().stacks
        if (stack := stacks.by_id(hold_id)) and stack.planned_hosts:
            hold = stacks.hold_of(stack)
            record = HoldRecord(hold, stack.request_id, frozenset())
        if not record or not caller.sees(record.hold.deployment.project):
            raise NotFound(f"no hold {hold_id!r}")
        return record


def _shown_hold(caller: Caller, doc: Doc) -> Doc:
    return doc if caller.sees_hosts else hold_format.for_tenant(doc)
