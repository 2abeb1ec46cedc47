"""A server that Nova is scheduling."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from bayplan.model.cloud import Cloud
from bayplan.model.flavor import Flavor
from bayplan.model.resources import Amounts

# Seconds for which a pending claim lasts, from Nova's call until its usage is
# seen; and the time limit of the search for a host.
CLAIM = 120
SEARCH = 2.0


class RequestSpec(NamedTuple):
    server: str
    project: str
    flavor: Flavor
    boot_from_volume: bool
    # Scheduler hints are whatever the tenant wrote.
    hints: Mapping[str, Sequence[str]]
    # Whether an admin has named the host.
    named: bool

    def resources(self, cloud: Cloud) -> Amounts:
        return cloud.demand(self.flavor, self.boot_from_volume, None).resources

    def hint(self, name: str) -> str:
        return next(iter(self.hints.get(name, ())), "")

    @property
    def path(self) -> str:
        """Heat lists the root, then "resource,stack" for each nested stack."""
        levels = self.hints.get("heat_path_in_stack", ())[1:]
        above = (level.rpartition(",")[0] for level in levels)
        return "/".join([*above, self.hint("heat_resource_name")])
