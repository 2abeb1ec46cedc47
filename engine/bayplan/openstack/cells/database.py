"""Queries the cell databases, with an account that can only read."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from bayplan.model.errors import InvalidInput, Unavailable
from bayplan.model.hardware.claim import Claim
from bayplan.model.hardware.host import Hardware, Tags
from bayplan.openstack.cells import numa, objects, pci
from bayplan.tracker.source import (
    FAILED_READ_REST,
    HardwareRead,
    HardwareWanted,
    Unreadable,
)

_OPTION = "[tracker] cell_database"
_HOSTS_PER_QUERY = 500
_TIMEOUTS = {"connect_timeout": "3", "read_timeout": "10"}


def _table(name: str, *columns: str) -> sa.TableClause:
    return sa.table(name, *map(sa.column, (*columns, "deleted")))


_NODES = _table(
    "compute_nodes",
    "id",
    "uuid",
    "host",
    "hypervisor_hostname",
    "numa_topology",
    "pci_stats",
)
_DEVICES = _table("pci_devices", "compute_node_id", *pci.DeviceRow._fields)
_SERVERS = _table("instances", "uuid", "host", "node")
_EXTRA = _table(
    "instance_extra", "instance_uuid", "numa_topology", "migration_context"
)


class CellDatabases:
    """Connects on first use. For one thread at a time."""

    def __init__(self, urls: Sequence[str]) -> None:
        self._databases = list(map(_Database, filter(None, urls)))

    def __len__(self) -> int:
        return len(self._databases)

    def read(
        self, hosts: Sequence[HardwareWanted]
    ) -> Mapping[str, HardwareRead | Unreadable | Unavailable]:
        found: dict[str, HardwareRead | Unreadable | Unavailable] = {}
        fault = None
        for database in self._databases:
            rest = [each for each in hosts if each.host.name not in found]
            try:
                for start in range(0, len(rest), _HOSTS_PER_QUERY):
                    batch = rest[start : start + _HOSTS_PER_QUERY]
                    found.update(database.read(batch))
            except Unavailable as error:
                fault = error
        if fault:
            return {each.host.name: fault for each in hosts} | found
        return found

    def close(self) -> None:
        for database in self._databases:
            database.engine.dispose()


class _Database:
    def __init__(self, connection: str) -> None:
        try:
            url = sa.make_url(connection)
            # An @ in the password would put a part of it in the host's name.
            if connection.count("@") > 1:
                raise ValueError
            options = {}
            if url.get_backend_name() in ("mysql", "mariadb"):
                url = url.update_query_dict({**_TIMEOUTS, **url.query})
            if url.get_backend_name() != "sqlite":
                # So that a host's rows are all of one moment.
                options["isolation_level"] = "REPEATABLE READ"
            self.engine = sa.create_engine(url, pool_pre_ping=True, **options)
        except (sa.exc.ArgumentError, ValueError):
            raise InvalidInput(
                f"{_OPTION} is not a database URL, such as "
                "mysql+pymysql://USER:PASSWORD@HOST/nova_cell1, with %40 for "
                "any other @"
            ) from None
        except ImportError as error:
            raise InvalidInput(f"{_OPTION} needs a driver: {error}") from None
        self._name = url.set(query={}).render_as_string(hide_password=True)
        self._fault, self._rest_until = "", 0.0
        self._seen: dict[str, Mapping[pci.Key, Tags]] = {}

    def read(
        self, hosts: Sequence[HardwareWanted]
    ) -> Iterator[tuple[str, HardwareRead | Unreadable]]:
        by_uuid = {each.host.uuid: each for each in hosts}
        visitors = {key for each in hosts for key in each.visitors}
        nodes, device_rows, server_rows = self._query(by_uuid, visitors)
        devices, servers = defaultdict(list), defaultdict(list)
        for row in device_rows:
            devices[row.compute_node_id].append(pci.DeviceRow._make(row[1:]))
        for row in server_rows:
            servers[row.host, row.node].append(row)
        by_key = {row.uuid: row for row in server_rows}
        for node in nodes:
            wanted = by_uuid[node.uuid]
            here = servers[node.host, node.hypervisor_hostname]
            others = (by_key.get(key) for key in wanted.visitors)
            rows = [_server(row, True) for row in here]
            rows += [_server(r, False) for r in others if r and r not in here]
            yield wanted.host.name, self._host(node, devices[node.id], rows)

    def _host(
        self,
        node: sa.Row[Any],
        device_rows: Sequence[pci.DeviceRow],
        servers: Sequence[numa.ServerRow],
    ) -> HardwareRead | Unreadable:
        try:
            host = numa.of_host(node.numa_topology)
            claims = numa.claims(host, servers)
            seen = self._seen.get(node.uuid, {})
            devices = pci.read(node.pci_stats, device_rows, seen)
        except objects.Unknown as error:
            return Unreadable(f"Nova's {error}")
        except (
            ArithmeticError,
            AttributeError,
            LookupError,
            TypeError,
            ValueError,
        ):
            return Unreadable("Nova's rows are not in a known form")
        self._seen[node.uuid] = devices.seen
        for key, taken in devices.taken.items():
            claims[key] = claims.get(key, Claim())._replace(pci=taken)
        pack = False if host.ranked else None
        hardware = Hardware(host.cells, devices.pools, pack, devices.exact)
        return HardwareRead(hardware, claims)

    def _query(
        self, uuids: Collection[str | None], visitors: Collection[str]
    ) -> tuple[Sequence[sa.Row[Any]], ...]:
        if (began := time.monotonic()) < self._rest_until:
            raise Unavailable(self._fault)
        try:
            with self.engine.connect() as connection:
                query = _live(_NODES, _NODES.c.uuid.in_(list(uuids)))
                nodes = connection.execute(query).all()
                ids = [node.id for node in nodes]
                query = _live(_DEVICES, _DEVICES.c.compute_node_id.in_(ids))
                devices = connection.execute(query).all()
                query = _servers({node.host for node in nodes}, visitors)
                return nodes, devices, connection.execute(query).all()
        # A driver raises TypeError for an option in the URL that it lacks.
        except (sa.exc.SQLAlchemyError, OSError, TypeError) as error:
            # The driver's own error has no statement, and no password.
            cause = getattr(error, "orig", None) or type(error).__name__
            self._fault = f"the cell database {self._name} failed: {cause}"
            now = time.monotonic()
            self._rest_until = now + FAILED_READ_REST * (now - began)
            raise Unavailable(self._fault) from None


def _live(
    table: sa.TableClause, where: sa.ColumnElement[bool]
) -> sa.Select[Any]:
    columns = (column for column in table.c if column.name != "deleted")
    return sa.select(*columns).where(table.c.deleted == 0, where)


def _servers(hosts: Collection[str], keys: Collection[str]) -> sa.Select[Any]:
    servers, extra = _SERVERS.c, _EXTRA.c
    named = servers.host.in_(list(hosts))
    return (
        _live(
            _SERVERS, named | servers.uuid.in_(list(keys)) if keys else named
        )
        .add_columns(extra.numa_topology, extra.migration_context)
        .join(_EXTRA, extra.instance_uuid == servers.uuid)
        .where(
            extra.deleted == 0,
            extra.numa_topology.is_not(None)
            | extra.migration_context.is_not(None),
        )
    )


def _server(row: sa.Row[Any], is_here: bool) -> numa.ServerRow:
    return numa.ServerRow(
        row.uuid, is_here, row.numa_topology, row.migration_context
    )
