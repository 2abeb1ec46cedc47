"""Reads and changes Nova's host aggregates."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass

from openstack.connection import Connection

from bayplan.model.fleet import Aggregate
from bayplan.openstack.api import Api, Guard, Json, Missing, unguarded

# The first microversion that returns an aggregate's UUID.
_MICROVERSION = "2.41"
_PATH = "/os-aggregates"


@dataclass(frozen=True, slots=True)
class NovaAggregate(Aggregate):
    """Its hosts are Nova's service hosts, which may have several nodes."""

    id: int = 0


class NovaAggregates:
    """Each method raises Unavailable if the call to Nova fails."""

    def __init__(
        self, connection: Connection, guard: Guard = unguarded
    ) -> None:
        self._nova = Api(
            connection, "compute", "Nova", _MICROVERSION, guard=guard
        )

    def read(self) -> list[NovaAggregate]:
        body = self._nova.get(_PATH)
        with self._nova.parsing():
            return [_aggregate(row) for row in body["aggregates"]]

    def create(self, name: str) -> NovaAggregate:
        body = self._nova.send("POST", _PATH, {"aggregate": {"name": name}})
        with self._nova.parsing():
            return _aggregate(body["aggregate"])

    def set_metadata(
        self, aggregate: NovaAggregate, metadata: Mapping[str, str]
    ) -> None:
        self._act(aggregate, set_metadata={"metadata": dict(metadata)})

    def add_host(self, aggregate: NovaAggregate, host: str) -> None:
        self._act(aggregate, add_host={"host": host})

    def remove_host(self, aggregate: NovaAggregate, host: str) -> None:
        with contextlib.suppress(Missing):
            self._act(aggregate, remove_host={"host": host})

    def delete(self, aggregate: NovaAggregate) -> None:
        with contextlib.suppress(Missing):
            self._nova.send("DELETE", f"{_PATH}/{aggregate.id}")

    def _act(self, aggregate: NovaAggregate, **action: Json) -> None:
        self._nova.send("POST", f"{_PATH}/{aggregate.id}/action", action)


def _aggregate(row: Json) -> NovaAggregate:
    # The response to a create has neither hosts nor metadata.
    metadata = row.get("metadata") or {}
    return NovaAggregate(
        row["name"],
        frozenset(row.get("hosts") or ()),
        {key: value or "" for key, value in metadata.items()},
        row["uuid"],
        int(row["id"]),
    )
