"""A server that Nova is scheduling."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from bayplan.model.cloud import Cloud
from bayplan.model.flavor import Demand, Flavor
from bayplan.model.hardware.guest import Guest
from bayplan.model.image import Image
from bayplan.model.ledger import Slot
from bayplan.model.networking import PortNeeds
from bayplan.model.server import ServerGroup

# Seconds for which a pending claim lasts, from Nova's call until its usage is
# seen; and the time limit of the search for a host.
CLAIM = 120
SEARCH = 2.0


class GroupSpec(NamedTuple):
    """A server's group as Nova has just read it. The tracker may lag."""

    group: ServerGroup
    # The hosts that have members.
    hosts: Sequence[str]
    # How many servers the request creates, and the hosts of those before this.
    size: int
    earlier: Mapping[str, str]


class RequestSpec(NamedTuple):
    server: str
    project: str
    flavor: Flavor
    boot_from_volume: bool
    # Scheduler hints are whatever the tenant wrote.
    hints: Mapping[str, Sequence[str]]
    # Whether an admin has named the host.
    named: bool
    # Only what bears on cells, pins and pages. An older filter sends none.
    image: Image | None = None
    ports: Sequence[PortNeeds] = ()
    group: GroupSpec | None = None
    request_id: str = ""

    def demand(self, cloud: Cloud) -> Demand:
        server = cloud.servers.get(self.server)
        image = self.image or (server.image if server else None)
        demand = cloud.demand(self.flavor, self.boot_from_volume, image)
        return cloud.with_ports(demand, self.ports, self.flavor, image)

    def slot(self, cloud: Cloud) -> Slot:
        """Return what it takes of whichever host it gets."""
        demand, name = self.demand(cloud), self.flavor.name
        return Slot("", "", name, demand.resources, {}, guest=demand.guest)

    def is_as_planned(self, cloud: Cloud, slot: Slot) -> bool:
        """An image may be made by the stack, or changed since the plan."""
        if self.image is None:
            return True
        now, then = self.demand(cloud).guest or Guest(), slot.guest or Guest()
        return (now.cells, now.threads, now.page) == (
            then.cells,
            then.threads,
            then.page,
        )

    def hint(self, name: str) -> str:
        return next(iter(self.hints.get(name, ())), "")

    @property
    def path(self) -> str:
        """Heat lists the root, then "resource,stack" for each nested stack."""
        levels = self.hints.get("heat_path_in_stack", ())[1:]
        above = (level.rpartition(",")[0] for level in levels)
        return "/".join([*above, self.hint("heat_resource_name")])
