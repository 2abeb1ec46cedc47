"""The engine's memory of the store, which only a commit changes."""

import contextlib
import threading
from collections.abc import Iterator

from bayplan.model.deployment import DeploymentKey
from bayplan.model.ledger import Ledger
from bayplan.store.records import (
    Change,
    DeploymentRecord,
    HoldRecord,
    HoldState,
)
from bayplan.store.region import RegionStore


class Books:
    """Read `ledger()` freely. All else is for use inside `locked()`."""

    def __init__(self, store: RegionStore) -> None:
        self.store = store
        self.sequence = 0
        self.holds: dict[DeploymentKey, HoldRecord] = {}
        self.deployments: dict[DeploymentKey, DeploymentRecord] = {}
        self._ledger = Ledger()
        self._lock = threading.RLock()
        self._load()

    def ledger(self) -> Ledger:
        self.catch_up()
        return self._ledger

    def catch_up(self) -> None:
        """Find out what became of a commit that seemed to fail."""
        if self._in_doubt:
            with self._lock:
                if self._in_doubt:
                    self._load()

    @contextlib.contextmanager
    def locked(self) -> Iterator[Change]:
        """Become the one committer, with an empty change to fill in."""
        with self._lock:
            self.catch_up()
            yield Change(self.sequence)

    def commit(self, change: Change) -> None:
        try:
            self.store.commit(change)
            self._apply(change)
        except BaseException:
            # The database may have committed, and only its answer been lost.
            self._in_doubt = True
            raise

    def _load(self) -> None:
        contents = self.store.load()
        self.holds = {r.hold.deployment.key: r for r in contents.holds}
        self.deployments = {r.deployment.key: r for r in contents.deployments}
        ledger = Ledger().with_deployments(
            *(record.deployment for record in contents.deployments)
        )
        for record in contents.holds:
            ledger = ledger.with_hold(record.hold)
        self._ledger, self.sequence = ledger, contents.sequence
        self._in_doubt = False

    def _apply(self, change: Change) -> None:
        ledger = self._ledger
        for record in (*change.changed_holds, *change.new_holds):
            key = record.hold.deployment.key
            if record.state is HoldState.ACTIVE:
                self.holds[key] = record
                ledger = ledger.with_hold(record.hold)
            else:
                del self.holds[key]
                ledger = ledger.without_hold(key)
        for key, recorded in change.deployments.items():
            if recorded:
                self.deployments[key] = recorded
                ledger = ledger.with_deployments(recorded.deployment)
            else:
                del self.deployments[key]
                ledger = ledger.without_deployment(key)
        self._ledger, self.sequence = ledger, change.sequence
