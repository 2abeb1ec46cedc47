"""Keystone, Nova and Placement on loopback: only their reads, and faults."""

import json
import re
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import fixtures
from oslo_config import cfg

from bayplan.openstack import connection

PASSWORD = "correct-horse"
USER_DATA = "c2VjcmV0IHNjcmlwdA=="
TOKEN_PREFIX = "issued-by-keystone-"
SILENCE = object()
CAPACITY = {"VCPU": 16, "MEMORY_MB": 32768, "DISK_GB": 500}


def configuration(fixture, **sections):
    """Load options from a file, as the engine does."""
    path = fixture.useFixture(fixtures.TempDir()).join("bayplan.conf")
    with open(path, "w") as file:
        for section, options in sections.items():
            print(f"[{section}]", file=file)
            for name, value in options.items():
                print(f"{name} = {value}", file=file)
    conf = cfg.ConfigOpts()
    for section, options in connection.list_opts():
        conf.register_opts(options, section)
    conf([], default_config_files=[path], default_config_dirs=[])
    return conf


class FakeCloud(fixtures.Fixture):
    """Tests change its records, and look at ``requests`` afterwards.

    ``faults`` maps a pattern of URLs to the status and body to answer with,
    or to ``SILENCE``.
    """

    def _setUp(self):
        self.providers, self.services, self.servers = {}, {}, {}
        self.hypervisors, self.flavors, self.groups = {}, {}, {}
        self.projects, self.access, self.quota = {}, {}, {}
        self.limits = {"registered_limits": [], "limits": []}
        self.faults, self.requests, self.tokens = {}, [], set()
        self.request_ids, self.images, self.volumes = [], {}, {}
        # Paths by service type, for the catalogue.
        self.more_services = {}
        self.max_limit, self.newest = 1000, "2.104"
        server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        server.cloud = self
        self.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        self.addCleanup(server.server_close)
        self.addCleanup(server.shutdown)

    def credentials(self):
        return {
            "auth_type": "v3password",
            "auth_url": f"{self.url}/identity/v3",
            "user_id": "bayplan",
            "password": PASSWORD,
            "project_id": "service",
        }

    def add_provider(self, name, totals, parent=None, traits=(), shares=()):
        key = str(uuid.uuid5(uuid.NAMESPACE_DNS, name))
        self.providers[key] = provider = {
            "uuid": key,
            "name": name,
            "root_provider_uuid": parent["root_provider_uuid"]
            if parent
            else key,
            "parent_provider_uuid": parent and parent["uuid"],
            "generation": 1,
            "inventories": {
                resource: {
                    "total": total,
                    "reserved": 0,
                    "allocation_ratio": 1.0,
                    "min_unit": 1,
                    "max_unit": total,
                    "step_size": 1,
                }
                for resource, total in totals.items()
            },
            "traits": list(traits),
            "aggregates": list(shares),
            "allocations": {},
        }
        return provider

    def add_node(self, name, host=None, totals=CAPACITY, **more):
        node = self.add_provider(name, totals, traits=["COMPUTE_NODE"], **more)
        host = host or name
        self.hypervisors[node["uuid"]] = {
            "id": node["uuid"],
            "hypervisor_hostname": name,
            "hypervisor_type": "QEMU" if "VCPU" in totals else "ironic",
            "hypervisor_version": 8002002,
            "service": {"host": host},
        }
        self.services[host] = {
            "host": host,
            "zone": "nova",
            "status": "enabled",
            "state": "up",
            "forced_down": False,
        }
        return node

    def allocate(self, provider, consumer, **resources):
        provider["allocations"][consumer] = {"resources": resources}
        provider["generation"] += 1

    def add_server(self, key, node):
        self.allocate(node, key, VCPU=1, MEMORY_MB=512, DISK_GB=1)
        host = self.hypervisors[node["uuid"]]["service"]["host"]
        self.servers[key] = {
            "id": key,
            "name": key,
            "status": "ACTIVE",
            "tenant_id": "alpha",
            "metadata": {},
            "image": {"id": "debian"},
            "updated": "2026-01-01T00:00:00Z",
            "flavor": {
                "original_name": "tiny",
                "vcpus": 1,
                "ram": 512,
                "disk": 1,
                "ephemeral": 0,
                "swap": 0,
                "extra_specs": {},
            },
            "OS-EXT-STS:vm_state": "active",
            "OS-EXT-STS:task_state": None,
            "OS-EXT-SRV-ATTR:host": host,
            "OS-EXT-SRV-ATTR:hypervisor_hostname": node["name"],
            "OS-EXT-SRV-ATTR:user_data": USER_DATA,
        }

    def furnish(self):
        """Give it what it takes to ask for a server: "tiny", of "one"."""
        self.add_server("other", self.add_node("node"))
        self.quota = dict.fromkeys(["cores", "ram", "instances"], -1)
        self.quota |= {"metadata_items": 128, "server_group_members": 10}
        self.flavors["tiny"] = {
            "id": "tiny",
            "name": "tiny",
            "vcpus": 1,
            "ram": 512,
            "disk": 1,
            "swap": 0,
            "extra_specs": {},
            "OS-FLV-EXT-DATA:ephemeral": 0,
            "OS-FLV-DISABLED:disabled": False,
            "os-flavor-access:is_public": True,
        }
        image = {"id": "one", "status": "active", "visibility": "public"}
        image |= {"owner": None, "min_ram": 0, "min_disk": 0}
        unlimited = {"limit": -1, "used": 0, "reserved": 0}
        self.faults |= {
            "/images/one": (200, image),
            "/auto-allocated-topology": (200, {}),
            "/quotas/": (200, {"quota": {"port": unlimited}}),
            "/images": (200, {"images": [image]}),
            "/networks": (200, {"networks": []}),
            "/ports": (200, {"ports": []}),
            r"/servers\?": (200, {"servers": []}),
        }

    def asked(self, pattern):
        return [line for line in self.requests if re.search(pattern, line)]

    def sign_in(self):
        self.tokens.add(token := TOKEN_PREFIX + uuid.uuid4().hex)
        paths = {
            "identity": "identity/v3",
            "compute": "compute",
            "placement": "placement",
            "network": "network",
            "image": "image",
            "block-storage": "volume",
        } | self.more_services
        catalog = [
            {
                "type": kind,
                "endpoints": [
                    {"interface": "public", "url": f"{self.url}/{path}"}
                ],
            }
            for kind, path in paths.items()
        ]
        return token, {
            "expires_at": "2999-01-01T00:00:00Z",
            "methods": ["password"],
            "project": {"id": "service"},
            "catalog": catalog,
        }

    def version(self, path):
        known = {
            "/identity/v3": ("v3.14", "", ""),
            "/compute": ("v2.1", "2.1", self.newest),
            "/placement": ("v1.0", "1.0", "1.39"),
            "/network": ("v2.0", "", ""),
            "/image": ("v2.0", "", ""),
            "/volume": ("v3.0", "3.0", "3.70"),
            "/heat": ("v1.0", "", ""),
        }
        if path not in known:
            return None
        version = dict(
            zip(
                ("id", "min_version", "max_version"), known[path], strict=True
            ),
            status="CURRENT",
            links=[{"rel": "self", "href": self.url + path}],
        )
        return {"versions": [version]}

    def read(self, path, query):
        """Return the body for a path, or raise KeyError."""
        match path.split("/")[1:]:
            case ["identity", "v3", "projects"]:
                rows = self.projects.values()
                named = [p for p in rows if p["name"] == query["name"]]
                return {"projects": named}
            case ["identity", "v3", "projects", key]:
                return {"project": self.projects[key]}
            case ["image", *_, "images", key]:
                return self.images[key]
            case ["volume", "volumes", key]:
                return {"volume": self.volumes[key]}
            case ["identity", "v3", "services"]:
                return {"services": [{"id": "nova"}]}
            case ["identity", "v3", "limits" | "registered_limits" as kind]:
                return {kind: self.limits[kind]}
            case ["compute", *parts]:
                return self._nova(parts, query)
            case ["placement", *parts]:
                return self._placement(parts, query)
        raise KeyError(path)

    def _nova(self, parts, query):
        match parts:
            case ["os-services"]:
                return {"services": list(self.services.values())}
            case ["os-aggregates"]:
                return {"aggregates": []}
            case ["servers", "detail"] if "tags" in query:
                # None of its servers has a tag.
                return {"servers": []}
            case ["servers", "detail"]:
                listed = {
                    key: row
                    for key, row in self.servers.items()
                    if (row.get("OS-EXT-STS:vm_state") == "soft-delete")
                    == ("deleted" in query)
                }
                return {"servers": self._page(listed, query)}
            case ["flavors", "detail"]:
                return {"flavors": self._page(self.flavors, query)}
            case ["servers", key]:
                return {"server": self.servers[key]}
            case ["flavors", key]:
                return {"flavor": self.flavors[key]}
            case ["flavors", key, "os-flavor-access"]:
                projects = self.access[unquote(key)]
                return {"flavor_access": [{"tenant_id": p} for p in projects]}
            case ["os-server-groups"]:
                return {"server_groups": self._page(self.groups, query)}
            case ["os-quota-sets", _]:
                return {"quota_set": self.quota}
            case ["os-hypervisors", "detail"]:
                part = query.get("hypervisor_hostname_pattern", "")
                rows = self.hypervisors.items()
                like = {
                    k: h for k, h in rows if part in h["hypervisor_hostname"]
                }
                return {"hypervisors": self._page(like, query)}
        raise KeyError(parts)

    def _page(self, records, query):
        keys, start = list(records), int(query.get("offset", 0))
        if "marker" in query:
            start = keys.index(query["marker"]) + 1
        limit = min(int(query.get("limit", self.max_limit)), self.max_limit)
        return [records[key] for key in keys[start : start + limit]]

    def _placement(self, parts, query):
        match parts:
            case ["resource_providers"]:
                among = set(query.get("member_of", "")[3:].split(",")) - {""}
                keys = "uuid", "name", "root_provider_uuid", "generation"
                keys += ("parent_provider_uuid",)
                rows = [
                    {key: p[key] for key in keys}
                    for p in self.providers.values()
                    if not among or among.intersection(p["aggregates"])
                ]
                return {"resource_providers": rows}
            case ["resource_providers", key]:
                return self.providers[key]
            case ["resource_providers", key, "usages"]:
                pools = _summary(self.providers[key])["resources"].items()
                return {"usages": {name: p["used"] for name, p in pools}}
            case ["resource_providers", key, part]:
                return {part: self.providers[key][part]}
            case ["allocations", key]:
                rows = {
                    uuid: p["allocations"][key]
                    for uuid, p in self.providers.items()
                    if key in p["allocations"]
                }
                return {"allocations": rows}
            case ["resource_classes"]:
                names = "VCPU", "MEMORY_MB", "DISK_GB", "VGPU"
                return {"resource_classes": [{"name": n} for n in names]}
            case ["allocation_candidates"]:
                return {"provider_summaries": self._summaries()}
        raise KeyError(parts)

    def _summaries(self):
        """Like Placement's, they cover only trees with some memory free."""
        every = {key: _summary(p) for key, p in self.providers.items()}
        roots = {k: p["root_provider_uuid"] for k, p in self.providers.items()}
        with_room = {
            roots[key]
            for key, summary in every.items()
            if (pool := summary["resources"].get("MEMORY_MB"))
            and pool["used"] < pool["capacity"]
        }
        return {k: s for k, s in every.items() if roots[k] in with_room}


