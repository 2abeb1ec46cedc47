"""The operators' RPC methods: those that move servers, and audit."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from bayplan.formats import Doc, move_plan
from bayplan.formats import move_request as request_format
from bayplan.model import window
from bayplan.model.campaign import (
    HOOK_TIMEOUT,
    LONGEST_WAIT,
    RETURN_TIMEOUT,
    Campaign,
)
from bayplan.model.consent import agreed
from bayplan.model.deployment import DeploymentKey
from bayplan.model.errors import Conflict, InvalidInput, NotFound
from bayplan.model.fleet import HOST
from bayplan.model.move_request import NO_PROJECT, MoveRequest
from bayplan.model.moves import (
    DEFAULT_MOVE_OPTIONS,
    MoveOptions,
    Purpose,
    RebalanceGoal,
)
from bayplan.planner import moves
from bayplan.planner.moves import move_requests
from bayplan.service.maintenance.moves import MoveManager
from bayplan.service.maintenance.recreation import RECREATE, RecreateManager
from bayplan.service.planning.calls import KeyedCall, earlier_answer
from bayplan.service.rpc import arguments
from bayplan.service.rpc.endpoints.base import BaseEndpoint
from bayplan.service.rpc.methods import call
from bayplan.service.rpc.policy import Caller


@dataclass
class MoveEndpoint(BaseEndpoint):
    move_manager: MoveManager
    # None over a snapshot, where nothing can be carried out.
    recreate_manager: RecreateManager | None

    @call
    def drain(
        self,
        caller: Caller,
        *,
        hosts: Sequence[str],
        level: str = HOST,
        per_host: int = DEFAULT_MOVE_OPTIONS.per_host,
        allow_downtime: bool = False,
        awkward: Sequence[str] = (),
        bend: Sequence[str] = (),
        move_protected: bool = False,
        time_limit: float | None = None,
        apply: bool = False,
        key: str | None = None,
        consent: Sequence[str] | None = None,
    ) -> Doc:
        if not hosts:
            raise InvalidInput("hosts: name at least one")
        options = MoveOptions(per_host, allow_downtime, move_protected)
        request = MoveRequest(Purpose.DRAIN, options)
        asked = [level, hosts, *([awkward, bend] if awkward or bend else ())]
        resolve = self._naming(level, hosts, awkward, bend)
        return self._answer(
            caller, request, time_limit, apply, key, consent, asked, resolve
        )

    @call
    def undrain(
        self,
        caller: Caller,
        *,
        hosts: Sequence[str],
        level: str = HOST,
        per_host: int = DEFAULT_MOVE_OPTIONS.per_host,
        allow_downtime: bool = False,
        move_protected: bool = False,
        time_limit: float | None = None,
        apply: bool = False,
        key: str | None = None,
        consent: Sequence[str] | None = None,
    ) -> Doc:
        if not hosts:
            raise InvalidInput("hosts: name at least one")
        options = MoveOptions(per_host, allow_downtime, move_protected)
        request = MoveRequest(Purpose.UNDRAIN, options)
        asked, resolve = [level, hosts], self._naming(level, hosts)
        return self._answer(
            caller, request, time_limit, apply, key, consent, asked, resolve
        )

    @call
    def repair(
        self,
        caller: Caller,
        *,
        hosts: Sequence[str] = (),
        rules: Sequence[str] = (),
        per_host: int = DEFAULT_MOVE_OPTIONS.per_host,
        allow_downtime: bool = False,
        move_protected: bool = False,
        time_limit: float | None = None,
        apply: bool = False,
        key: str | None = None,
        consent: Sequence[str] | None = None,
    ) -> Doc:
        options = MoveOptions(per_host, allow_downtime, move_protected)
        request = MoveRequest(Purpose.REPAIR, options, tuple(hosts) or None)

        def limited(request: MoveRequest) -> MoveRequest:
            cloud = self.planner.cloud()
            return move_requests.limited_to_rules(cloud, request, rules)

        asked, resolve = [hosts, rules], limited if rules else None
        return self._answer(
            caller, request, time_limit, apply, key, consent, asked, resolve
        )

    @call
    def rebalance(
        self,
        caller: Caller,
        *,
        aim: str | None = None,
        max_moves: int = 10,
        flavor: str | None = None,
        project: str | None = None,
        per_host: int = DEFAULT_MOVE_OPTIONS.per_host,
        move_protected: bool = False,
        time_limit: float | None = None,
        apply: bool = False,
        key: str | None = None,
        consent: Sequence[str] | None = None,
    ) -> Doc:
        policy = self.planner.cloud().policy
        goal = RebalanceGoal(aim or move_requests.default_goal(policy))
        room_for = move_requests.room_for(
            goal, flavor, lambda: self.project(caller, project)
        )
        request = MoveRequest(
            Purpose.REBALANCE,
            MoveOptions(per_host, False, move_protected),
            goal=goal,
            max_moves=max_moves,
            room_for=room_for,
        )
        asked = [aim, max_moves, *(room_for or ())]
        return self._answer(
            caller, request, time_limit, apply, key, consent, asked
        )

    @call
    def maintain(
        self,
        caller: Caller,
        *,
        hosts: Sequence[str] = (),
        level: str = HOST,
        all_hosts: bool = False,
        max_hosts: int | None = None,
        max_per: Mapping[str, int] | None = None,
        within: str | None = None,
        windows: Sequence[str] = (),
        time_zone: str = "UTC",
        hook_timeout: float | None = None,
        return_timeout: float | None = None,
        notice: float | None = None,
        per_host: int = DEFAULT_MOVE_OPTIONS.per_host,
        allow_downtime: bool = False,
        awkward: Sequence[str] = (),
        bend: Sequence[str] = (),
        move_protected: bool = False,
        time_limit: float | None = None,
        apply: bool = False,
        key: str | None = None,
        consent: Sequence[str] | None = None,
    ) -> Doc:
        if bool(hosts) == all_hosts:
            raise InvalidInput("give either hosts or all_hosts")
        window.next_open(windows, time_zone, self.region.now())
        campaign = Campaign(
            max_hosts,
            tuple(sorted((max_per or {}).items())),
            within=within,
            windows=tuple(windows),
            time_zone=time_zone,
            hook_timeout=_wait("hook_timeout", hook_timeout, HOOK_TIMEOUT),
            return_timeout=_wait(
                "return_timeout", return_timeout, RETURN_TIMEOUT
            ),
            notice=_wait("notice", notice, 0),
        )
        options = MoveOptions(per_host, allow_downtime, move_protected)
        request = MoveRequest(Purpose.MAINTAIN, options, campaign=campaign)
        asked = [level, hosts, request_format.dump(request), awkward, bend]
        request = dataclasses.replace(
            request,
            campaign=dataclasses.replace(campaign, time_limit=time_limit or 0),
        )
        resolve = self._naming(level, hosts, awkward, bend)
        return self._answer(
            caller, request, time_limit, apply, key, consent, asked, resolve
        )

    @call
    def audit(
        self,
        caller: Caller,
        *,
        levels: Sequence[str] = (),
        time_limit: float | None = None,
    ) -> Doc:
        budget = self.planner.budget(self.deadline(time_limit))
        self.tracker.require_fresh()
        self.tracker.refresh(thorough=True)
        cloud = self.planner.ports.everything_in(self.planner.cloud())
        return move_plan.write_audit(
            moves.audit(cloud, budget, levels or None)
        )

    @call
    def apply_plan(
        self,
        caller: Caller,
        *,
        plan_id: str,
        key: str,
        consent: Sequence[str] | None = None,
    ) -> Doc:
        recreate_manager = self._require_a_cloud()
        if (doc := self.region.store.plan(plan_id)) is None:
            raise NotFound(f"no plan {plan_id!r}")
        keyed = KeyedCall(
            NO_PROJECT, key, ["apply_plan", plan_id], caller.request_id
        )
        if doc.get("errand"):
            return self.move_manager.carry_out(keyed, doc, agreed(consent))
        if doc.get("automation") != RECREATE or doc["changed"]:
            raise Conflict(f"plan {plan_id} is not a proposal")
        deployment = DeploymentKey(doc["project"], doc["deployment"])
        return recreate_manager.recreate(
            keyed._replace(project=deployment.project), deployment
        )

    def _naming(
        self,
        level: str,
        hosts: Sequence[str],
        awkward: Sequence[str] = (),
        bend: Sequence[str] = (),
    ) -> Callable[[MoveRequest], MoveRequest]:
        """Return what looks a call's names up. No hosts means every host."""

        def resolve(request: MoveRequest) -> MoveRequest:
            fleet = self.tracker.snapshot().fleet
            names = (
                moves.hosts_in(fleet, level, hosts)
                if hosts
                else fleet.position
            )
            request = dataclasses.replace(
                request, hosts=tuple(sorted(set(names)))
            )
            if not (awkward or bend):
                return request
            cloud = self.planner.cloud()
            return move_requests.with_ways_out(cloud, request, awkward, bend)

        return resolve

    def _answer(
        self,
        caller: Caller,
        request: MoveRequest,
        time_limit: float | None,
        apply: bool,
        key: str | None,
        consent: Sequence[str] | None,
        asked: object,
        resolve: Callable[[MoveRequest], MoveRequest] | None = None,
    ) -> Doc:
        """With a key alone, the plan is stored, to be carried out later.

        A repeat is answered before `resolve`, since what it names may be gone.
        """
        deadline = self.deadline(time_limit)
        if apply:
            self._require_a_cloud()
        if key is None and apply:
            raise InvalidInput("key: this argument is required, to apply")
        if key is None:
            request = resolve(request) if resolve else request
            doc = move_plan.write(self.move_manager.plan(request, deadline))
            return doc | {"changed": False, "run": None}
        options = request_format.dump_options(
            dataclasses.replace(request.options, fenced=None)
        )
        keyed = KeyedCall(
            NO_PROJECT,
            key,
            [request.purpose, asked, options, apply],
            caller.request_id,
        )
        if resolve:
            with earlier_answer(self.region, keyed) as plan_id:
                if plan_id:
                    return self.region.plan_with_run(plan_id)
            request = resolve(request)
        return self.move_manager.decide(
            keyed, request, deadline, apply, agreed(consent)
        )

    def _require_a_cloud(self) -> RecreateManager:
        if self.recreate_manager is None:
            raise InvalidInput(
                "this engine runs over a snapshot, so it can only plan"
            )
        return self.recreate_manager


def _wait(name: str, seconds: float | None, default: float) -> float:
    return float(arguments.at_most(name, seconds, default, LONGEST_WAIT))
