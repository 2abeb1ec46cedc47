"""Makes a deployment's vanished servers again, and changes nothing else."""

import dataclasses
import time
from collections import Counter
from collections.abc import Sequence

from bayplan.formats import Doc
from bayplan.model.cloud import Cloud
from bayplan.model.deployment import Deployment, DeploymentKey
from bayplan.model.errors import Conflict
from bayplan.model.intent import Intent
from bayplan.model.privilege import Privilege
from bayplan.service import scaling
from bayplan.service.adviser import Adviser, Request
from bayplan.service.applier import Applier, Order
from bayplan.service.books import Books
from bayplan.service.committer import Committer, Ticket
from bayplan.store.records import DeploymentRecord, Name

# The name of its automation, as a stored plan has it.
RECREATE = "recreate"
# A member gets the addresses that it had. Its network's name may have passed
# to one of another project's, where nobody has allowed it to choose.
_INTENT = Intent(
    missing_only=True, withheld=frozenset([Privilege.CHOOSE_ADDRESSES])
)


class Reviver:
    def __init__(
        self,
        books: Books,
        adviser: Adviser,
        committer: Committer,
        applier: Applier,
        time_limit: float,
    ) -> None:
        self._books, self._adviser = books, adviser
        self._committer, self._applier = committer, applier
        self._time_limit = time_limit

    def troubles(self, cloud: Cloud) -> dict[Name, Doc]:
        """For use inside `Books.locked`."""
        return {
            tuple(key): dict(
                max(record.vanished.values(), key=lambda v: v["since"])
            )
            for key, record in self._books.deployments.items()
            if record.vanished and _missing(cloud, record)
        }

    def plan(self, ticket: Ticket, names: Sequence[Name], act: bool) -> Doc:
        (key,) = (DeploymentKey(*name) for name in names)
        ticket = ticket._replace(project=key.project)
        if act:
            return self.revive(ticket, key)
        plan = self._adviser.answer(
            self._order(key, self._deadline()).request
        ).plan
        with self._books.locked() as change:
            doc = self._committer.record(change, ticket, plan, changed=False)
            self._books.commit(change)
        return doc

    def revive(self, ticket: Ticket, key: DeploymentKey) -> Doc:
        deadline = self._deadline()
        return self._applier.apply_composed(
            ticket, lambda: self._order(key, deadline)
        )

    def _order(self, key: DeploymentKey, deadline: float) -> Order:
        with self._books.locked():
            record = self._books.deployments.get(key)
            cloud = self._adviser.view(key.project, None).cloud
            if not (record and record.vanished and _missing(cloud, record)):
                raise Conflict(
                    f"no server of {key.name} is known to have vanished"
                )
            if _missing(cloud, record) > len(record.vanished):
                raise Conflict(
                    f"{key.name} also lacks servers that were removed on "
                    "purpose: apply its manifest"
                )
            if self._books.waiting(key):
                raise Conflict(f"a request for {key.name} is waiting for room")
        request = Request(_as_applied(record), deadline, _INTENT)
        return Order(request, scaling.last_user(self._books, key))

    def _deadline(self) -> float:
        return time.monotonic() + self._time_limit


def _missing(cloud: Cloud, record: DeploymentRecord) -> int:
    """A server that Nova does not list may only be in a cell that is down."""
    manifest = record.manifest
    if manifest is None or any(
        key not in cloud.servers for key in record.servers
    ):
        return 0
    there = Counter(
        m.group
        for m in {s.member for s in cloud.servers_of(manifest.key)}
        if m
    )
    return sum(
        max(0, group.attached - there[name])
        for name, group in manifest.groups.items()
    )


def _as_applied(record: DeploymentRecord) -> Deployment:
    """An unfinished plan may have given a server another specification."""
    manifest, applied = record.deployment, record.roster.applied
    specs = {applied.get(key) for key in record.vanished}
    if (
        len(specs) > 1
        or not (spec := specs.pop())
        or spec.name not in manifest.groups
    ):
        return manifest
    group = manifest.groups[spec.name]
    own = ("count", "state", "servers", "scaling", "depends_on")
    group = dataclasses.replace(
        spec, **{name: getattr(group, name) for name in own}
    )
    return dataclasses.replace(
        manifest, groups={**manifest.groups, spec.name: group}
    )
