"""Check each step before it starts, as the cloud may have changed."""

import dataclasses
from collections.abc import Callable, Iterator

from bayplan.executor import refused_hosts
from bayplan.executor.driver_api import NeedsReplan, StepFailed
from bayplan.executor.journal import Journal
from bayplan.executor.move_journal import under_way
from bayplan.model.cloud import Cloud
from bayplan.model.fleet import HostState
from bayplan.model.moves import Move
from bayplan.model.run import JournalEntry, Run, StepStatus
from bayplan.model.step import Action, Step
from bayplan.planner import rollback_hosts
from bayplan.planner.moves import move_requests
from bayplan.planner.verify import hardware, preconditions
from bayplan.service.planning.manager import PlanningManager
from bayplan.service.runs import hardware_checks
from bayplan.service.state.region import Region
from bayplan.service.state.snapshot import RegionState
from bayplan.tracker.tracker import Tracker

_ARRIVALS = (Action.CREATE, Action.MIGRATE)


class Preconditions:
    def __init__(
        self, region: Region, planner: PlanningManager, run: Run
    ) -> None:
        self._region, self._planner, self._run = region, planner, run

    def check(self, entry: JournalEntry) -> None:
        """Raise NeedsReplan if a step should not begin."""
        step = entry.step
        if isinstance(step, Move):
            for why in self._move_faults(step, undoing=bool(entry.undoes)):
                raise NeedsReplan("the move no longer suits", why)
        elif (
            step.action in _ARRIVALS
            and step.host
            and not entry.undoes
            and (host_fault := self.host_fault(step, step.host))
        ):
            raise NeedsReplan("its host no longer suits", host_fault)

    def hardware_fault(
        self,
        entry: JournalEntry,
        tracker: Tracker,
        sleep: Callable[[float, str], None],
    ) -> str | None:
        """Read hosts again, and say which arrival there would fail.

        Each step of a rollback can find another host, so it answers only for
        itself.
        """
        step, cloud = entry.step, self._cloud()
        if not cloud.fleet.has_claims:
            return None
        if entry.undoes:
            step = dataclasses.replace(step, key=entry.server)
            slot = rollback_hosts.arrival(cloud, step)
            step = dataclasses.replace(step, takes=slot)
        journal = Journal() if entry.undoes else self._journal()
        for host in hardware_checks.hosts_at_stake(cloud, journal, step):
            chain = hardware_checks.chain(journal, step, host)
            # A step that is under way may or may not have made its claim.
            busy = any(each.status is StepStatus.STARTED for each in chain)
            if busy and host != step.host:
                continue
            later = [e.step for e in chain if e.status is StepStatus.PENDING]
            misfit = hardware_checks.misfit(
                tracker, self._cloud, host, step, later, sleep
            )
            if misfit and (
                host == step.host
                or chain == hardware_checks.chain(self._journal(), step, host)
            ):
                return hardware.misfit(misfit, host)
        return None

    def _journal(self) -> Journal:
        return self._region.snapshot().journal(self._run.id)

    def require_original(self, key: str) -> None:
        """Raise StepFailed if a replacement's original cannot take over."""
        cloud = self._cloud()
        if (server := cloud.servers.get(key)) is None:
            why = "has been deleted"
        elif server.state == "error":
            why = "is in ERROR"
        elif server.host in cloud.fleet and (
            cloud.fleet[server.host or ""].state is HostState.DOWN
        ):
            why = "is on a host that is down"
        else:
            return
        raise StepFailed(f"its original {key} {why}; force it to go on")

    def needs_another_host(self, entry: JournalEntry) -> bool:
        """Say whether a rollback would put a server on a drained host."""
        step = dataclasses.replace(entry.step, key=entry.server)
        return rollback_hosts.is_barred(self._cloud(), step)

    def other_arrivals(self, state: RegionState, step: Step) -> list[Step]:
        journal = state.journal(self._run.id)
        return [
            each.step
            for status in (StepStatus.STARTED, StepStatus.PENDING)
            for each in journal.having(status)
            if each.step.action in rollback_hosts.ARRIVALS
            and each.step.server != step.server
        ]

    def another_host(
        self, entry: JournalEntry, others: list[Step]
    ) -> str | None:
        step = dataclasses.replace(entry.step, key=entry.server)
        manifest = self._run.previous or self._run.deployment
        return rollback_hosts.choose(
            self._cloud(), manifest, step, others, refused_hosts.of(entry)
        )

    def host_fault(self, step: Step, host: str) -> str | None:
        """Say why a deployment's own server may not be on a host."""
        run, state = self._run, self._region.snapshot()
        image = step.spec.image if step.spec else None
        self._planner.images.require(run.deployment.project, image)
        self._planner.ports.require(run.deployment.project, [step])
        started = state.journal(run.id).having(StepStatus.STARTED)
        others = [
            each.step
            for each in started
            if each.step.action in _ARRIVALS
            and each.step.id != step.id
            and not isinstance(each.step, Move)
        ]
        found = preconditions.step_faults(
            self._cloud(), run.deployment, step, host, others
        )
        return next(found, None)

    def _move_faults(self, move: Move, undoing: bool) -> Iterator[str]:
        if move.shelved and move.action is Action.MIGRATE:
            # The server is shelved until this step ends, so never refuse it.
            return
        self._planner.ports.require(self._run.deployment.project, [move])
        others = under_way(self._region.snapshot().journals.values())
        others.remove(move)
        cloud, request = self._cloud(), self._run.move_request
        if request and move.source in move_requests.reopened(cloud, request):
            yield f"{move.source} has been enabled again"
        ledger = cloud.ledger.without_hold(self._run.deployment.key)
        if not (request or undoing):
            # Moves that make room were planned under the new manifest.
            ledger = ledger.with_deployments(self._run.deployment)
        cloud = dataclasses.replace(cloud, ledger=ledger)
        bent = request.options.bend if request else ()
        yield from preconditions.move_faults(cloud, move, others, bent)

    def _cloud(self) -> Cloud:
        return self._planner.cloud(self._run.deployment.project)
