"""What stands between the executor and the fake cloud: rights and quotas.

It is Keystone, the images that tenants own, and what Nova makes of an image's
properties. All else passes through to the fake Nova.
"""

import collections
import copy
import json
import uuid

from bayplan.openstack.api import Api, Missing, Refused
from bayplan.openstack.driver.clients import NOVA_MICROVERSION, ProjectClients
from tests.support.fake_neutron_cinder import OWNER

_MAPPING = "block_device_mapping_v2"
_PAGE = 25


class FakeAccess:
    """`watch(service, method, path)` is called before each request."""

    def __init__(self, nova):
        self._nova = nova
        # Beside the fake Nova's public ones, by id, the oldest first.
        self.images = {}
        self.snapshots = {}
        # By quota's name: port, metadata_items and Cinder's.
        self.limits = {}
        # By project, each user's or group's role. Others have one member.
        self.assignments = {}
        self.own_roles = ["admin", "member", "reader"]
        self.trusts = set()
        # By flavor, the projects that may use it.
        self.private_flavors = {}
        self.allocates_networks = True
        # The image properties that Nova or Cinder has read as an admin.
        self.read_as_admin = []
        self.watch = lambda service, method, path: None

    def clients(self, project, api):
        names = "nova", "placement", "neutron", "glance", "cinder", "keystone"
        return ProjectClients(
            project, *(_Api(self, project, api, n) for n in names)
        )

    def add_image(self, name, owner="default", **fields):
        image = {
            "id": str(uuid.uuid4()),
            "name": name,
            "owner": owner,
            "status": "active",
            "visibility": "private",
            "disk_format": "raw",
            "min_ram": 0,
            "min_disk": 0,
        } | fields
        self.images[image["id"]] = image
        return image

    def get(self, api, path, query):
        project, inner = api.project, api.inner
        match api.service, *path.split("/")[1:]:
            case ["keystone", "role_assignments"]:
                held = self.assignments.get(query["scope.project.id"])
                rows = [
                    {"user": {"id": who}, "role": {"name": role}}
                    for who, role in held or [("somebody", "member")]
                ]
                return {"role_assignments": rows}
            case ["glance", "images"]:
                return self._listed(inner, query)
            case ["glance", "images", key] if key in self.images:
                return self.images[key]
            case ["nova", "os-quota-sets", _]:
                limit = self.limits.get("metadata_items", 128)
                return {"quota_set": {"metadata_items": limit}}
            case ["nova", "flavors", key] if key != "detail":
                public = key not in self.private_flavors
                found = inner.get(path)["flavor"]
                return {
                    "flavor": found | {"os-flavor-access:is_public": public}
                }
            case ["nova", "flavors", key, "os-flavor-access"]:
                allowed = self.private_flavors[key]
                return {"flavor_access": [{"tenant_id": p} for p in allowed]}
            case ["nova", "os-services"]:
                rows = inner.get(path, **query)["services"]
                return {"services": [{"zone": "nova"} | row for row in rows]}
            case ["neutron", "quotas", _, "details"]:
                ports = self._nova.project_resources.ports.values()
                used = sum(port["project_id"] == project for port in ports)
                limit = self.limits.get("port", -1)
                row = {"limit": limit, "used": used, "reserved": 0}
                return {"quota": {"port": row}}
            case ["neutron", "auto-allocated-topology", _]:
                if not self.allocates_networks:
                    raise Refused("no topology", 409)
                return {}
            case ["cinder", "os-quota-sets", _]:
                return {"quota_set": self._volume_quotas(project)}
            case ["cinder", "types", "default"]:
                return {"volume_type": {"name": "plain"}}
            case ["cinder", "os-availability-zone"]:
                return {"availabilityZoneInfo": [{"zoneName": "nova"}]}
            case ["cinder", "snapshots"]:
                rows = [] if "marker" in query else self.snapshots.values()
                return {"snapshots": list(rows)}
            case ["cinder", "snapshots", key] if key in self.snapshots:
                return {"snapshot": self.snapshots[key]}
        return inner.get(path, **query)

    def send(self, api, method, path, body):
        match api.service, method, *path.split("/")[1:]:
            case ["keystone", "POST", *_]:
                self.trusts.add(key := uuid.uuid4().hex)
                return {"trust": {"id": key}}
            case ["keystone", "DELETE", *_, key]:
                return self.trusts.remove(key)
            case ["glance", "POST", "images"]:
                return self.add_image(**body, status="queued")
            case ["glance", "DELETE", "images", key]:
                return self.images.pop(key)
            case ["nova", "POST", "servers"]:
                body = body | {"server": self._as_nova_reads(body["server"])}
            case ["nova", "POST", "servers", _, "action"] if "rebuild" in body:
                self._read(api, body["rebuild"]["imageRef"])
            case ["cinder", "POST", "volumes"] if "imageRef" in body["volume"]:
                self._read(api, body["volume"]["imageRef"])
                body = {"volume": body["volume"] | {"user_id": api.user()}}
        return api.inner.send(method, path, body)

    def _read(self, api, key):
        if api.trust is None and key in self.images:
            self.read_as_admin.append(copy.deepcopy(self.images[key]))
        elif api.trust not in (None, *self.trusts):
            raise Refused("revoked", 401)

    def _as_nova_reads(self, server):
        """An image's disks are added, and its root replaces the request's."""
        asked = server.get(_MAPPING, [])
        root = next((d for d in asked if d.get("boot_index") == 0), {})
        if root.get("source_type") == "volume":
            volume = self._nova.project_resources.volumes.get(root["uuid"], {})
            self.read_as_admin.append(volume.get("volume_image_metadata", {}))
        image = self.images.get(server.get("imageRef") or root.get("uuid"))
        if image is None:
            return server
        if image["status"] != "active":
            raise Refused("bad image", 400, "The image is not active")
        self.read_as_admin.append(copy.deepcopy(image))
        own = [
            disk | {"uuid": disk.get(f"{disk['source_type']}_id")}
            for disk in json.loads(image.get("block_device_mapping", "[]"))
        ]
        if any(disk.get("boot_index") == 0 for disk in own):
            asked = [disk for disk in asked if disk is not root]
        return server | ({_MAPPING: own + asked} if own else {})

    def _listed(self, inner, query):
        name = query["name"].removeprefix('in:"').removesuffix('"')
        rows = [
            image
            for image in reversed(self.images.values())
            if image["name"] == name
            and query.get("owner") in (None, image["owner"])
        ]
        if "owner" not in query:
            rows += inner.get("/images", name=query["name"])["images"]
        ids = [None, *(row["id"] for row in rows)]
        rest = rows[ids.index(query.get("marker")) :]
        page = {"images": rest[:_PAGE]}
        if len(rest) >= _PAGE:
            page["next"] = f"/v2/images?marker={rest[_PAGE - 1]['id']}"
        return page

    def _volume_quotas(self, project):
        used, project_resources = (
            collections.Counter(),
            self._nova.project_resources,
        )
        for volume in project_resources.volumes.values():
            for suffix in "", f"_{volume['volume_type']}":
                if volume[OWNER] == project:
                    used[f"volumes{suffix}"] += 1
                    used[f"gigabytes{suffix}"] += volume["size"]
        names = ["per_volume_gigabytes"] + [
            kind + suffix
            for kind in ("volumes", "gigabytes")
            for suffix in ("", "_plain", "_ssd")
        ]
        limits = {"volumes": project_resources.volume_quota} | self.limits
        return {
            n: {"limit": limits.get(n, -1), "in_use": used[n], "reserved": 0}
            for n in names
        }


