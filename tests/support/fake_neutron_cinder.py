"""Neutron and Cinder, as far as the executor uses them."""

import copy
import datetime
import ipaddress
import itertools

from oslo_utils import netutils

from bayplan.openstack.api import Missing, Refused

OWNER = "os-vol-tenant-attr:tenant_id"


class FakeNeutronCinder:
    def __init__(self):
        self.networks, self.subnets, self.ports, self.volumes = {}, [], {}, {}
        self.security_groups = ["default", "open"]
        self.floating_ips = {}
        self.extensions, self.qos_policies, self.rbac_policies = [], [], []
        # The UUIDs of the aggregates of each segment's provider.
        self.segments = {}
        self.volume_quota = -1
        # Ids of the volumes that have been deleted.
        self.erased = []
        self._numbers = itertools.count(1)
        self._time = datetime.datetime(2026, 1, 1, tzinfo=datetime.UTC)

    def now(self):
        """Each call is a minute after the last."""
        self._time += datetime.timedelta(minutes=1)
        return self._time.isoformat()

    def add_network(self, name, *cidrs, owner="default", slaac=()):
        self.networks[name] = {
            "id": name,
            "name": name,
            "project_id": owner,
            "shared": owner != "default",
        }
        for block in map(ipaddress.ip_network, [*cidrs, *slaac]):
            pool = {"start": str(block[2]), "end": str(block[-2])}
            self.subnets.append(
                {
                    "id": str(block),
                    "network_id": name,
                    "cidr": str(block),
                    "gateway_ip": str(block[1]),
                    "allocation_pools": [pool],
                    "ipv6_address_mode": "slaac"
                    if str(block) in slaac
                    else None,
                }
            )

    def add_port(self, project, network_id, **given):
        number = next(self._numbers)
        port = {
            "id": f"port{number:04}",
            "mac_address": f"fa:16:3e:00:{number.to_bytes(2).hex(':')}",
            "project_id": project,
            "network_id": network_id,
            "name": "",
            "description": "",
            "device_id": "",
            "device_owner": "",
            "tags": [],
            "security_groups": ["default"],
            "dns_name": "",
            "created_at": self.now(),
        } | given
        port["fixed_ips"] = self._allocated(port, given.get("fixed_ips"))
        self.ports[port["id"]] = port
        return port

    def add_volume(self, project, **given):
        volume = {"size": 1, "metadata": {}, "user_id": "somebody"} | given
        volume |= {
            "id": f"volume{next(self._numbers):04}",
            OWNER: project,
            "status": "available",
            "attachments": [],
        }
        volume["volume_type"] = given.get("volume_type") or "plain"
        volume["availability_zone"] = given.get("availability_zone") or "nova"
        self.volumes[volume["id"]] = volume
        return volume

    def add_floating_ip(self, port):
        number = next(self._numbers)
        self.floating_ips[f"fip{number:04}"] = found = {
            "id": f"fip{number:04}",
            "floating_ip_address": f"203.0.113.{number}",
            "port_id": port["id"],
            "fixed_ip_address": port["fixed_ips"][0]["ip_address"],
        }
        return found

    def ports_of(self, server):
        return [p for p in self.ports.values() if p["device_id"] == server]

    def addresses(self, server):
        ports = self.ports_of(server)
        return [ip["ip_address"] for p in ports for ip in p["fixed_ips"]]

    def volumes_of(self, server):
        return [
            volume
            for volume in self.volumes.values()
            if any(a["server_id"] == server for a in volume["attachments"])
        ]

    # For Nova.

    def plug(
        self, machine, port_id=None, network=None, groups=None, by="somebody"
    ):
        if port_id is None:
            port = self.add_port(machine.project, network)
            port["security_groups"] = groups or ["default"]
            machine.own_ports.add(port_id := port["id"])
        port = self.ports[port_id]
        if port["device_id"] or port["dns_name"] not in ("", machine.name):
            raise Refused("in use", 400, f"Port {port_id} is not usable")
        machine.interfaces.add(port_id)
        port |= {
            "device_id": machine.id,
            "device_owner": "compute:nova",
            "dns_name": machine.name,
        }
        if by:
            action = {"action": "attach_interface", "user_id": by}
            machine.actions.append(action)
        return port_id

    def unplug(self, machine, port_id):
        """Nova deletes the ports that it made, and unbinds the others."""
        machine.interfaces.discard(port_id)
        if port_id in machine.own_ports:
            self._delete_port(port_id)
        else:
            self.ports[port_id] |= {"device_id": "", "device_owner": ""}

    def attach(self, machine, volume_id):
        volume = self.volumes[volume_id]
        if volume["status"] != "available":
            raise Refused("in use", 400, f"Volume {volume_id} is in use")
        attachments = [{"server_id": machine.id}]
        volume |= {"status": "in-use", "attachments": attachments}

    def detach(self, volume_id):
        self.volumes[volume_id] |= {"status": "available", "attachments": []}

    def erase(self, volume_id):
        self.erased.append(self.volumes.pop(volume_id)["id"])

    # As the APIs.

    def get(self, project, path, query):
        match path.split("/")[1:]:
            case ["networks"]:
                found = {"networks": _rows(self.networks.values(), query)}
            case ["extensions"]:
                found = {"extensions": [{"alias": a} for a in self.extensions]}
            case ["qos", "policies"]:
                found = {"policies": _rows(self.qos_policies, query)}
            case ["rbac-policies"]:
                found = {"rbac_policies": _rows(self.rbac_policies, query)}
            case ["resource_providers", key, _] if key in self.segments:
                found = {"aggregates": self.segments[key]}
            case ["subnets"]:
                found = {"subnets": _rows(self.subnets, query)}
            case ["ports"]:
                rows = map(_named, _rows(self.ports.values(), query))
                found = {"ports": list(rows)}
            case ["ports", key] if key in self.ports:
                found = {"port": self.ports[key]}
            case ["floatingips"]:
                rows = _rows(self.floating_ips.values(), query)
                found = {"floatingips": rows}
            case ["floatingips", key] if key in self.floating_ips:
                found = {"floatingip": self.floating_ips[key]}
            case ["security-groups", key] if key in self.security_groups:
                found = {"security_group": {"id": key, "name": key}}
            case ["security-groups"]:
                rows = [{"id": g, "name": g} for g in self.security_groups]
                found = {"security_groups": _rows(rows, query)}
            case ["volumes", "detail"]:
                query = query | {OWNER: project}
                found = {"volumes": _rows(self.volumes.values(), query)}
            case ["volumes", key] if key in self.volumes:
                found = {"volume": self.volumes[key]}
            case ["types"]:
                rows = [
                    {"id": n, "name": n, "is_public": True}
                    for n in ("plain", "ssd")
                ]
                found = {"volume_types": rows}
            case ["os-quota-sets", _]:
                unused = {"limit": -1, "in_use": 0, "reserved": 0}
                counted = {
                    "limit": self.volume_quota,
                    "in_use": len(self.volumes),
                }
                quota = {"gigabytes": unused, "volumes": unused | counted}
                found = {"quota_set": quota}
            case _:
                raise Missing(f"no {path}", 404)
        return copy.deepcopy(found)

    def send(self, project, method, path, body):
        match method, *path.split("/")[1:]:
            case ["POST", "ports"]:
                done = {"port": self.add_port(project, **body["port"])}
            case ["PUT", "ports", key] if key in self.ports:
                port, changes = self.ports[key], dict(body["port"])
                if (asked := changes.get("fixed_ips")) is not None:
                    asked = [a for a in asked if "ip_address" in a]
                    changes["fixed_ips"] = self._allocated(port, asked)
                    if any(
                        f["port_id"] == key
                        and {"ip_address": f["fixed_ip_address"]} not in asked
                        for f in self.floating_ips.values()
                    ):
                        raise Refused("floating", 400, "It has a floating IP")
                done = {"port": self.ports[key]}
                port |= changes
            case ["PUT", "ports", key, "tags"]:
                done = self.ports[key].update(body)
            case ["DELETE", "ports", key] if key in self.ports:
                done = self._delete_port(key)
            case ["PUT", "floatingips", key]:
                done = self._associate(key, **body["floatingip"])
            case ["POST", "volumes"]:
                asked = {"user_id": "bayplan"} | body["volume"]
                done = {"volume": self.add_volume(project, **asked)}
            case ["PUT", "volumes", key]:
                done = self.volumes[key].update(body["volume"])
            case ["POST", "volumes", key, "action"]:
                size = body["os-extend"]["new_size"]
                done = self.volumes[key].update(size=size)
            case ["DELETE", "volumes", key] if key in self.volumes:
                if self.volumes[key]["attachments"]:
                    raise Refused("in use", 400, "It is attached")
                done = self.erase(key)
            case _:
                raise Missing(f"no {path}", 404)
        return copy.deepcopy(done)

    def _associate(self, key, port_id, fixed_ip_address=None):
        if port_id and not fixed_ip_address:
            fixed_ip_address = self.ports[port_id]["fixed_ips"][0][
                "ip_address"
            ]
        link = {"port_id": port_id, "fixed_ip_address": fixed_ip_address}
        self.floating_ips[key] |= link

    def _delete_port(self, key):
        for address in self.floating_ips.values():
            if address["port_id"] == key:
                address["port_id"] = None
        return self.ports.pop(key)

    def _allocated(self, port, asked):
        taken = {
            fixed["ip_address"]
            for other in self.ports.values()
            if other["network_id"] == port["network_id"] and other is not port
            for fixed in other["fixed_ips"]
        }
        subnets = _rows(self.subnets, {"network_id": port["network_id"]})
        derived = [
            {
                "subnet_id": s["id"],
                "ip_address": str(
                    netutils.get_ipv6_addr_by_EUI64(
                        s["cidr"], port["mac_address"]
                    )
                ),
            }
            for s in subnets
            if s["ipv6_address_mode"]
        ]
        if asked is not None:
            if any(each["ip_address"] in taken for each in asked):
                raise Refused("clash", 409, "IP address already allocated")
            return asked + derived
        found = []
        for subnet in (s for s in subnets if not s["ipv6_address_mode"]):
            hosts = ipaddress.ip_network(subnet["cidr"]).hosts()
            free = (
                a
                for a in map(str, itertools.islice(hosts, 1, None))
                if a not in taken
            )
            if (address := next(free, None)) is None:
                raise Refused("full", 409, "No more IP addresses available")
            found.append({"ip_address": address})
        return found + derived


def _rows(rows, query):
    """There is only ever one page."""
    return [
        row
        for row in rows
        if "marker" not in query
        and all(
            key not in row
            or row[key] in (value if isinstance(value, list) else [value])
            for key, value in query.items()
        )
    ]


def _named(port):
    names = [{"fqdn": f"{port['dns_name']}.test."}] if port["dns_name"] else []
    return port | {"dns_assignment": names}
