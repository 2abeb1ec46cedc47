"""API clients scoped to one project, and lookups of what it may use.

Bayplan acts with an admin's rights, to which every image and network is
visible. What the project itself could not use must be kept from it here.
"""

import functools
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Self

from openstack.connection import Connection
from oslo_utils import uuidutils

from bayplan.executor.driver_api import StepFailed
from bayplan.model.delegation import no_role
from bayplan.model.deployment import Group
from bayplan.model.privilege import Privilege
from bayplan.openstack import delegates
from bayplan.openstack.api import Api, Guard, Json, segment, unguarded

# The first microversion with which a boot can name its host.
NOVA_MICROVERSION = "2.74"
# The first microversion that both shows and sets delete_on_termination.
DISKS_MICROVERSION = "2.85"
# Cinder shows it to whoever may see other projects' volumes.
_VOLUME_OWNER = "os-vol-tenant-attr:tenant_id"


@dataclass(frozen=True)
class ProjectClients:
    project: str
    nova: Api
    placement: Api
    neutron: Api
    glance: Api
    cinder: Api
    keystone: Api
    # Whether these are an admin's of another project, for lack of a role.
    lacks_role: bool = False
    # Then, in a step: the deployment's delegated clients, and their user if
    # that is not Bayplan's.
    delegate: "ProjectClients | None" = None
    delegate_user: str | None = None

    @classmethod
    def of(
        cls,
        sign_in: Callable[[str], Connection],
        project: str,
        guard: Guard = unguarded,
    ) -> Self:
        api = functools.partial(Api, sign_in(project), guard=guard)
        return cls(
            project,
            api("compute", "Nova", NOVA_MICROVERSION),
            api("placement", "Placement"),
            api("network", "Neutron"),
            api("image", "Glance"),
            api("block_storage", "Cinder"),
            api("identity", "Keystone"),
        )

    def acting_on(self, project: str) -> Self:
        """Return an admin's clients for a project in which it has no role."""
        return replace(
            self,
            project=project,
            nova=self.nova.listing_for(project),
            cinder=self.cinder.listing_for(project),
            lacks_role=True,
        )

    def in_project(self) -> "ProjectClients":
        """Return clients whose new servers and volumes are the project's."""
        if not self.lacks_role:
            return self
        if not self.delegate:
            raise StepFailed(no_role(self.project))
        if not delegates.accepts(self.delegate.keystone):
            raise StepFailed(
                "the credential that a member delegated no longer works; a "
                "member's next call through Bayplan's API replaces it"
            )
        return self.delegate

    def is_maker(self, user: str | None) -> bool:
        """Say whether Bayplan makes servers and volumes as this user."""
        return user in (self.nova.user(), self.delegate_user or "")

    def compute_services(self, **query: object) -> list[Json]:
        query["binary"] = "nova-compute"
        return list(self.nova.get("/os-services", None, **query)["services"])

    def find_volume(self, uuid: str) -> Json | None:
        found = self.cinder.find(f"/volumes/{segment(uuid)}")
        return found["volume"] if found else None

    def set_deleted_with_server(
        self, server: str, volume: str, deleted: bool
    ) -> None:
        path = f"/servers/{segment(server)}/os-volume_attachments/"
        attachment = {"volumeId": volume, "delete_on_termination": deleted}
        body = {"volumeAttachment": attachment}
        self.nova.send("PUT", path + segment(volume), body, DISKS_MICROVERSION)

    def owns(self, volume: Json) -> bool:
        """Say whether the project owns a volume, which may be transferred."""
        return bool(volume.get(_VOLUME_OWNER, self.project) == self.project)

    def networks(self, spec: Group) -> list[str]:
        """Return the ids of a server's networks. If empty, Nova chooses."""
        if spec.networks:
            return [self._network(name) for name in spec.networks]
        found = [row["id"] for row in self.usable_networks()]
        if len(found) > 1:
            raise StepFailed(
                f"the project has {len(found)} networks; name one in networks"
            )
        return found

    def dynamic_networks(self, spec: Group) -> list[str]:
        """Return the ids of the networks on which Nova creates the port."""
        if not spec.networks:
            return self.networks(spec)
        return [self._network(name) for name in spec.dynamic_networks]

    def usable_networks(self) -> list[Json]:
        own = self.neutron.get("/networks", project_id=self.project)
        shared = self.neutron.get("/networks", shared=True)
        rows = own["networks"] + shared["networks"]
        return list({row["id"]: row for row in rows}.values())

    def all_security_groups(self) -> list[Json]:
        query: Json = {"project_id": self.project, "fields": ["id", "name"]}
        found = self.neutron.get("/security-groups", **query)
        return list(found["security_groups"])

    def security_groups(self, names: Collection[str]) -> list[str]:
        if not names:
            return []
        rows, found = self.all_security_groups(), []
        for name in names:
            called = [r for r in rows if name in (r["id"], r["name"])]
            found.append(the_one("security group", name, called)["id"])
        return found

    def flavor(self, key: str) -> Json:
        """Return a flavor by its id, if the project may use it just now."""
        path = f"/flavors/{segment(key)}"
        if found := self.nova.find(path):
            row: Json = found["flavor"]
            if row["os-flavor-access:is_public"]:
                return row
            access = self.nova.get(f"{path}/os-flavor-access")
            allowed = access["flavor_access"]
            if any(each["tenant_id"] == self.project for each in allowed):
                return row
        raise StepFailed(f"no flavor {key!r}")

    def volume_type(self, name: str | None) -> str:
        """Return the name of a type the project may use, or the default."""
        if not name:
            default = self.cinder.get("/types/default")["volume_type"]
            return str(default["name"])
        rows = self.cinder.get("/types", is_public="None")["volume_types"]
        for row in (row for row in rows if name in (row["name"], row["id"])):
            if row["is_public"]:
                return str(row["name"])
            path = f"/types/{row['id']}/os-volume-type-access"
            allowed = self.cinder.get(path)["volume_type_access"]
            if any(each["project_id"] == self.project for each in allowed):
                return str(row["name"])
        raise StepFailed(f"no volume type is called {name!r}")

    def networks_called(self, name: str) -> list[Json]:
        field = "id" if uuidutils.is_uuid_like(name) else "name"
        rows = self.neutron.get("/networks", None, **{field: name})["networks"]
        return [
            r for r in rows if r["shared"] or r["project_id"] == self.project
        ]

    def public_key(self, name: str, user: str | None) -> str:
        query = {"user_id": user} if user else {}
        found = self.nova.find(f"/os-keypairs/{segment(name)}", None, **query)
        if found is None:
            whose = f"user {user}" if user else "Bayplan's own user"
            raise StepFailed(f"{whose} has no key pair {name!r}")
        return str(found["keypair"]["public_key"])

    def locked_by_admin(self, server: str) -> bool:
        """Say whether an admin locked it, which only its action log shows."""
        path = f"/servers/{server}/os-instance-actions"
        query: Json = {}
        while page := self.nova.get(path, **query)["instanceActions"]:
            for row in page:
                if row["action"] == "lock":
                    return bool(row["project_id"] != self.project)
            query = {"marker": page[-1]["request_id"]}
        return True

    def _network(self, name: str) -> str:
        return str(the_one("network", name, self.networks_called(name))["id"])


def forbidden(problem: str, privilege: Privilege) -> StepFailed:
    return StepFailed(f"{problem} (policy does not allow bayplan:{privilege})")


def the_one(what: str, name: str, rows: list[Json]) -> Json:
    if len(rows) > 1:
        raise StepFailed(
            f"{len(rows)} {what}s are called {name!r}; give a UUID"
        )
    if not rows:
        raise StepFailed(f"no {what} {name!r}")
    return rows[0]
