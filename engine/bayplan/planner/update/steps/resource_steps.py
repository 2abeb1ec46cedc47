"""Steps that create, grow and release a member's ports and disk."""

import dataclasses
from typing import Any

from bayplan.model.project_resources import MemberResources
from bayplan.model.step import Action
from bayplan.planner.update.diff.pair import Pair
from bayplan.planner.update.steps.graph import After, Graph


class ResourceSteps:
    """Each method returns its last step or, if it wrote none, `after`."""

    def __init__(self, graph: Graph, pair: Pair) -> None:
        self._graph, self._pair, self._diff = graph, pair, pair.resource_diff
        # The desired resources. `create` fills in a new volume's zone.
        self.gets = pair.resource_diff.gets

    def reserve(self, after: After, listed: bool) -> After:
        if not self._diff.to_create.ports:
            return after
        to_create = (self._diff.to_create - self._diff.altered).ports
        ports = tuple(p for p in to_create if bool(p.addresses) == listed)
        reason = "it is to keep its addresses"
        return self._add(
            Action.RESERVE_ADDRESS, MemberResources(ports), after, reason
        )

    def readdress(self, after: After) -> After:
        reason = "an address of its port is no longer listed"
        return self._add(
            Action.RESERVE_ADDRESS, self._diff.altered, after, reason
        )

    def create(self, after: After, zone: str | None) -> After:
        if not self._diff.to_create:
            return after
        after = self.reserve(after, listed=False)
        if (volume := self._diff.to_create.volume) and not volume.orphan:
            volume = dataclasses.replace(volume, zone=zone)
            self.gets = MemberResources(self.gets.ports, volume)
        is_orphan = volume and volume.orphan
        reason = "it takes an orphan back" if is_orphan else "it needs a disk"
        return self._add(
            Action.PROVIDE_VOLUME, MemberResources((), volume), after, reason
        )

    def grow(self, after: After) -> After:
        if not (self.gets.volume and (size := self._diff.grows_to)):
            return after
        volume = dataclasses.replace(self.gets.volume, size_gb=size)
        grown = MemberResources((), volume)
        reason = f"its disk is to have {size:,} GB"
        return self._add(
            Action.GROW_VOLUME, grown, after, reason, reversible=False
        )

    def release(self, after: After) -> After:
        released = self._diff.released
        # Bayplan did not make a copy, even if that has served as the disk.
        copy = released.volume and released.volume.copy
        erases = self._diff.erases and not copy
        kept = "a copy is left alone" if copy else "it is kept as an orphan"
        after = self._add(
            Action.RELEASE_ADDRESS,
            MemberResources(released.ports),
            after,
            "its addresses are no longer wanted",
            reversible=False,
            final=True,
        )
        return self._add(
            Action.DELETE_VOLUME if erases else Action.KEEP_VOLUME,
            MemberResources((), released.volume),
            after,
            "storage is to be removed" if erases else kept,
            reversible=not erases,
            final=True,
        )

    def _add(
        self,
        action: Action,
        what: MemberResources,
        after: After,
        reason: str,
        **more: Any,
    ) -> After:
        if not what:
            return after
        pair = self._pair
        return self._graph.add(
            action,
            pair,
            None,
            after,
            reason,
            spec=pair.spec,
            member_resources=what,
            **more,
        )
