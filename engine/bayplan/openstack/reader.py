"""Reads Nova, Placement and Keystone for the tracker."""

import dataclasses
import re
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import datetime
from http import HTTPStatus

from openstack.connection import Connection

from bayplan.model import resources
from bayplan.model.errors import InvalidInput, NotFound, Unavailable
from bayplan.model.flavor import Flavor
from bayplan.model.fleet import Aggregate, Host
from bayplan.model.hardware.claim import CellClaim
from bayplan.model.hardware.host import PHYSNET_TAG, Tags
from bayplan.model.networking import DEVICE_TYPES, REMOTE_MANAGED
from bayplan.model.policy import PlacementPolicy
from bayplan.model.resources import Amounts
from bayplan.model.server import GroupPolicy, Server, ServerGroup
from bayplan.openstack.api import PAGE_SIZE, Api, Json, Refused, segment
from bayplan.openstack.cells import numa
from bayplan.openstack.limits import CALLER_SECONDS, Limits, SignIn
from bayplan.openstack.nodes import Nodes
from bayplan.openstack.providers import Providers
from bayplan.openstack.server_images import ServerImages
from bayplan.tracker import source
from bayplan.tracker.source import Observation, Service, shared_text

# The first microversions that report down cells, and pinned zones.
NOVA_MICROVERSION = "2.69"
PINNED_ZONES = "2.96"
# The first that shows the properties of a server's image.
IMAGE_PROPERTIES = "2.98"
# The first that shows a server's NUMA cells.
SERVER_TOPOLOGY = "2.78"
# The first microversion whose provider summaries cover whole trees.
PLACEMENT_MICROVERSION = "1.29"

_PROFILE, _VNIC_TYPE = "binding:profile", "binding:vnic_type"
_ID = re.compile(r"[\w-]{1,64}", re.ASCII)
_KEYSTONE_ID = re.compile(r"[0-9a-f]{32}")


