"""Keeps each project within what it may hold, and the backlog in bounds."""

import dataclasses
import math
from collections import Counter
from collections.abc import Callable, Iterable

from oslo_config import cfg
from oslo_log import log

from bayplan.conf.units import DAY
from bayplan.model.cloud import Cloud
from bayplan.model.deployment import DeploymentKey
from bayplan.model.errors import Busy, Conflict, TooLarge
from bayplan.model.fleet import Fleet
from bayplan.model.ledger import Hold, Ledger
from bayplan.model.move_request import NO_PROJECT
from bayplan.model.plan import Plan
from bayplan.model.resources import MEMORY_MB, PCPU, VCPU
from bayplan.model.run import Run, RunStatus
from bayplan.planner import suitable_hosts
from bayplan.service.planning import decisions
from bayplan.service.planning.calls import KeyedCall
from bayplan.service.planning.manager import PlanningManager
from bayplan.service.state.region import Region
from bayplan.service.state.snapshot import RegionState

LOG = log.getLogger(__name__)

# Seconds between samples of what is held, and the most that a sample covers.
INTERVAL = 5.0
_LONGEST_GAP = 300.0
_NEGLIGIBLE = 1e-4
# A rollback is left to end: what it holds is room for what was there.
_KEEPING = RunStatus.RUNNING, RunStatus.PAUSED
# Disk is left out: shared storage counts once for each host.
_MEASURES = ((VCPU, PCPU), (MEMORY_MB,))


