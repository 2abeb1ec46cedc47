"""One project's view of the cloud, and the names that it may use.

Bayplan acts with an admin's rights, to which every image and network is
visible. What the project itself could not use must be kept from it here.
"""

import functools
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Self

from openstack.connection import Connection
from oslo_utils import uuidutils

from bayplan.executor.task import StepFailed
from bayplan.model.deployment import Group
from bayplan.model.privilege import Privilege
from bayplan.openstack.api import Api, Guard, Json, segment, unguarded

# The first with which a boot can name its host.
NOVA_MICROVERSION = "2.74"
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

    def owns(self, volume: Json) -> bool:
        """A volume on record may since have passed to another project."""
        return bool(volume.get(_VOLUME_OWNER, self.project) == self.project)

    def networks(self, spec: Group) -> list[str]:
        """Return the ids of a server's networks. None leaves it to Nova."""
        if spec.networks:
            return [self._network(word) for word in spec.networks]
        found = [row["id"] for row in self.usable_networks()]
        if len(found) > 1:
            raise StepFailed(
                f"the project has {len(found)} networks; name one in networks"
            )
        return found

    def dynamic_networks(self, spec: Group) -> list[str]:
        """Return the ids of those on which Nova makes a server's port."""
        if not spec.networks:
            return self.networks(spec)
        return [self._network(word) for word in spec.dynamic_networks]

    def usable_networks(self) -> list[Json]:
        own = self.neutron.get("/networks", project_id=self.project)
        shared = self.neutron.get("/networks", shared=True)
        rows = own["networks"] + shared["networks"]
        return list({row["id"]: row for row in rows}.values())

    def security_groups(self, words: Collection[str]) -> list[str]:
        if not words:
            return []
        rows = self.neutron.get(
            "/security-groups", project_id=self.project, fields=["id", "name"]
        )["security_groups"]
        return [
            the_one(
                "security group",
                word,
                [r for r in rows if word in (r["id"], r["name"])],
            )["id"]
            for word in words
        ]

    def flavor(self, key: str) -> Json:
        """Return a flavor by its id, if the project may use it just now."""
        path = f"/flavors/{segment(key)}"
        if found := self.nova.find(path):
            row: Json = found["flavor"]
            if row["os-flavor-access:is_public"]:
                return row
            allowed = self.nova.get(f"{path}/os-flavor-access")[
                "flavor_access"
            ]
            if any(each["tenant_id"] == self.project for each in allowed):
                return row
        raise StepFailed(f"no flavor {key!r}")

    def volume_type(self, word: str | None) -> str:
        """Return the name of a type that the project may use, or its usual."""
        if not word:
            return str(
                self.cinder.get("/types/default")["volume_type"]["name"]
            )
        rows = self.cinder.get("/types", is_public="None")["volume_types"]
        for row in (row for row in rows if word in (row["name"], row["id"])):
            if row["is_public"]:
                return str(row["name"])
            path = f"/types/{row['id']}/os-volume-type-access"
            allowed = self.cinder.get(path)["volume_type_access"]
            if any(each["project_id"] == self.project for each in allowed):
                return str(row["name"])
        raise StepFailed(f"no volume type is called {word!r}")

    def networks_called(self, word: str) -> list[Json]:
        field = "id" if uuidutils.is_uuid_like(word) else "name"
        rows = self.neutron.get("/networks", None, **{field: word})["networks"]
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
        """Nova does not show whose a lock is, but its log of actions does."""
        path = f"/servers/{server}/os-instance-actions"
        query: Json = {}
        while page := self.nova.get(path, **query)["instanceActions"]:
            for row in page:
                if row["action"] == "lock":
                    return bool(row["project_id"] != self.project)
            query = {"marker": page[-1]["request_id"]}
        return True

    def _network(self, word: str) -> str:
        return str(the_one("network", word, self.networks_called(word))["id"])


def forbidden(problem: str, privilege: Privilege) -> StepFailed:
    return StepFailed(f"{problem} (policy does not allow bayplan:{privilege})")


def the_one(what: str, word: str, rows: list[Json]) -> Json:
    if len(rows) > 1:
        raise StepFailed(
            f"{len(rows)} {what}s are called {word!r}; give a UUID"
        )
    if not rows:
        raise StepFailed(f"no {what} {word!r}")
    return rows[0]
