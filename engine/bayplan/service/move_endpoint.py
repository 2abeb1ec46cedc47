"""The RPC methods of day two, all of them for operators."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from bayplan.formats import Doc, moves
from bayplan.formats import errand as errand_format
from bayplan.model.consent import agreed
from bayplan.model.deployment import DeploymentKey
from bayplan.model.errand import NO_PROJECT, Errand
from bayplan.model.errors import Conflict, InvalidInput, NotFound
from bayplan.model.fleet import HOST
from bayplan.model.moves import USUAL, Aim, Purpose, Terms
from bayplan.planner import errands, repair
from bayplan.service.committer import Ticket
from bayplan.service.desk import Desk
from bayplan.service.mover import Mover
from bayplan.service.policy import Caller
from bayplan.service.reviver import RECREATE, Reviver
from bayplan.service.rpc import call


@dataclass
class MoveEndpoint(Desk):
    mover: Mover
    # None over a snapshot, where nothing can be carried out.
    reviver: Reviver | None

    @call
    def drain(
        self,
        caller: Caller,
        *,
        hosts: Sequence[str],
        level: str = HOST,
        per_host: int = USUAL.per_host,
        allow_downtime: bool = False,
        move_protected: bool = False,
        time_limit: float | None = None,
        apply: bool = False,
        key: str | None = None,
        consent: Sequence[str] | None = None,
    ) -> Doc:
        if not hosts:
            raise InvalidInput("hosts: name at least one")
        names = repair.hosts_in(self.tracker.snapshot().fleet, level, hosts)
        terms = Terms(per_host, allow_downtime, move_protected)
        errand = Errand(Purpose.DRAIN, terms, tuple(sorted(set(names))))
        return self._answer(
            caller, errand, time_limit, apply, key, consent, [level, hosts]
        )

    @call
    def repair(
        self,
        caller: Caller,
        *,
        hosts: Sequence[str] = (),
        rules: Sequence[str] = (),
        per_host: int = USUAL.per_host,
        allow_downtime: bool = False,
        move_protected: bool = False,
        time_limit: float | None = None,
        apply: bool = False,
        key: str | None = None,
        consent: Sequence[str] | None = None,
    ) -> Doc:
        terms = Terms(per_host, allow_downtime, move_protected)
        errand = Errand(Purpose.REPAIR, terms, tuple(hosts) or None)
        # A repeated call finds its rules mended, and must get its answer.
        if rules and not (key and self.books.store.receipt(NO_PROJECT, key)):
            cloud = self.adviser.view(NO_PROJECT, None).cloud
            errand = errands.mending(cloud, errand, rules)
        return self._answer(
            caller, errand, time_limit, apply, key, consent, [hosts, rules]
        )

    @call
    def rebalance(
        self,
        caller: Caller,
        *,
        aim: str | None = None,
        max_moves: int = 10,
        per_host: int = USUAL.per_host,
        move_protected: bool = False,
        time_limit: float | None = None,
        apply: bool = False,
        key: str | None = None,
        consent: Sequence[str] | None = None,
    ) -> Doc:
        policy = self.adviser.view(NO_PROJECT, None).cloud.policy
        errand = Errand(
            Purpose.REBALANCE,
            Terms(per_host, False, move_protected),
            aim=Aim(aim) if aim else errands.usual_aim(policy),
            max_moves=max_moves,
        )
        return self._answer(
            caller, errand, time_limit, apply, key, consent, [aim, max_moves]
        )

    @call
    def audit(
        self,
        caller: Caller,
        *,
        levels: Sequence[str] = (),
        time_limit: float | None = None,
    ) -> Doc:
        budget = self.adviser.budget(self.deadline(time_limit))
        self.tracker.require_fresh()
        self.tracker.refresh(thorough=True)
        cloud = self.adviser.view(NO_PROJECT, None).cloud
        return moves.write_audit(repair.audit(cloud, budget, levels or None))

    @call
    def apply_plan(
        self,
        caller: Caller,
        *,
        plan_id: str,
        key: str,
        consent: Sequence[str] | None = None,
    ) -> Doc:
        reviver = self._require_a_cloud()
        if (doc := self.books.store.plan(plan_id)) is None:
            raise NotFound(f"no plan {plan_id!r}")
        ticket = Ticket(
            NO_PROJECT, key, ["apply_plan", plan_id], caller.request_id
        )
        if doc.get("errand"):
            return self.mover.carry_out(ticket, doc, agreed(consent))
        if doc.get("automation") != RECREATE or doc["changed"]:
            raise Conflict(f"plan {plan_id} is not a proposal")
        deployment = DeploymentKey(doc["project"], doc["deployment"])
        return reviver.revive(
            ticket._replace(project=deployment.project), deployment
        )

    def _answer(
        self,
        caller: Caller,
        errand: Errand,
        time_limit: float | None,
        apply: bool,
        key: str | None,
        consent: Sequence[str] | None,
        asked: object,
    ) -> Doc:
        """With a key alone, the plan is stored, to be carried out later."""
        deadline = self.deadline(time_limit)
        if apply:
            self._require_a_cloud()
        if key is None and apply:
            raise InvalidInput("key: this argument is required, to apply")
        if key is None:
            doc = moves.write(self.mover.plan(errand, deadline))
            return doc | {"changed": False, "run": None}
        terms = errand_format.dump_terms(
            dataclasses.replace(errand.terms, fenced=None)
        )
        ticket = Ticket(
            NO_PROJECT,
            key,
            [errand.purpose, asked, terms, apply],
            caller.request_id,
        )
        return self.mover.decide(
            ticket, errand, deadline, apply, agreed(consent)
        )

    def _require_a_cloud(self) -> Reviver:
        if self.reviver is None:
            raise InvalidInput(
                "this engine runs over a snapshot, so it can only plan"
            )
        return self.reviver