def _summary(provider):
    consumers = [row["resources"] for row in provider["allocations"].values()]
    resources = {
        name: {
            "capacity": pool["total"] - pool["reserved"],
            "used": sum(amounts.get(name, 0) for amounts in consumers),
        }
        for name, pool in provider["inventories"].items()
    }
    return {"resources": resources, "traits": provider["traits"]}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        if not self.path.endswith("/auth/tokens"):
            self.rfile.read(self._length())
            return self.do_GET()
        if PASSWORD not in self.rfile.read(self._length()).decode():
            return self._answer(401, {})
        token, body = self.server.cloud.sign_in()
        return self._answer(201, {"token": body}, token)

    def do_GET(self):
        cloud, url = self.server.cloud, urlsplit(self.path)
        if version := cloud.version(url.path.rstrip("/")):
            return self._answer(200, version)
        if self.headers["X-Auth-Token"] not in cloud.tokens:
            return self._answer(401, {})
        line = f"{self.path} {self.headers['OpenStack-API-Version']}"
        cloud.requests.append(line)
        cloud.request_ids.append(self.headers["X-OpenStack-Request-ID"])
        asked = re.search(r" compute 2\.(\d+)$", line)
        if asked and int(asked[1]) > int(cloud.newest.partition(".")[2]):
            return self._answer(406, {})
        for pattern, answer in cloud.faults.items():
            if re.search(pattern, line):
                if answer is SILENCE:
                    # Until the caller hangs up.
                    return self.rfile.read()
                return self._answer(*answer)
        try:
            body = cloud.read(url.path, dict(parse_qsl(url.query)))
        except KeyError:
            return self._answer(404, {})
        return self._answer(200, body)

    def log_message(self, *_):
        pass

    def _length(self):
        return int(self.headers["Content-Length"])

    def _answer(self, status, body, token=""):
        is_text = isinstance(body, str)
        data = (body if is_text else json.dumps(body)).encode()
        self.send_response(status)
        kind = "text/html" if is_text else "application/json"
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(data)))
        self.send_header("X-Subject-Token", token)
        self.end_headers()
        self.wfile.write(data)
