"""Nova's guards on flavors and images, of which only Glance has the facts."""

import functools

from bayplan.executor.driver_api import StepFailed
from bayplan.model import guards
from bayplan.model.deployment import Group
from bayplan.model.flavor import Flavor
from bayplan.model.privilege import Privilege
from bayplan.openstack.api import Json
from bayplan.openstack.driver.clients import ProjectClients, forbidden
from bayplan.openstack.driver.images import image_lookup


class Flavors:
    """Each check raises StepFailed. An image is Glance's record."""

    def __init__(self, clients: ProjectClients) -> None:
        self._clients = clients

    def of(self, spec: Group) -> list[Flavor]:
        return [f for f in self._all if spec.flavor in (f.name, f.id)]

    def check_build(self, spec: Group, image: Json, local: bool) -> None:
        for flavor in self.of(spec):
            if why := guards.of_build(
                flavor, image_lookup.described(image), not local
            ):
                raise StepFailed(str(why))

    def check_rebuild(self, spec: Group, old: Json | None, new: Json) -> None:
        before = image_lookup.described(old) if old else None
        for flavor in self.of(spec):
            if why := guards.of_rebuild(
                flavor, before, image_lookup.described(new)
            ):
                raise StepFailed(str(why))

    def check_as_tenant(self, spec: Group) -> None:
        for flavor in self.of(spec):
            if why := guards.of_build(
                flavor, None, spec.boot_from_volume, as_tenant=True
            ):
                raise forbidden(str(why), Privilege.USE_ZERO_DISK_FLAVORS)

    @functools.cached_property
    def _all(self) -> list[Flavor]:
        nova, path = self._clients.nova, "/flavors/detail"
        return [
            Flavor(
                row["name"],
                row["vcpus"],
                row["ram"],
                row["disk"],
                extra_specs=row.get("extra_specs", {}),
                id=row["id"],
            )
            for row in nova.listing(path, "flavors", is_public="None")
        ]
