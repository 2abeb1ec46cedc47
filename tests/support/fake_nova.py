"""A small Nova, with its neighbours, that takes time and can go wrong.

It answers the executor's calls and is the tracker's source. Work that Nova
does in the background ends when its server has been looked at once more.
"""

import dataclasses
import itertools
import re
import threading
import uuid
from collections import Counter

from bayplan.model.server import Server
from bayplan.openstack.api import Api, Missing, Refused
from bayplan.tracker.source import Observation, Usage, member_of
from bayplan.tracker.static import StaticSource
from tests.support.fake_access import FakeAccess
from tests.support.fake_neutron_cinder import FakeNeutronCinder

# As whom the executor calls.
USER = "bayplan"
_STATUSES = {
    "active": "ACTIVE",
    "stopped": "SHUTOFF",
    "resized": "VERIFY_RESIZE",
    "building": "BUILD",
    "error": "ERROR",
    "paused": "PAUSED",
    "suspended": "SUSPENDED",
    "shelved_offloaded": "SHELVED_OFFLOADED",
}


@dataclasses.dataclass
class Machine:
    id: str
    name: str
    project: str
    flavor: str
    image: str
    host: str | None
    state: str = "active"
    metadata: dict = dataclasses.field(default_factory=dict)
    tags: list = dataclasses.field(default_factory=list)
    user_data: str | None = None
    locked: bool = False
    user: str = "somebody"
    # Its root volume, and whether that outlives it.
    volume: str | None = None
    keeps_volume: bool = False
    # The ports that Nova made for it.
    own_ports: set = dataclasses.field(default_factory=set)
    # All that Nova believes it has, whatever Neutron says.
    interfaces: set = dataclasses.field(default_factory=set)
    created: str | None = None
    launched: str | None = None
    # Other volumes that would be deleted with it.
    doomed: set = dataclasses.field(default_factory=set)
    fault: str = ""
    # Whether it is in the second cell, which it stays in while shelved.
    cell: bool = False
    task: str | None = None
    finish: object = None
    # Of an unconfirmed resize: the host, flavor and state that it left.
    before: tuple | None = None
    actions: list = dataclasses.field(
        default_factory=lambda: [{"action": "create", "request_id": 0}]
    )

    @property
    def member(self):
        return self.metadata.get("bayplan:server")


