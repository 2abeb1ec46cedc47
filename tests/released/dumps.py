"""A database, and the cloud that it is about, as text and back."""

import dataclasses
import datetime
import itertools
import json
import zlib

import alembic.command
import alembic.config
import oslo_messaging
import sqlalchemy as sa

from bayplan import client
from bayplan.formats import snapshot
from bayplan.openstack.driver.dispatch import OpenStackDriver
from bayplan.openstack.driver.job import StepLimits
from bayplan.service.embedded import Embedded
from tests.support.fake_nova import USER, FakeNova, Machine

REGION = "Released"
NOW = datetime.datetime(2026, 1, 31, 12, tzinfo=datetime.UTC)
_PROJECT_RESOURCES = "networks", "subnets", "ports", "volumes"


def dump_database(url):
    """Return the revision and each table's rows, with documents unpacked."""
    with _connected(url) as connection:
        tables = _tables(connection)
        version = tables.pop("alembic_version")
        doc = {"revision": connection.execute(version.select()).scalar_one()}
        for name, table in sorted(tables.items()):
            rows = connection.execute(
                table.select().order_by(*table.primary_key)
            )
            doc[name] = [
                {key: _as_text(value) for key, value in row.items()}
                for row in rows.mappings()
            ]
    return doc


def load_database(url, doc):
    """Make the schema as it was at the set's revision, and fill it."""
    with _connected(url) as connection:
        config = alembic.config.Config()
        config.set_main_option("script_location", "bayplan.store:migrations")
        config.attributes["connection"] = connection
        alembic.command.upgrade(config, doc["revision"])
        tables = _tables(connection)
        del tables["alembic_version"]
        changed = "a migration has been changed since its release"
        assert tables.keys() == doc.keys() - {"revision"}, changed
        for name, table in tables.items():
            for row in doc[name]:
                assert row.keys() == set(table.columns.keys()), changed
                values = {k: _as_stored(table.c[k], v) for k, v in row.items()}
                connection.execute(table.insert(), values)


def _connected(url):
    return sa.create_engine(url, poolclass=sa.NullPool).begin()


def _tables(connection):
    metadata = sa.MetaData()
    metadata.reflect(connection)
    return dict(metadata.tables)


def _as_text(value):
    if isinstance(value, bytes):
        return json.loads(zlib.decompress(value))
    return value.isoformat() if isinstance(value, datetime.datetime) else value


def _as_stored(column, value):
    if isinstance(value, dict):
        return zlib.compress(json.dumps(value).encode())
    if value and isinstance(column.type, sa.DateTime):
        return datetime.datetime.fromisoformat(value)
    return value


def dump_cloud(nova):
    """The fake's own fields, where they differ from their defaults."""
    blank = vars(Machine(*[None] * 6))
    return {
        "snapshot": snapshot.write(nova.cloud),
        "machines": [
            {
                name: sorted(value) if isinstance(value, set) else value
                for name, value in dataclasses.asdict(machine).items()
                if value != blank[name]
            }
            for machine in nova.machines.values()
        ],
        "disabled": [s.host for s in nova.services() if s.disabled],
        **{
            name: getattr(nova.project_resources, name)
            for name in _PROJECT_RESOURCES
        },
    }


def load_cloud(doc):
    nova = FakeNova(snapshot.read(doc["snapshot"]), instant=True)
    for fields in doc["machines"]:
        # The first set's fake knew no users.
        user = USER if fields.get("tags") else Machine.user
        usual = {"host": None, "image": None, "user": user}
        machine = Machine(**usual | fields)
        machine.own_ports = set(machine.own_ports)
        nova.machines[machine.id] = machine
    for host in doc["disabled"]:
        nova.set_service(host, disabled=True)
    # Past every number that the set's own ids have.
    vars(nova.project_resources).update(
        {name: doc[name] for name in _PROJECT_RESOURCES},
        _numbers=itertools.count(1000),
    )
    return nova


def engine(url, nova):
    """An engine that migrates the database first. Its clock stands still."""
    settings = {
        "DEFAULT": {"region": REGION},
        "database": {"connection": url},
        "automation": {"delay": 0},
    }
    driver = OpenStackDriver(nova.clients, StepLimits(60, 0))
    return Embedded(nova.cloud, settings, lambda: NOW, (nova, driver))


def call(embedded, context, method, arguments):
    """Call as a program of that release did, with no client of today."""
    target = oslo_messaging.Target(
        exchange=client.EXCHANGE, topic=client.topic(REGION), version="1.0"
    )
    rpc = oslo_messaging.get_rpc_client(embedded.transport, target, timeout=60)
    return rpc.call(context, method, **arguments)
