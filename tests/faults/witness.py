"""What the cloud really has, read from its own databases.

They are all in the lab's MariaDB, so one transaction sees Nova, Placement,
Neutron and Cinder at the same instant, and far more cheaply than their APIs.
"""

import base64
import threading
import time

import fixtures
import sqlalchemy as sa

from tests.faults import waiting

_PAUSE = 0.25
_CELLS = ("nova", "nova_cell0")
_AMOUNTS = """
    SELECT p.name, c.name, {amount} FROM placement.{table} x
    JOIN placement.resource_providers p ON p.id = x.resource_provider_id
    JOIN placement.resource_classes c ON c.id = x.resource_class_id
    GROUP BY p.name, c.name"""
_CAPACITY = _AMOUNTS.format(
    table="inventories", amount="SUM((total - reserved) * allocation_ratio)"
)
_USED = _AMOUNTS.format(table="allocations", amount="SUM(used)")
_RACKS = """
    SELECT host, value FROM nova_api.aggregate_hosts
    JOIN nova_api.aggregate_metadata USING (aggregate_id)
    WHERE `key` = 'rack'"""
_FLAVORS = """
    SELECT name, vcpus AS VCPU, memory_mb AS MEMORY_MB, root_gb AS DISK_GB
    FROM nova_api.flavors"""
_SERVERS = """
    SELECT i.uuid, i.host, i.vm_state AS state, i.user_data,
        f.name AS flavor, g.name AS image,
        (SELECT value FROM {cell}.instance_metadata WHERE deleted = 0
         AND instance_uuid = i.uuid AND `key` = 'bayplan:server') AS member,
        (SELECT value FROM {cell}.instance_metadata WHERE deleted = 0
         AND instance_uuid = i.uuid AND `key` = 'release') AS `release`,
        (SELECT MIN(tag) FROM {cell}.tags
         WHERE resource_id = i.uuid AND LEFT(tag, 8) = 'bayplan:') AS mark
    FROM {cell}.instances i
    LEFT JOIN nova_api.flavors f ON f.id = i.instance_type_id
    LEFT JOIN glance.images g ON g.id = i.image_ref
    WHERE i.deleted = 0"""
_PORTS = "SELECT id, name, device_id AS server FROM neutron.ports"
_VOLUMES = """
    SELECT v.id, v.display_name AS name,
        (SELECT MIN(instance_uuid) FROM cinder.volume_attachment
         WHERE deleted = 0 AND volume_id = v.id) AS server,
        EXISTS (SELECT 1 FROM cinder.volume_metadata WHERE deleted = 0
         AND volume_id = v.id AND `key` = 'bayplan:orphan') AS orphan
    FROM cinder.volumes v WHERE v.deleted = 0"""


class Witness(fixtures.Fixture):
    def __init__(self, database_url, history):
        self._url, self._history = database_url, history
        self._lock = threading.Lock()
        self._last = None

    def _setUp(self):
        self._database = sa.create_engine(
            self._url, isolation_level="REPEATABLE READ"
        )
        self.addCleanup(self._database.dispose)
        self.first = self.look()
        self.useFixture(waiting.Repeating(self.look, _PAUSE))

    def layout(self):
        with self._database.begin() as reader:
            racks = dict(reader.exec_driver_sql(_RACKS).all())
            hosts = {
                host: {"rack": racks.get(host), "capacity": capacity}
                for host, capacity in _amounts(reader, _CAPACITY).items()
            }
            return {"hosts": hosts, "flavors": _rows(reader, _FLAVORS)}

    def look(self):
        with self._lock:
            began = time.time()
            with self._database.begin() as reader:
                cloud = {
                    "used": _amounts(reader, _USED),
                    "servers": _servers(reader),
                    "ports": _rows(reader, _PORTS),
                    "volumes": _rows(reader, _VOLUMES),
                }
            changed = None if cloud == self._last else cloud
            self._history.add("look", began=began, cloud=changed)
            self._last = cloud
            return cloud


def _servers(reader):
    found = {}
    for cell in _CELLS:
        found |= _rows(reader, _SERVERS.format(cell=cell))
    for server in found.values():
        if text := server["user_data"]:
            server["user_data"] = base64.b64decode(text).decode("latin-1")
    return found


def _rows(reader, query):
    """By the first column."""
    result = reader.exec_driver_sql(query)
    _, *names = result.keys()
    return {key: dict(zip(names, row, strict=True)) for key, *row in result}


def _amounts(reader, query):
    found = {}
    for host, resource, amount in reader.exec_driver_sql(query):
        found.setdefault(host, {})[resource] = int(amount)
    return found
