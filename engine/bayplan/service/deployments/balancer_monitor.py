"""Keeps load balancers' members up to date between steps and plans.

A deleted member's address may go to another project's server at once, so this
waits for no apply, and for no plan to end.
"""

import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from oslo_log import log

from bayplan.executor import balancer_members
from bayplan.executor.driver_api import BalancerMembers, Driver, Interrupted
from bayplan.model.addresses import Address
from bayplan.model.deployment import DeploymentKey
from bayplan.model.errors import BayplanError
from bayplan.model.ledger import Ledger
from bayplan.model.run import StepStatus
from bayplan.service.planning.manager import PlanningManager
from bayplan.service.state.region import Region
from bayplan.tracker.tracker import Tracker

LOG = log.getLogger(__name__)

# Seconds between checks while an API fails or a balancer is busy.
_FIRST_RETRY = 1.0
_LAST_RETRY = 10.0
# So that routine checks of many deployments do not delay a deletion.
_ROUTINE_PER_ROUND = 5
# Seconds between reads of addresses, and the most servers that one covers.
_POLL_INTERVAL = 2.0
_POLL_SIZE = 200


def balancing(
    region: Region,
    planner: PlanningManager,
    tracker: Tracker,
    key: DeploymentKey,
) -> BalancerMembers:
    """Return the balancers as they are once the current steps have ended."""
    state = region.snapshot()
    run, record = state.first_run(key), state.deployments.get(key)
    started = state.journal(run.id).having(StepStatus.STARTED) if run else []
    cloud = planner.cloud(key.project, state)
    recorded = {
        uuid: member
        for uuid, member in (record.members if record else {}).items()
        if not tracker.saw_deletion_of(uuid)
    }
    return balancer_members.of(cloud, key, started, recorded)


@dataclass
class _Watched:
    # Its servers at the last check.
    servers: frozenset[str]
    due: float
    # Whether something is known to have changed.
    urgent: bool = False
    retry: float = _FIRST_RETRY


class BalancerMonitor:
    """Checks a deployment when its servers or addresses change.

    Nova announces nothing when Neutron tells it of a changed or deleted port,
    so addresses are polled. Any other change is found each `interval`.
    """

    def __init__(
        self,
        region: Region,
        planner: PlanningManager,
        tracker: Tracker,
        driver: Driver,
        interval: float,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._region, self._planner, self._tracker = region, planner, tracker
        self._driver = driver
        self._interval, self._clock = interval, clock
        self._watched: dict[DeploymentKey, _Watched] = {}
        self._ledger = Ledger()
        self._balanced: set[DeploymentKey] = set()
        # By UUID: the deployment of each server that is watched.
        self._owners: dict[str, DeploymentKey] = {}
        self._notified: set[DeploymentKey] = set()
        self._lock = threading.Lock()
        # By UUID: each server's addresses, as last read.
        self._addresses: dict[str, frozenset[Address]] = {}
        # The servers whose turn to be read has yet to come.
        self._unpolled: list[str] = []
        self._poll_due = 0.0

    def on_server_action(self, server: str) -> None:
        """Note that Nova has acted on a server. Any thread may call this."""
        if key := self._owners.get(server):
            with self._lock:
                self._notified.add(key)

    def check(self) -> None:
        self._update_watched()
        now = self._clock()
        due = sorted(
            (each.due, key)
            for key, each in self._watched.items()
            if each.due <= now
        )
        urgent = [key for _, key in due if self._watched[key].urgent]
        routine = [key for _, key in due if not self._watched[key].urgent]
        for key in *urgent, *routine[:_ROUTINE_PER_ROUND]:
            self._check(key, self._watched[key])
        if now >= self._poll_due:
            self._poll()

    def _poll(self) -> None:
        """Read the next servers' addresses, whatever their projects."""
        queue = self._unpolled or list(self._owners)
        servers = [s for s in queue[:_POLL_SIZE] if s in self._owners]
        self._unpolled = queue[_POLL_SIZE:]
        try:
            found = self._driver.addresses(servers) if servers else {}
        except Interrupted:
            return
        except BayplanError as error:
            # The check that follows each `interval` warns of it.
            LOG.debug("Cannot read the members' addresses: %s", error)
            self._poll_due = self._clock() + _LAST_RETRY
            return
        now = self._clock()
        self._poll_due = now + _POLL_INTERVAL
        for server in servers:
            addresses = found.get(server, frozenset())
            # A first reading may differ from what the last check saw.
            if addresses != self._addresses.get(server):
                each = self._watched[self._owners[server]]
                each.urgent |= server in self._addresses
                each.due, self._addresses[server] = now, addresses

    def _update_watched(self) -> None:
        with self._lock:
            notified, self._notified = self._notified, set()
        cloud, now = self._planner.cloud(), self._clock()
        old, new = self._ledger, cloud.ledger
        if (
            new.deployments is not old.deployments
            or new.all_member_records is not old.all_member_records
        ):
            self._ledger = new
            self._balanced = set(self._with_balancers())
        changed = self._watched.keys() != self._balanced
        for key in self._watched.keys() - self._balanced:
            del self._watched[key]
        for key in self._balanced:
            servers = cloud.members.get(key, frozenset())
            each = self._watched.setdefault(key, _Watched(servers, now))
            if key in notified or servers != each.servers:
                changed |= servers != each.servers
                each.servers, each.due, each.urgent = servers, now, True
        if changed:
            self._owners = {
                server: key
                for key, each in self._watched.items()
                for server in each.servers
            }
            for server in self._addresses.keys() - self._owners.keys():
                del self._addresses[server]

    def _with_balancers(self) -> Iterator[DeploymentKey]:
        """Leave out held deployments, whose caller configures them."""
        for key, deployment in self._ledger.deployments.items():
            if any(group.balancer for group in deployment.groups.values()):
                record = self._region.snapshot().deployments.get(key)
                if record and record.managed:
                    yield key
        for key, member_records in self._ledger.all_member_records.items():
            if any(spec.balancer for spec in member_records.applied.values()):
                yield key

    def _check(self, key: DeploymentKey, each: _Watched) -> None:
        def wanted() -> BalancerMembers:
            return balancing(self._region, self._planner, self._tracker, key)

        try:
            done = self._driver.refresh_balancers(key, wanted)
        except Interrupted:
            return
        except Exception as error:
            # A failure in one project must not leave another's address listed.
            if each.retry == _FIRST_RETRY:
                LOG.warning(
                    "Cannot refresh the load balancers of %s yet: %s",
                    key.name,
                    error,
                    exc_info=not isinstance(error, BayplanError),
                )
            done = False
        if done:
            each.due = self._clock() + self._interval
            each.urgent, each.retry = False, _FIRST_RETRY
        else:
            each.due = self._clock() + each.retry
            each.retry = min(each.retry * 2, _LAST_RETRY)
