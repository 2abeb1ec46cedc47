"""A cloud in memory, and notifications as Nova words them."""

import itertools
import unittest
from collections import Counter
from datetime import UTC, datetime

from bayplan.model.errors import Unavailable
from bayplan.model.flavor import Flavor
from bayplan.model.fleet import Host
from bayplan.model.resources import Inventory, added
from bayplan.model.server import Server
from bayplan.tracker.source import CellDown, Node, Observation, Service, Usage
from bayplan.tracker.topology import TopologyRules
from bayplan.tracker.tracker import Tracker

SMALL = Flavor("small", 1, 2048, 20)
LARGE = Flavor("large", 4, 8192, 80)
ONE_SMALL = SMALL.demand().resources
ONE_LARGE = LARGE.demand().resources
CAPACITY = {"VCPU": 16, "MEMORY_MB": 32768, "DISK_GB": 500}
INVENTORIES = {name: Inventory(total) for name, total in CAPACITY.items()}


def total(consumers):
    result = {}
    for amounts in consumers.values():
        result = added(result, amounts)
    return result


def usage(cloud):
    """Each host's usage, as the planner sees it; empty hosts are left out."""
    rows = {
        host: {n: int(c[at]) for n, c in cloud.used.items() if c[at]}
        for host, at in cloud.fleet.position.items()
    }
    return {host: row for host, row in rows.items() if row}


class FakeSource:
    """Tests change its attributes, and can fail or interrupt any read."""

    live = True

    def __init__(self):
        self.hosts, self.service_records, self.placement = {}, {}, {}
        self.server_records, self.groups, self.quotas = {}, {}, {}
        self.aggregate_records, self.flavor_records = [], []
        self.cells, self.ports = {}, {}
        self.generations, self.calls = Counter(), Counter()
        # Ids that lists leave out, and servers whose cell is down.
        self.unlisted, self.in_down_cell = set(), set()
        # Names of reads, or pairs of name and argument.
        self.failing = set()
        # By name of read: called once, after the answer is made.
        self.meanwhile = {}

    def add_host(self, name, service=None, inventories=INVENTORIES):
        self.hosts[name] = Host(name, inventories, service=service)
        self.placement[name] = {}
        service = service or name
        self.service_records[service] = Service(service, "nova")

    def boot(self, key, host, flavor=SMALL, updated=0.0, **more):
        server = Server(key, key, flavor, host, project="alpha", **more)
        self.server_records[key] = Observation(server, host, None, updated)
        self.placement[host][key] = server.demand.resources
        self.generations[host] += 1

    def delete(self, key):
        del self.server_records[key]
        for consumers in self.placement.values():
            consumers.pop(key, None)

    def _answer(self, read, answer, argument=None):
        self.calls[read] += 1
        if self.failing & {read, (read, argument)}:
            raise Unavailable(f"no {read}")
        self.meanwhile.pop(read, lambda: None)()
        return answer

    def microversion(self):
        return None

    def services(self):
        return self._answer("services", list(self.service_records.values()))

    def nodes(self, services):
        nodes = [
            Node(
                host,
                host.service or name,
                None
                if ("totals", name) in self.failing
                else total(self.placement[name]),
                self.generations[name],
            )
            for name, host in self.hosts.items()
        ]
        return self._answer("nodes", nodes)

    def allocations(self, host):
        there = host.name in self.hosts
        consumers = Usage(dict(self.placement[host.name])) if there else None
        return self._answer("allocations", consumers, host.name)

    def aggregates(self):
        return self._answer("aggregates", list(self.aggregate_records))

    def flavors(self):
        return self._answer("flavors", list(self.flavor_records))

    def server_groups(self):
        return self._answer("server_groups", self._listed(self.groups))

    def server_group(self, group_id):
        return self._answer("server_group", self.groups.get(group_id))

    def servers(self):
        return self._answer("servers", self._listed(self.server_records))

    def server(self, server_id):
        if server_id in self.in_down_cell:
            raise CellDown("cell down")
        seen = self.server_records.get(server_id)
        return self._answer("server", seen, server_id)

    def server_cells(self, server_id):
        return self._answer("server_cells", self.cells.get(server_id, ()))

    def port_devices(self, host):
        return self._answer("port_devices", self.ports.get(host.name, {}))

    def project(self, name_or_id):
        return self._answer("project", f"id-of-{name_or_id}")

    def project_names(self):
        return self._answer("project_names", {})

    def quota(self, project_id, policy):
        return self._answer("quota", self.quotas.get(project_id, {}))

    def problems(self):
        return []

    def _listed(self, records):
        hidden = self.unlisted | self.in_down_cell
        return [record for key, record in records.items() if key not in hidden]


def versioned(**data):
    return {"nova_object.namespace": "nova", "nova_object.data": data}


def iso(seconds):
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def flavor_payload(flavor, **more):
    data = {
        "name": flavor.name,
        "flavorid": flavor.id or flavor.name,
        "vcpus": flavor.vcpus,
        "memory_mb": flavor.ram_mb,
        "root_gb": flavor.disk_gb,
        "ephemeral_gb": flavor.ephemeral_gb,
        "swap": flavor.swap_mb,
        "extra_specs": dict(flavor.extra_specs),
        "is_public": flavor.projects is None,
        "projects": sorted(flavor.projects or ()),
        "disabled": False,
    }
    return versioned(**data | more)


def server_payload(key, host, flavor=SMALL, **more):
    data = {
        "uuid": key,
        "display_name": key,
        "tenant_id": "alpha",
        "host": host,
        "node": host,
        "state": "active",
        "task_state": None,
        "image_uuid": "debian",
        "metadata": {},
        "flavor": flavor_payload(flavor),
        "updated_at": None,
    }
    return versioned(**data | more)


class TrackerTest(unittest.TestCase):
    """A tracker of three empty hosts, with a clock that tests move."""

    def setUp(self):
        self.now = 1_000_000.0
        self.ids = itertools.count()
        self.cloud = FakeSource()
        for name in ("h1", "h2", "h3"):
            self.cloud.add_host(name)
        self.restart()
        self.tracker.sync()
        self.cloud.calls.clear()

    def restart(self, rules=None):
        rules = rules or TopologyRules({"rack": "rack"})
        self.tracker = Tracker(self.cloud, rules, lambda: self.now)

    def send(self, event, payload, sender="controller", sent=None):
        self.now += 0.01
        self.tracker.notify(
            event,
            f"nova-compute:{sender}",
            payload,
            {
                "message_id": f"message-{next(self.ids)}",
                "timestamp": str(
                    datetime.fromtimestamp(sent or self.now, UTC)
                ),
            },
        )

    def tell(self, action, key, host, sender="controller", sent=None, **more):
        more.setdefault("updated_at", iso(sent or self.now))
        payload = server_payload(key, host, **more)
        self.send(f"instance.{action}", payload, sender, sent)

    def settle(self):
        """Let every pending read, and every later one, be made."""
        self.tracker.refresh()
        self.now += 60
        self.tracker.refresh()

    @property
    def model(self):
        return self.tracker.snapshot()

    def assert_usage(self, **expected):
        self.assertEqual(expected, usage(self.model))
