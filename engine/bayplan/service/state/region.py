"""Access to a region's state: snapshots to read, transactions to write."""

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from bayplan.formats import Doc
from bayplan.model.deployment import DeploymentKey
from bayplan.model.errors import Conflict, NotFound, Unavailable
from bayplan.model.run import Run
from bayplan.model.stack_record import StackPolicy
from bayplan.service.state.snapshot import RegionState
from bayplan.service.state.stack_cache import StackCache
from bayplan.service.state.transaction import Clock, Transaction
from bayplan.store.records import Change
from bayplan.store.region import RegionStore
from bayplan.tracker.tracker import Tracker

_Plan = TypeVar("_Plan")
_Result = TypeVar("_Result")

_MOST_ATTEMPTS = 10
# After this many lost races, a caller plans while other plans wait for it.
_RACES_BEFORE_PRIORITY = 2
# In seconds: how long they wait for one that has priority.
_PRIORITY_WAIT = 1.0


class Outdated(Exception):
    """The state has changed so that a plan has to be made again."""


class Region:
    """Only a transaction takes the lock, and it does no search or I/O."""

    def __init__(
        self,
        store: RegionStore,
        tracker: Tracker,
        now: Clock,
        stack_policy: StackPolicy,
    ) -> None:
        self.store, self.now = store, now
        # Set by each commit, for whoever has work that waits on one.
        self.changed = threading.Event()
        # For monitoring, which must work while the database is down.
        self.last_known = RegionState(StackCache(stack_policy))
        self._tracker = tracker
        self._lock, self._priority = threading.Lock(), threading.RLock()
        self._load()
        tracker.require_member_records()

    def snapshot(self) -> RegionState:
        """Return the committed state, or raise Unavailable if it is unsure."""
        self._require_leading()
        if self._unsure:
            with self._lock:
                self._recover()
        return self.last_known

    @contextlib.contextmanager
    def transaction(self) -> Iterator[Transaction]:
        """Commit whatever the block adds, unless it raises."""
        with self._lock:
            self._recover()
            tx = Transaction(self.last_known, self.store.region, self.now())
            yield tx
            if not tx.change.empty:
                self._commit(tx.change)

    def plan_and_commit(
        self,
        plan: Callable[[_Plan | None], _Plan],
        commit: Callable[[Transaction, _Plan], _Result],
        urgent: bool = False,
    ) -> _Result:
        """Plan without the lock; then recheck and commit under it.

        `commit` raises Outdated if the plan no longer holds. `plan` is then
        called again, with its last result in place of None. An `urgent` call
        never waits for a plan that has priority.
        """
        found = None
        for lost in range(_MOST_ATTEMPTS):
            with (
                contextlib.suppress(Outdated),
                contextlib.ExitStack() as priority,
            ):
                if lost >= _RACES_BEFORE_PRIORITY and not urgent:
                    # Or a stream of small plans could starve a large one.
                    self._take_priority(priority)
                found = plan(found)
                if not urgent:
                    self._take_priority(priority)
                with self.transaction() as tx:
                    return commit(tx, found)
        raise Conflict("the cloud keeps changing, so no plan holds: try again")

    def run(self, run_id: str) -> Run | None:
        """Return a run, from the database if it has ended."""
        return self.snapshot().runs.get(run_id) or self.store.runs.get(run_id)

    def plan_with_run(self, plan_id: str) -> Doc:
        if (doc := self.store.plan(plan_id)) is None:
            raise NotFound(f"plan {plan_id} has been purged")
        run = self.run(plan_id)
        return doc | {"run": run and self.snapshot().summary(run)}

    def _take_priority(self, priority: contextlib.ExitStack) -> None:
        if self._priority.acquire(timeout=_PRIORITY_WAIT):
            priority.callback(self._priority.release)

    def _commit(self, change: Change) -> None:
        for key, record in change.stacks.items():
            before = self.last_known.stacks.get(key)
            if record and before and record.templates is before.templates:
                change.same_templates.add(key)
        try:
            self.store.commit(change)
            self._publish(*self.last_known.after(change))
        except BaseException:
            # The database may have committed, and only its answer been lost.
            self._unsure = True
            raise
        finally:
            self.changed.set()

    def _require_leading(self) -> None:
        if self.store.deposed.is_set():
            raise Unavailable(f"this engine has given up {self.store.region}")

    def _recover(self) -> None:
        """Find out what became of a commit that seemed to fail."""
        self._require_leading()
        if self._unsure:
            self._load()

    def _load(self) -> None:
        before = self.last_known
        empty = RegionState(StackCache(before.stacks.policy))
        state, keys = empty.after(self.store.load())
        keys.update(before.ledger.deployments, before.ledger.holds)
        self._publish(state, keys)
        self._unsure = False

    def _publish(
        self, state: RegionState, affected: Iterable[DeploymentKey]
    ) -> None:
        for key in affected:
            if (members := state.members(key)) != self.last_known.members(key):
                self._tracker.set_members(key, members)
        self.last_known = state
