"""Keeps a member's credential while a deployment needs it, and no longer."""

import collections
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager

from oslo_concurrency import lockutils

from bayplan.formats import Doc
from bayplan.model.delegation import ROLE, Delegation, no_role
from bayplan.model.deployment import DeploymentKey
from bayplan.model.errors import (
    Busy,
    DelegationRequired,
    InvalidInput,
    Unavailable,
)
from bayplan.openstack.delegates import Delegates
from bayplan.service.state.region import Region
from bayplan.service.state.snapshot import RegionState


class Delegations:
    """Without `delegates`, the engine is taken to need none."""

    def __init__(self, region: Region, delegates: Delegates | None) -> None:
        self._region, self._delegates = region, delegates
        self._store = region.store.delegations
        self._kept = self._store.load()
        # Those that no call has yet changed anything with.
        self._unused: set[DeploymentKey] = set()
        # Calls under way. One may be about to start a run.
        self._calls = collections.Counter[DeploymentKey]()
        self._counting = threading.Lock()

    def of(self, key: DeploymentKey) -> Delegation | None:
        return self._kept.get(key)

    def require(self, key: DeploymentKey) -> None:
        """Raise InvalidInput without a role or a working credential."""
        if self._delegates:
            with self._lock(key):
                self._admit(self._delegates, key, None)

    def acting(
        self,
        key: DeploymentKey,
        offer: Doc | None,
        act: Callable[[], Doc],
        needed: bool = True,
    ) -> Doc:
        """Answer a call with `act`, once the engine can act in the project.

        `offer` is the call's `delegation`. An empty one says that the caller
        could give one.
        """
        if not self._delegates:
            return act()
        with self._counting:
            self._calls[key] += 1
        try:
            if needed or offer:
                with self._lock(key):
                    self._admit(self._delegates, key, offer)
            doc = act()
            if doc.get("changed", True) or doc.get("run"):
                self._unused.discard(key)
            return doc
        except Busy as error:
            # Busy says that nothing was done, so the API would delete it.
            kept = self._kept.get(key)
            if offer and kept and kept.id == offer.get("trust_id"):
                raise Unavailable(str(error)) from None
            raise
        finally:
            with self._counting:
                self._calls -= collections.Counter([key])

    def sweep(self) -> None:
        """End each delegation that has nothing left to do."""
        if not (self._delegates and self._kept):
            return
        state = self._region.snapshot()
        for key in list(self._kept):
            if key in self._unused or not _exists(state, key):
                with self._lock(key):
                    if self._is_spare(key):
                        self._replace(self._delegates, key, None)

    def _is_spare(self, key: DeploymentKey) -> bool:
        # Before the snapshot, which then has the run of any call that ended.
        if key in self._calls:
            return False
        state = self._region.snapshot()
        if _is_under_way(state, key):
            self._unused.discard(key)
            return False
        return key in self._unused or not _exists(state, key)

    def _is_idle(self, key: DeploymentKey) -> bool:
        """Say whether the call that asks is all that is under way."""
        if self._calls[key] > 1:
            return False
        return not _is_under_way(self._region.snapshot(), key)

    def _admit(
        self, delegates: Delegates, key: DeploymentKey, offer: Doc | None
    ) -> None:
        project, kept = key.project, self._kept.get(key)
        given = delegates.checked(project, _read(offer)) if offer else None
        rotates = given and not given.is_trust and self._is_idle(key)
        if (
            delegates.has_role(project)
            or (kept and not rotates and _works(delegates, project, kept))
            or (not given and delegates.has_role(project, afresh=True))
        ):
            # A run may be using the one on record, so that one stays.
            if given and given != kept:
                delegates.release(given)
            return
        if offer is None:
            raise InvalidInput(
                f"{no_role(project)}, or a member must call through Bayplan's "
                "API"
            )
        self._store.require_encryption()
        if not given:
            raise DelegationRequired(
                "Bayplan needs a member's trust or application credential to "
                f"act in project {project}",
                {
                    "project_id": project,
                    "trustee_user_id": delegates.trustee(),
                    "roles": [{"name": ROLE}],
                    "impersonation": False,
                },
            )
        self._replace(delegates, key, given)

    def _replace(
        self, delegates: Delegates, key: DeploymentKey, new: Delegation | None
    ) -> None:
        # Keystone first: if that fails, the record is there to try again.
        if (old := self._kept.get(key)) and old != new:
            delegates.release(old)
        self._store.put(key, new)
        if new:
            # One that replaces another is needed as much as that was.
            if not old:
                self._unused.add(key)
            self._kept[key] = new
        else:
            self._kept.pop(key, None)
            self._unused.discard(key)

    def _lock(self, key: DeploymentKey) -> AbstractContextManager[object]:
        name = repr((id(self), *key))
        lock: AbstractContextManager[object] = lockutils.internal_lock(name)
        return lock


def _is_under_way(state: RegionState, key: DeploymentKey) -> bool:
    return bool(state.runs_of(key) or state.waiting(key))


def _exists(state: RegionState, key: DeploymentKey) -> bool:
    """A record may outlive a first plan, only to keep its orphans."""
    record = state.deployments.get(key)
    return bool(record and (record.manifest or record.servers))


def _works(delegates: Delegates, project: str, kept: Delegation) -> bool:
    try:
        delegates.checked(project, kept)
    except InvalidInput:
        return False
    return True


def _read(offer: Doc) -> Delegation:
    if "trust_id" in offer:
        return Delegation(offer["trust_id"])
    credential = offer["application_credential"]
    return Delegation(credential["id"], credential["secret"])