class ProjectLimits:
    """`unsent` says how many events are waiting for the broker."""

    def __init__(
        self,
        conf: cfg.ConfigOpts,
        region: Region,
        planner: PlanningManager,
        unsent: Callable[[], int],
    ) -> None:
        self._conf, self._unsent = conf, unsent
        self._region, self._planner = region, planner
        # Each project's share, averaged with a memory of a day.
        self._averages: dict[str, float] = {}
        self._looked_at = region.now().timestamp()
        self._totals = Fleet(), Counter[str]()

    def check_deployment(
        self, state: RegionState, call: KeyedCall, key: DeploymentKey
    ) -> None:
        """Raise unless a deployment may be given a hold or a run."""
        limits, ledger = self._conf.limits, state.ledger
        if self._unsent() >= limits.unsent_events:
            raise Busy(
                "the engine is busy: too many of its events are still to be "
                "sent. Try again later"
            )
        if not call.limited or key in ledger.holds:
            return
        held = {k for k in ledger.holds if k.project == key.project}
        if len(held) >= limits.project_holds:
            raise Conflict(
                f"the project has {len(held):,} holds and plans under way, "
                "which is the limit: wait for one, or end it"
            )
        if key not in ledger.deployments:
            known = held.union(
                k for k in ledger.deployments if k.project == key.project
            )
            if len(known) >= limits.project_deployments:
                raise Conflict(
                    f"the project has {len(known):,} deployments, which is "
                    "the limit: delete one"
                )

    def check_waiting(
        self, state: RegionState, call: KeyedCall, plan: Plan
    ) -> None:
        """Raise if a request would wait, and too many others do."""
        if not decisions.will_wait(call, plan):
            return
        others = sum(
            run.deployment.project == plan.project
            and run.deployment.name != plan.deployment
            for run in state.runs.values()
            if run.waiting
        )
        if others >= self._conf.limits.project_waiting:
            raise Conflict(
                f"the project has {others} requests waiting, which is the "
                "limit"
            )

    def check_average(self, call: KeyedCall, project: str) -> None:
        """Raise unless the project may hold any more room."""
        if call.limited and self._is_greedy(project):
            raise Conflict(
                "the project has kept too much room unused over the last "
                "day: release its holds, and try again in some hours"
            )

    def check_hold(self, call: KeyedCall, cloud: Cloud, hold: Hold) -> None:
        """Raise unless the project may have this hold, beside its others."""
        limits, project = self._conf.limits, hold.deployment.project
        if not call.limited:
            return
        self.check_average(call, project)
        others = [
            each
            for key, each in cloud.ledger.holds.items()
            if key.project == project and key != hold.deployment.key
        ]
        most = f"{limits.project_share:.0%} of the cloud"
        if not self._is_too_much(cloud, [hold, *others]):
            return
        if self._is_too_much(cloud, [hold]):
            raise TooLarge(f"a project may hold no more than {most} at once")
        raise Conflict(
            f"with its other holds, the project would hold over {most}: fill "
            "or release some"
        )

    def check(self) -> None:
        """Sample what projects hold, and cancel runs that hold too long."""
        cloud = self._planner.cloud()
        now = self._region.now().timestamp()
        gap = min(max(now - self._looked_at, 0), _LONGEST_GAP)
        self._looked_at, kept = now, math.exp(-gap / DAY)
        holds: dict[str, list[Hold]] = {}
        for key, hold in cloud.ledger.holds.items():
            holds.setdefault(key.project, []).append(hold)
        averages = {
            project: average * kept
            for project, average in self._averages.items()
            if average > _NEGLIGIBLE or project in holds
        }
        for project in holds.keys() - {NO_PROJECT}:
            more = self._share(cloud, holds[project]) * (1 - kept)
            averages[project] = averages.get(project, 0) + more
        self._averages = averages
        for run in self._region.snapshot().runs.values():
            if why := self._overstayed(run, cloud.ledger):
                self._cancel(run, why)

    def _overstayed(self, run: Run, ledger: Ledger) -> str | None:
        hold = ledger.holds.get(run.deployment.key)
        holding = hold and hold.slots
        if run.status not in _KEEPING or run.stopping or not holding:
            return None
        if self._is_greedy(run.deployment.project):
            return "its project had kept too much room unused"
        still = (self._region.now() - run.updated_at).total_seconds()
        paused = run.status is RunStatus.PAUSED
        if paused and still > self._conf.limits.max_pause:
            return "it had been paused for too long"
        return None

    def _cancel(self, run: Run, why: str) -> None:
        with self._region.transaction() as tx:
            if tx.state.runs.get(run.id) is run:
                told = f"The rest was given up, to free its room: {why}."
                tx.runs.cancel(run, remaining=(told,))
                LOG.warning("Cancelled plan %s: %s", run.id, why)

    def _is_greedy(self, project: str) -> bool:
        most: float = self._conf.limits.project_average_share
        return self._averages.get(project, 0) > most

    def _is_too_much(self, cloud: Cloud, holds: list[Hold]) -> bool:
        limits = self._conf.limits
        return bool(
            sum(len(hold.slots) for hold in holds) > limits.project_slots
            and self._share(cloud, holds) > limits.project_share
        )

    def _share(self, cloud: Cloud, holds: list[Hold]) -> float:
        """Return the share held. A host held exclusively counts in full."""
        fleet = cloud.fleet.origin
        if self._totals[0] is not fleet:
            self._totals = fleet, _capacity(fleet, fleet.position)
        closed = _closed_by(cloud, holds)
        held, totals = _capacity(fleet, closed), self._totals[1]
        for hold in holds:
            for slot in hold.slots:
                if slot.host not in closed:
                    held.update(slot.resources)
        return max(
            sum(held[n] for n in names) / (sum(totals[n] for n in names) or 1)
            for names in _MEASURES
        )


def _closed_by(cloud: Cloud, holds: list[Hold]) -> set[str]:
    """Return the hosts that are exclusive only because of these holds."""
    keys = [hold.deployment.key for hold in holds]
    ledger = Ledger(holds=dict(zip(keys, holds, strict=True)))
    if not ledger.with_exclusive_rules:
        return set()
    claimed = suitable_hosts.exclusive_hosts(
        dataclasses.replace(cloud, ledger=ledger)
    )
    in_use = (s.hosts for key in keys for s in cloud.servers_of(key))
    return claimed.difference(*in_use)


def _capacity(fleet: Fleet, hosts: Iterable[str]) -> Counter[str]:
    total: Counter[str] = Counter()
    for name in hosts:
        for resource, inventory in fleet[name].inventories.items():
            total[resource] += inventory.capacity
    return total