class OpenStackSource:
    live = True

    def __init__(
        self, connection: Connection, sign_in: SignIn | None = None
    ) -> None:
        self._nova = Api(connection, "compute", "Nova", NOVA_MICROVERSION)
        self._neutron = Api(connection, "network", "Neutron")
        self._limits = Limits(connection, sign_in)
        self._keystone = Api(
            connection, "identity", "Keystone", timeout=CALLER_SECONDS
        )
        self._providers = Providers(
            Api(connection, "placement", "Placement", PLACEMENT_MICROVERSION)
        )
        self._nodes = Nodes(self._nova, self._providers)
        self._images = ServerImages(
            Api(connection, "image", "Glance"),
            Api(connection, "block_storage", "Cinder"),
        )

    def microversion(self) -> tuple[int, int] | None:
        return self._nova.newest_microversion()

    def services(self) -> Collection[Service]:
        body = self._nova.get("/os-services", binary="nova-compute")
        with self._nova.parsing():
            return [_service(row) for row in body["services"]]

    def nodes(self, services: Collection[Service]) -> Collection[source.Node]:
        return self._nodes.read({s.host: s.alive for s in services})

    def problems(self) -> Collection[str]:
        return self._nodes.problems

    def allocations(self, host: Host) -> source.Usage | None:
        return self._providers.allocations(host)

    def aggregates(self) -> Collection[Aggregate]:
        body = self._nova.get("/os-aggregates")
        with self._nova.parsing():
            return [
                Aggregate(
                    row["name"],
                    frozenset(row["hosts"]),
                    {k: v or "" for k, v in row["metadata"].items()},
                    row["uuid"],
                )
                for row in body["aggregates"]
            ]

    def flavors(self) -> Collection[Flavor]:
        rows = self._nova.listing(
            "/flavors/detail", "flavors", is_public="None", limit=PAGE_SIZE
        )
        with self._nova.parsing():
            flavors = [_flavor(row) for row in rows]
        private = [flavor for flavor in flavors if flavor.projects is not None]
        flavors = [flavor for flavor in flavors if flavor.projects is None]
        for flavor, projects in source.read_each(self._access, private):
            if isinstance(projects, Unavailable):
                raise projects
            if projects is not None:
                flavors.append(dataclasses.replace(flavor, projects=projects))
        return flavors

    def server_groups(self) -> Collection[ServerGroup]:
        groups: dict[str, ServerGroup] = {}
        offset = 0
        with self._nova.parsing():
            while True:
                page = self._nova.get(
                    "/os-server-groups",
                    all_projects=True,
                    limit=PAGE_SIZE,
                    offset=offset,
                )["server_groups"]
                if all(row["id"] in groups for row in page):
                    return groups.values()
                groups.update((row["id"], _group(row)) for row in page)
                offset += len(page)

    def server_group(self, group_id: str) -> ServerGroup | None:
        if not _ID.fullmatch(group_id):
            return None
        body = self._nova.find(f"/os-server-groups/{group_id}")
        with self._nova.parsing():
            return None if body is None else _group(body["server_group"])

    def servers(self) -> Iterator[Observation]:
        # A soft-deleted server keeps its room, but is listed only on request.
        for query in ({}, {"deleted": True, "status": "SOFT_DELETED"}):
            rows = self._nova.listing(
                "/servers/detail",
                "servers",
                self._servers_microversion(),
                all_tenants=True,
                limit=PAGE_SIZE,
                **query,
            )
            with self._nova.parsing():
                for row in rows:
                    # One soft-deleted while its host was down is truly gone.
                    if not _is_stub(row) and row["status"] != "DELETED":
                        yield self._observation(row)

    def server(self, server_id: str) -> Observation | None:
        if not _ID.fullmatch(server_id):
            return None
        path, version = f"/servers/{server_id}", self._servers_microversion()
        try:
            body = self._nova.find(path, version)
        except Refused as fault:
            # Nova fails on looking for the properties in a cell that is down.
            if version != IMAGE_PROPERTIES or fault.status < 500:
                raise
            body = self._nova.find(path, PINNED_ZONES)
        if body is None:
            return None
        with self._nova.parsing():
            if _is_stub(body["server"]):
                raise source.CellDown(
                    f"the cell of server {server_id} is down"
                )
            self._images.read_root_volume(body["server"])
            return self._observation(body["server"])

    def server_cells(self, server_id: str) -> tuple[CellClaim, ...]:
        path = f"/servers/{segment(server_id)}/topology"
        if (body := self._nova.find(path, SERVER_TOPOLOGY)) is None:
            return ()
        with self._nova.parsing():
            return tuple(
                CellClaim(
                    int(node["host_node"]),
                    int(node["memory_mb"]),
                    len(node["vcpu_set"]) - len(node["cpu_pinning"]),
                    frozenset(map(int, node["cpu_pinning"].values())),
                    page_kb=numa.page_size(body["pagesize_kb"]),
                )
                for node in body["nodes"]
            )

    def port_devices(self, host: Host) -> Mapping[str, Sequence[Tags]]:
        query: Json = {
            "binding:host_id": host.service or host.name,
            "fields": ["id", "device_id", _PROFILE, _VNIC_TYPE],
            "limit": PAGE_SIZE,
        }
        found: dict[str, list[Tags]] = {}
        with self._neutron.parsing():
            for row in self._neutron.listing("/ports", "ports", None, **query):
                # A tenant cannot write a port's profile.
                if "pci_vendor_info" in (row[_PROFILE] or ()):
                    found.setdefault(row["device_id"], []).append(_device(row))
        return found

    def project(self, name_or_id: str) -> str:
        keystone = self._keystone
        try:
            with keystone.parsing():
                if _ID.fullmatch(name_or_id) and (
                    body := keystone.find(f"/projects/{name_or_id}")
                ):
                    return str(body["project"]["id"])
                rows = keystone.get("/projects", name=name_or_id)["projects"]
                # Keystone takes an empty filter for no filter.
                ids = [str(row["id"]) for row in rows if name_or_id]
        except Refused as fault:
            forbidden = fault.status == HTTPStatus.FORBIDDEN
            if forbidden and _KEYSTONE_ID.fullmatch(name_or_id):
                return name_or_id
            raise
        if len(ids) > 1:
            raise InvalidInput(
                f"{len(ids)} projects are named {name_or_id!r}; give the id"
            )
        if not ids:
            raise NotFound(f"no project {name_or_id!r}")
        return ids[0]

    def project_names(self) -> Mapping[str, str]:
        body = self._keystone.get("/projects")
        with self._keystone.parsing():
            return {str(r["id"]): str(r["name"]) for r in body["projects"]}

    def quota(self, project_id: str, policy: PlacementPolicy) -> Amounts:
        return self._limits.of(project_id, policy)

    def _access(self, flavor: Flavor) -> frozenset[str] | None:
        path = f"/flavors/{segment(flavor.id or '')}/os-flavor-access"
        if (body := self._nova.find(path)) is None:
            return None
        with self._nova.parsing():
            return frozenset(row["tenant_id"] for row in body["flavor_access"])

    def _servers_microversion(self) -> str:
        newer = filter(self._nova.supports, (IMAGE_PROPERTIES, PINNED_ZONES))
        return next(newer, NOVA_MICROVERSION)

    def _observation(self, row: Json) -> Observation:
        flavor, state = row["flavor"], row["OS-EXT-STS:vm_state"]
        left = self._resized_from(row["id"]) if state == "resized" else ()
        server = Server(
            key=row["id"],
            name=row["name"] or row["id"],
            flavor=source.embedded_flavor(
                flavor["original_name"],
                int(flavor["vcpus"]),
                int(flavor["ram"]),
                int(flavor["disk"] or 0),
                int(flavor["ephemeral"] or 0),
                int(flavor["swap"] or 0),
                frozenset(flavor.get("extra_specs", {}).items()),
            ),
            host=shared_text(row["OS-EXT-SRV-ATTR:host"]),
            also_on=left,
            project=shared_text(row["tenant_id"]),
            member=source.member_of(row["metadata"]),
            state=sys.intern(state),
            boot_from_volume=not row["image"],
            pinned_zone=shared_text(row.get("pinned_availability_zone")),
            image=self._images.of(row),
            locked=bool(row.get("locked")),
        )
        # For a row that has never been changed, Nova gives the present time.
        unsaved = state == "building" and server.host is None
        updated = datetime.fromisoformat(row["updated"]).timestamp()
        return Observation(
            server,
            shared_text(row["OS-EXT-SRV-ATTR:hypervisor_hostname"]),
            shared_text(row["OS-EXT-STS:task_state"]),
            0.0 if unsaved else updated,
        )

    def _resized_from(self, server_id: str) -> tuple[str, ...]:
        """Return the host that an unconfirmed resize would go back to."""
        moves = self._nova.get(
            "/os-migrations", instance_uuid=server_id, status="finished"
        )["migrations"]
        return tuple(move["source_compute"] for move in moves[:1])


