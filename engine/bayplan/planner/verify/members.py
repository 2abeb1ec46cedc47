"""Finds what belongs to one rule without a pass over its whole deployment."""

import functools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Generic, TypeVar

from bayplan.model.cloud import Cloud
from bayplan.model.deployment import DeploymentKey
from bayplan.model.ledger import Slot
from bayplan.model.server import Server

_Item = TypeVar("_Item")


class Index(Generic[_Item]):
    """The items of a list, by a key."""

    def __init__(
        self, items: Sequence[_Item], key: Callable[[_Item], Hashable]
    ) -> None:
        self._items = items
        self._places: dict[Hashable, list[int]] = defaultdict(list)
        for at, item in enumerate(items):
            self._places[key(item)].append(at)

    def of(self, keys: Iterable[Hashable]) -> list[_Item]:
        """Return those with any of these keys, in the order of the list."""
        places = (at for key in set(keys) for at in self._places.get(key, ()))
        return [self._items[at] for at in sorted(places)]


def group_name(server: Server) -> str | None:
    return server.member.group if server.member else None


class Members:
    """A cloud's servers and slots by group, for many rules to share."""

    def __init__(self, cloud: Cloud) -> None:
        self._cloud = cloud
        self._servers: dict[DeploymentKey, Index[Server]] = {}
        self._slots: dict[DeploymentKey, Index[Slot]] = {}

    def servers(
        self, owner: DeploymentKey, groups: Iterable[str]
    ) -> list[Server]:
        if owner not in self._servers:
            servers = list(self._cloud.servers_of(owner))
            self._servers[owner] = Index(servers, group_name)
        return self._servers[owner].of(groups)

    def slots(self, owner: DeploymentKey, groups: Iterable[str]) -> list[Slot]:
        if (hold := self._cloud.ledger.holds.get(owner)) is None:
            return []
        if owner not in self._slots:
            self._slots[owner] = Index(hold.slots, lambda slot: slot.group)
        return self._slots[owner].of(groups)

    @functools.cached_property
    def slots_by_server_group(self) -> Index[Slot]:
        holds = self._cloud.ledger.holds.values()
        slots = [slot for hold in holds for slot in hold.slots]
        return Index(slots, lambda slot: slot.server_group)