class FakeNova(StaticSource):
    """`intercept(method, path, body, do)` may stand in for any change."""

    live = True

    def __init__(self, cloud, instant=False):
        super().__init__(cloud)
        self.machines = {}
        self.volumes = set()
        # The Image that a read shows of a server, by its id.
        self.built_from = {}
        # Deleted while their hosts were down, and so never destroyed.
        self.abandoned = []
        self.project_resources = FakeNeutronCinder()
        self.access = FakeAccess(self)
        self.compute = {each.host: each for each in super().services()}
        self.disabled_reasons = {}
        # Gives the time of a host's last heartbeat.
        self.heartbeat = lambda host: None
        # How often a server is seen in ERROR before its fault shows.
        self.fault_lag = 0
        self.calls = []
        self.intercept = lambda method, path, body, do: do()
        self.watch = lambda: None
        # Hosts that the scheduler turns down, and images that never boot.
        self.rejecting, self.bad_images = set(), set()
        # Ids by name.
        self.images = {name: name for name in ("one", "two", "bad")}
        self.unschedulable_images = set()
        self.address = "127.0.0.1"
        self.rejections = 0
        # Each request that named a host: the server's name, and that host.
        self.asked = []
        # What a host that is turned down has said itself, if anything.
        self.failed_check = None
        # Hosts of a second cell, and the keys of servers that have a share.
        self.other_cell, self.sharing = set(), set()
        self._evacuating = {}
        self._instant = instant
        self._numbers = itertools.count(1)
        self._lock = threading.RLock()
        for server in cloud.servers.values():
            applied = cloud.applied(server)
            member = {"bayplan:server": str(server.member)}
            key = server.key.replace("/", ".")
            self.machines[key] = Machine(
                key,
                server.name,
                server.project or cloud.default_project,
                server.flavor.name,
                (applied and applied.image) or "one",
                server.host,
                server.state,
                member if server.member else {},
            )

    def clients(self, project):
        return self.access.clients(project, _Api(self, project))

    def of(self, member):
        return [m for m in self.machines.values() if m.member == member]

    def summary(self):
        """All that a user would notice of each server."""
        return {
            m.id: (m.member, m.host, m.flavor, m.image, m.state, m.user_data)
            for m in self.machines.values()
        }

    # As the tracker's source.

    def services(self):
        return list(self.compute.values())

    def set_service(self, host, **fields):
        self.compute[host] = dataclasses.replace(self.compute[host], **fields)

    def nodes(self, services):
        return [
            dataclasses.replace(node, used=self._used(node.host.name))
            for node in super().nodes(services)
        ]

    def allocations(self, host):
        return Usage(self._allocations(host.name))

    def servers(self):
        with self._lock:
            return list(map(self.server, self.machines))

    def server(self, server_id):
        if (m := self.machines.get(server_id)) is None:
            return None
        server = Server(
            m.id,
            m.name,
            self.cloud.flavors[m.flavor],
            m.host,
            m.before[:1] if m.before else (),
            m.project,
            member_of(m.metadata),
            m.state,
            m.volume is not None,
            image=self.built_from.get(m.id),
        )
        return Observation(server, None, m.task, next(self._numbers))

    def _allocations(self, host):
        found = {}
        for m in list(self.machines.values()):
            if m.host == host:
                found[m.id] = self._demand(m.flavor)
            if m.before and m.before[0] == host:
                found[f"move-{m.id}"] = self._demand(m.before[1])
        return found

    def _used(self, host):
        return dict(
            sum(map(Counter, self._allocations(host).values()), Counter())
        )

    def _demand(self, flavor):
        return self.cloud.flavors[flavor].demand().resources

    def _takes(self, host, flavor):
        used, has = self._used(host), self.cloud.fleet[host].inventories
        up = self.compute[host].state == "up"
        return (
            up
            and host not in self.rejecting
            and all(
                used.get(name, 0) + amount <= has[name].capacity
                for name, amount in self._demand(flavor).items()
            )
        )

    # As the APIs.

    def get(self, project, path, query):
        with self._lock:
            match path.split("/")[1:]:
                case ["servers"]:
                    return {"servers": self._list(project, query)}
                case ["servers", "detail"]:
                    return {"servers": self._details(project, query)}
                case ["servers", key]:
                    shown = self._show(self._find(key))
                    self._finish(key)
                    return {"server": shown}
                case ["servers", key, "os-instance-actions"]:
                    return {"instanceActions": self._find(key).actions[::-1]}
                case ["servers", key, "os-instance-actions", request]:
                    return {"instanceAction": self._action(key, request)}
                case ["servers", key, "os-volume_attachments"]:
                    return {"volumeAttachments": self._disks(self._find(key))}
                case ["servers", key, "shares"]:
                    return {"shares": [{}] * (key in self.sharing)}
                case ["flavors", "detail"]:
                    names = () if "marker" in query else self.cloud.flavors
                    return {"flavors": list(map(self._flavor, names))}
                case ["flavors", name]:
                    return {"flavor": self._flavor(name)}
                case ["images"]:
                    name = re.fullmatch('in:"(.*)"', query["name"])[1]
                    found = self.images.get(name)
                    return {"images": [_image(found)] if found else []}
                case ["images", key]:
                    return _image(key)
                case ["os-services"]:
                    hosts = (
                        [query["host"]] if "host" in query else self.compute
                    )
                    return {"services": list(map(self._service, hosts))}
                case ["os-migrations"]:
                    return {
                        "migrations": self._evacuation(query["instance_uuid"])
                    }
                case ["allocations", _]:
                    return {"allocations": {}}
            return self.project_resources.get(project, path, query)

    def send(self, project, method, path, body):
        def do():
            with self._lock:
                self.calls.append((method, path, body))
                answer = self._change(project, method, path, body)
                self.watch()
                return answer or {}

        return self.intercept(method, path, body, do)

    def lock(self, machine, project):
        machine.locked = True
        action = {"action": "lock", "request_id": next(self._numbers)}
        machine.actions.append(action | {"project_id": project})

    def _change(self, project, method, path, body):
        if path == "/servers":
            return self._create(project, body["server"])
        if path.startswith("/os-services/"):
            disabled = body["status"] == "disabled"
            host = path.split("/")[2]
            self.disabled_reasons[host] = body.get("disabled_reason")
            return self.set_service(host, disabled=disabled)
        if not path.startswith("/servers/"):
            return self.project_resources.send(project, method, path, body)
        m = self._find(path.split("/")[2])
        match method, *path.split("/")[3:]:
            case ["DELETE"] if m.host and self._is_down(m.host):
                self.abandoned.append(m)
                self._delete(m)
            case ["DELETE"] if m.task != "deleting":
                self._later(m, "deleting", lambda: self._delete(m))
            case ["POST", "os-interface"]:
                self._require(m, "active", "stopped")
                asked = body["interfaceAttachment"]
                port = self._plug(m, asked.get("port_id"), asked.get("net_id"))
                m.actions.append(
                    {"action": "attach_interface", "user_id": USER}
                )
                return {"interfaceAttachment": {"port_id": port}}
            case ["DELETE", "os-interface", port]:
                self._require(m, "active", "stopped")
                self.project_resources.unplug(m, port)
            case ["POST", "os-volume_attachments"]:
                self._require(m, "active", "stopped")
                self.project_resources.attach(
                    m, body["volumeAttachment"]["volumeId"]
                )
            case ["DELETE", "os-volume_attachments", volume]:
                # Real Nova would, but the guest might lose data.
                self._require(m, "stopped")
                self.project_resources.detach(volume)
                m.doomed.discard(volume)
            case ["PUT", "os-volume_attachments", key]:
                doomed = body["volumeAttachment"]["delete_on_termination"]
                if key == m.volume:
                    m.keeps_volume = not doomed
                else:
                    (m.doomed.add if doomed else m.doomed.discard)(key)
            case ["POST", "metadata"]:
                self._require(m, "active", "stopped")
                m.metadata |= body["metadata"]
            case ["DELETE", "metadata", key]:
                m.metadata.pop(key.replace("%3A", ":"), None)
            case ["PUT", "tags"]:
                m.tags = body["tags"]
            case ["POST", "action"]:
                ((action, details),) = body.items()
                self._act(m, action, details)
        return None

    def _create(self, project, asked):
        disks = asked.get("block_device_mapping_v2", [{}])
        m = Machine(
            str(uuid.uuid4()),
            asked["name"],
            project,
            asked["flavorRef"],
            asked.get("imageRef", ""),
            None,
            "building",
            asked["metadata"],
            asked["tags"],
            asked.get("user_data"),
            user=USER,
            created=self.project_resources.now(),
        )
        if disks[0].get("destination_type") == "volume":
            new = disks[0]["source_type"] == "image"
            m.volume = f"volume-{m.id}" if new else disks[0]["uuid"]
            m.keeps_volume = not disks[0]["delete_on_termination"]
            self.volumes.add(m.volume)
        self._equip(m, asked)
        m.launched = self.project_resources.now()
        self.asked.append((m.name, asked["host"]))
        if self._takes(asked["host"], m.flavor):
            m.host = asked["host"]
        self.rejections += not m.host
        self.machines[m.id] = m

        def finish():
            broken = not m.host or m.image in self.bad_images
            m.state = "error" if broken else "active"
            m.fault = "It broke" if m.host else "No valid host was found."

        self._later(m, "spawning", finish)
        return {"server": {"id": m.id}}

    def _equip(self, m, asked):
        groups = [each["name"] for each in asked.get("security_groups", ())]
        networks = asked["networks"]
        for each in () if isinstance(networks, str) else networks:
            self._plug(m, each.get("port"), each.get("uuid"), groups)
        for disk in asked.get("block_device_mapping_v2", ()):
            if (
                "boot_index" not in disk
                or disk["uuid"] in self.project_resources.volumes
            ):
                self.project_resources.attach(m, disk["uuid"])

    def _plug(self, m, port, network, groups=None):
        if any(port in each.interfaces for each in self.machines.values()):
            raise Refused("duplicate", 400, "Another server has its MAC")
        return self.project_resources.plug(m, port, network, groups, None)

    def _disks(self, m):
        others = [
            volume["id"] for volume in self.project_resources.volumes_of(m.id)
        ]
        return [
            {
                "volumeId": volume,
                "device": "/dev/vda" if volume == m.volume else "/dev/vdb",
                "delete_on_termination": not m.keeps_volume
                if volume == m.volume
                else volume in m.doomed,
            }
            for volume in dict.fromkeys(filter(None, [m.volume, *others]))
        ]

    def _delete(self, m):
        del self.machines[m.id]
        for port in self.project_resources.ports_of(m.id):
            self.project_resources.unplug(m, port["id"])
        for volume in self.project_resources.volumes_of(m.id):
            self.project_resources.detach(volume["id"])
            root = volume["id"] == m.volume
            if volume["id"] in m.doomed or (root and not m.keeps_volume):
                self.project_resources.erase(volume["id"])
        if not m.keeps_volume:
            self.volumes.discard(m.volume)

    def _act(self, m, action, details):
        def become(**fields):
            self._later(m, action, lambda: vars(m).update(fields))

        kind = "live-migration" if action == "os-migrateLive" else action
        m.cell = m.host in self.other_cell if m.host else m.cell
        if host := (details or {}).get("host"):
            self._require_cell(m, action, host)
            self.asked.append((m.name, host))
        match action:
            case "os-resetState":
                m.state, m.task, m.finish = "error", None, None
            case "unlock":
                m.locked = False
            case "os-stop":
                self._require(m, "active", "error")
                become(state="stopped")
            case "os-start":
                self._require(m, "stopped")
                become(state="active")
            case "pause":
                self._require(m, "active")
                become(state="paused")
            case "unpause":
                self._require(m, "paused")
                become(state="active")
            case "suspend":
                self._require(m, "active")
                become(state="suspended")
            case "resume":
                self._require(m, "suspended")
                become(state="active")
            case "reboot":
                self._require(m, "active", "stopped", "error")
                become(state="active")
            case "rebuild" if details["imageRef"] in self.unschedulable_images:
                become(state="error")
            case "rebuild":
                self._require(m, "active", "stopped", "error")
                state = "active" if m.state == "error" else m.state
                broken = details["imageRef"] in self.bad_images
                become(
                    image=details["imageRef"],
                    state="error" if broken else state,
                )
            case "os-migrateLive":
                self._require(m, "active")
                able = self._takes(details["host"], m.flavor)
                self.rejections += not able
                become(host=details["host"] if able else m.host)
            case "evacuate":
                become()
                if self._takes(details["host"], m.flavor):
                    self._evacuating[m.id] = details["host"]
            case "shelve":
                self._require(m, "active", "stopped", "paused")
                become(host=None, state="shelved_offloaded")
            case "unshelve":
                self._require(m, "shelved_offloaded")
                able = self._cold_move(m, details or {})
                become(
                    **{"host": able["host"], "state": "active"} if able else {}
                )
            case "migrate" | "resize":
                self._require(m, "active", "stopped")
                become(**self._cold_move(m, details))
            case "confirmResize":
                self._require(m, "resized")
                become(before=None, state=m.before[2])
            case "revertResize":
                self._require(m, "resized")
                host, flavor, state = m.before
                become(before=None, host=host, flavor=flavor, state=state)
        self._log(m, kind.removeprefix("os-"), USER)

    def move_by_hand(self, m, user="a tenant", **details):
        """Resize or cold-migrate a server, and leave that unconfirmed."""
        vars(m).update(self._cold_move(m, details))
        self._log(m, "resize" if "flavorRef" in details else "migrate", user)

    def _log(self, m, kind, user):
        request = {"request_id": next(self._numbers), "user_id": user}
        m.actions.append({"action": kind} | request)

    def _action(self, key, request):
        """It is asked only of an action that has come to nothing."""
        actions = self._find(key).actions
        (row,) = (a for a in actions if str(a["request_id"]) == request)
        event = {"event": f"conductor_{row['action']}", "result": "Error"}
        details = {"details": "No valid host was found. "}
        events = [event | details]
        if why := self.failed_check:
            events.insert(
                0, event | {"event": "compute_check", "details": why}
            )
        return row | {"events": events}

    def _cold_move(self, m, details):
        """Unless it is told a host, Nova takes the emptiest."""
        flavor = details.get("flavorRef", m.flavor)
        hosts = (
            [details["host"]]
            if "host" in details
            else self.cloud.fleet.position
        )
        able = [h for h in hosts if h != m.host and self._takes(h, flavor)]
        if not able:
            return {}
        return {
            "host": min(
                able, key=lambda host: self._used(host).get("VCPU", 0)
            ),
            "flavor": flavor,
            "state": "resized",
            "before": (m.host, m.flavor, m.state),
        }

    def _require_cell(self, m, action, host):
        if m.cell == (host in self.other_cell):
            return
        if action == "evacuate":
            kind = "<class 'nova.exception.ComputeHostNotFound'>"
            raise Refused("broke", 500, f"Unexpected API Error. {kind}")
        raise Refused("bad", 400, f"Compute host {host} could not be found.")

    def _require(self, m, *states):
        if m.task or m.state not in states:
            raise Refused("conflict", 409, f"It is {m.state}, {m.task}")

    def _later(self, m, task, finish):
        m.task, m.finish = task, finish
        if self._instant:
            self._finish(m.id)

    def _finish(self, key):
        m = self.machines[key]
        if m.task == "deleting" and not m.finish:
            # Its host never had the request.
            return
        finish, m.task, m.finish = m.finish, None, None
        if finish:
            finish()
            self.watch()

    def _find(self, key):
        if key not in self.machines:
            raise Missing(f"no server {key}", 404)
        return self.machines[key]

    def _list(self, project, query):
        return [
            {"id": m.id}
            for m in self.machines.values()
            if m.project == project and "marker" not in query
            if m.locked
        ]

    def _details(self, project, query):
        deleted = query.get("deleted")
        return [
            self._show(m)
            for m in (self.abandoned if deleted else self.machines.values())
            if m.project == project and "marker" not in query
            if query.get("host", m.host) == m.host
            if "tags" not in query or query["tags"] in m.tags
        ]

    def _host_status(self, host):
        if not self._is_down(host):
            return "UP"
        return "DOWN" if self.compute[host].forced_down else "UNKNOWN"

    def _is_down(self, host):
        return host in self.compute and self.compute[host].state == "down"

    def _evacuation(self, key):
        """As in Nova, the host changes only after the server is idle."""
        if key not in self._evacuating:
            return []
        self._finish(key)
        self.machines[key].host = self._evacuating.pop(key)
        self.watch()
        return [{"id": 1, "uuid": key, "status": "pre-migrating"}]

    def _service(self, host):
        service = self.compute[host]
        status = "disabled" if service.disabled else "enabled"
        return {
            "id": host,
            "host": host,
            "status": status,
            "state": "down" if self._is_down(host) else "up",
            "disabled_reason": self.disabled_reasons.get(host),
            "updated_at": self.heartbeat(host),
            "forced_down": service.forced_down,
        }

    def _flavor(self, name):
        flavor = self.cloud.flavors[name]
        sizes = {"vcpus": flavor.vcpus, "ram": flavor.ram_mb}
        return {
            "id": name,
            "name": name,
            "original_name": name,
            "disk": flavor.disk_gb,
            "extra_specs": flavor.extra_specs,
            **sizes,
        }

    def _show(self, m):
        lagging = m.state == "error" and self.fault_lag > 0
        self.fault_lag -= lagging
        return {
            "id": m.id,
            "name": m.name,
            "created": m.created,
            "OS-SRV-USG:launched_at": m.launched,
            "host_status": self._host_status(m.host),
            "status": _STATUSES[m.state],
            "OS-EXT-STS:task_state": m.task,
            "OS-EXT-STS:power_state": 4 if m.state == "stopped" else 1,
            "OS-EXT-SRV-ATTR:host": m.host,
            "flavor": self._flavor(m.flavor),
            "OS-EXT-SRV-ATTR:root_device_name": "/dev/vda",
            "OS-EXT-AZ:availability_zone": None,
            "image": m.image and {"id": m.image},
            "metadata": dict(m.metadata),
            "tags": list(m.tags),
            "locked": m.locked,
            "user_id": m.user,
            "fault": {} if lagging else {"message": m.fault},
            "addresses": {"net": [{"addr": self.address}]},
            "os-extended-volumes:volumes_attached": [
                {
                    "id": row["volumeId"],
                    "delete_on_termination": row["delete_on_termination"],
                }
                for row in self._disks(m)
            ],
        }


def _image(name):
    return {
        "id": name,
        "name": name,
        "status": "active",
        "owner": None,
        "visibility": "public",
        "min_ram": 0,
        "min_disk": 0,
    }


class _Api(Api):
    def __init__(self, nova, project):
        super().__init__(None, "", "the fake")
        self._nova, self._project = nova, project

    def user(self):
        return USER

    def newest_microversion(self):
        return self._nova.microversion() or (2, 104)

    def get(self, path, microversion=None, **query):
        return self._nova.get(self._project, path, query)

    def send(self, method, path, body=None, microversion=None):
        return self._nova.send(self._project, method, path, body)