def _is_stub(row: Json) -> bool:
    """Say whether a record is what Nova shows of a server in a down cell."""
    return row["status"] == "UNKNOWN" and "name" not in row


def _device(port: Json) -> Tags:
    vendor, product = port[_PROFILE]["pci_vendor_info"].split(":")
    tags = {
        "vendor_id": vendor,
        "product_id": product,
        "dev_type": DEVICE_TYPES.get(port[_VNIC_TYPE], "type-vf"),
        PHYSNET_TAG: port[_PROFILE].get(PHYSNET_TAG) or "",
    }
    if port[_VNIC_TYPE] == REMOTE_MANAGED:
        tags["remote_managed"] = "true"
    return frozenset((name, value.lower()) for name, value in tags.items())


def _service(row: Json) -> Service:
    if "state" not in row:
        return Service(row["host"], alive=False, reachable=False)
    return Service(
        row["host"],
        shared_text(row["zone"]),
        disabled=row["status"] == "disabled",
        forced_down=row["forced_down"],
        alive=row["state"] == "up",
    )


def _flavor(row: Json) -> Flavor:
    return Flavor(
        name=row["name"],
        vcpus=int(row["vcpus"]),
        ram_mb=int(row["ram"]),
        disk_gb=int(row["disk"] or 0),
        ephemeral_gb=int(row["OS-FLV-EXT-DATA:ephemeral"] or 0),
        swap_mb=int(row["swap"] or 0),
        extra_specs=dict(row["extra_specs"]),
        id=row["id"],
        projects=None if row["os-flavor-access:is_public"] else frozenset(),
        disabled=row["OS-FLV-DISABLED:disabled"],
    )


def _group(row: Json) -> ServerGroup:
    # Nova lets a tenant give any number.
    most = int(row["rules"].get("max_server_per_host", 1))
    return ServerGroup(
        id=row["id"],
        name=row["name"],
        project=row["project_id"],
        policy=GroupPolicy(row["policy"]),
        max_per_host=min(most, resources.MAX_AMOUNT),
        members=frozenset(row["members"]),
    )