class _Api(Api):
    def __init__(self, access, project, inner, service, trust=None):
        super().__init__(None, "", f"the fake {service}")
        self._access, self.project, self.inner = access, project, inner
        self.service, self.trust = service, trust

    def through(self, trust):
        where = self._access, self.project, self.inner, self.service
        return _Api(*where, trust)

    def user(self):
        return self.inner.user()

    def roles(self):
        return self._access.own_roles

    def supports(self, microversion):
        return self.inner.supports(microversion)

    def get(self, path, microversion=None, **query):
        self._negotiate(microversion)
        self._access.watch(self.service, "GET", path)
        found = self._access.get(self, path, query)
        return copy.deepcopy(found) if self.service == "glance" else found

    def send(self, method, path, body=None, microversion=None):
        self._negotiate(microversion)
        self._access.watch(self.service, method, path)
        return self._access.send(self, method, path, body) or {}

    def _negotiate(self, microversion):
        asked = microversion or NOVA_MICROVERSION
        if self.service == "nova" and not self.supports(asked):
            raise Refused(f"this Nova has no {asked}", 406)

    def upload(self, path, data):
        self._access.watch(self.service, "PUT", path)
        if (image := self._access.images.get(path.split("/")[2])) is None:
            raise Missing(f"no {path}", 404)
        image["status"] = "active"
