"""Answers Nova's filter: which of its candidates one server may use."""

import dataclasses
import datetime
import threading
import time
import weakref
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from oslo_log import log

from bayplan.model.berths import Berth, StackRecord
from bayplan.model.cloud import Cloud
from bayplan.model.errors import InvalidInput
from bayplan.model.flavor import Flavor
from bayplan.model.fleet import Fleet
from bayplan.model.resources import Amounts
from bayplan.model.run import StepStatus
from bayplan.model.server import Server
from bayplan.model.stack import ANY
from bayplan.model.step import Action
from bayplan.planner import screening
from bayplan.planner.budget import Budget
from bayplan.planner.stacks.berthing import berth
from bayplan.planner.stacks.posing import Place, Situation
from bayplan.planner.verify import hosts as host_checks
from bayplan.service import stack_book
from bayplan.service.adviser import Adviser
from bayplan.service.recorder import Recorder
from bayplan.service.stacks import Stacks

LOG = log.getLogger(__name__)

# In seconds: how long room counts as a server's, from Nova's asking until its
# usage is seen; and how long one server's search may take.
_CLAIM = 120
_SEARCH = 2.0


class Asker(NamedTuple):
    server: str
    project: str
    flavor: Flavor
    boot_from_volume: bool
    # Scheduler hints are whatever the tenant wrote.
    hints: Mapping[str, Sequence[str]]
    # Whether an admin has named the host.
    named: bool

    @property
    def resources(self) -> Amounts:
        return self.flavor.demand(self.boot_from_volume).resources

    def hint(self, name: str) -> str:
        return next(iter(self.hints.get(name, ())), "")

    @property
    def path(self) -> str:
        """Heat lists the root, then "resource,stack" for each nested stack."""
        levels = self.hints.get("heat_path_in_stack", ())[1:]
        above = (level.rpartition(",")[0] for level in levels)
        return "/".join([*above, self.hint("heat_resource_name")])


class _Claim(NamedTuple):
    hosts: Collection[str]
    resources: Amounts
    until: float


class Gate:
    def __init__(
        self, recorder: Recorder, adviser: Adviser, stacks: Stacks
    ) -> None:
        self._books, self._now = recorder.books, recorder.now
        self._adviser, self._stacks = adviser, stacks
        # Of servers that were let onto the spare room of a held host.
        self._claims: dict[str, _Claim] = {}
        self._lock = threading.Lock()
        self._names: weakref.WeakKeyDictionary[
            Fleet, dict[tuple[str, str], str]
        ] = weakref.WeakKeyDictionary()

    def filter(
        self, asker: Asker, services: Sequence[str], nodes: Sequence[str]
    ) -> list[int]:
        """Return the positions of the candidates that it may use."""
        cloud = self._adviser.view(asker.project, None).cloud
        names = self._names_in(cloud.fleet)
        offered = [
            names.get(pair, pair[0])
            for pair in zip(services, nodes, strict=True)
        ]
        record = self._books.stacks.by_id(asker.hint("heat_root_stack_id"))
        server = cloud.servers.get(asker.server)
        if record and record.key.project == asker.project:
            allowed = self._for_stack(asker, record.id, set(offered))
        elif server and server.deployment:
            allowed = self._for_member(cloud, asker, server, set(offered))
        else:
            allowed = self._for_stranger(cloud, asker, set(offered))
        return [at for at, name in enumerate(offered) if name in allowed]

    def _for_stack(
        self, asker: Asker, stack_id: str, offered: set[str]
    ) -> set[str]:
        with self._books.locked() as change:
            if (record := self._books.stacks.by_id(stack_id)) is None:
                return set()
            path = record.servers.get(asker.server, asker.path)
            berths = _claiming(record, path, asker.server)
            found = berths.get(path)
            if not (
                found
                and found.slot.host in offered
                and found.server in (None, asker.server)
                and found.slot.flavor == asker.flavor.name
            ):
                record = dataclasses.replace(record, berths=berths)
                if not (
                    berths := self._on_the_spot(record, path, asker, offered)
                ):
                    return set()
            berths[path] = dataclasses.replace(
                berths[path], server=asker.server
            )
            new = asker.server not in record.servers
            after = dataclasses.replace(
                record,
                berths=berths,
                servers={**record.servers, asker.server: path},
                fresh=record.fresh | {path} if new else record.fresh,
            )
            # Nova asks once more, for alternates.
            if after != self._books.stacks.by_id(stack_id):
                change.stacks[record.key] = after
                self._books.commit(change)
                self._stacks.enrol()
            return {berths[path].slot.host}

    def _on_the_spot(
        self, record: StackRecord, path: str, asker: Asker, offered: set[str]
    ) -> dict[str, Berth]:
        """Place one server among those offered. Return all the berths."""
        key, book = record.key, self._books.stacks
        cloud = self._adviser.view(key.project, None).cloud
        flavors = {**cloud.flavors, asker.flavor.name: asker.flavor}
        cloud = dataclasses.replace(cloud, flavors=flavors)
        spec = dataclasses.replace(
            stack_book.spec_at(record, path),
            flavor=asker.flavor.name,
            boot_from_volume=asker.boot_from_volume,
            # Nova has seen to these.
            zone=None,
        )
        moving = cloud.servers.get(asker.server)
        source = moving.host if moving else None
        if source:
            spec = dataclasses.replace(spec, server_group=None)
        old = asker.server if source else record.current.get(path)
        target = Place(
            spec, old if old != asker.server or source else None, Action.CREATE
        )
        given = {
            p: b for p, b in record.berths.items() if b.server and p != path
        }
        planned = {p: b for p, b in record.berths.items() if p != path}
        # If the other berths are in the way, theirs are placed as they come.
        for berths in (planned, given)[: 1 + (planned != given)]:
            others = stack_book.places(
                dataclasses.replace(record, berths=berths)
            )
            places = [*(p for p in others if p.spec.path != path), target]
            names = {name for place in places for name in place.spec.rules}
            situation = Situation(
                key,
                record.templates.wanted,
                places,
                book.setting(key.project),
                record.templates.groups,
                list(book.guests(key, names)),
                frozenset(cloud.fleet.position.keys() - offered),
            )
            try:
                found = berth(
                    cloud, situation, Budget(_SEARCH, time.monotonic)
                )
            except InvalidInput as error:
                LOG.warning("No host for %s of %s: %s", path, key.name, error)
                return {}
            if slot := found.slots.get(path):
                end = self._now() + datetime.timedelta(seconds=_CLAIM)
                return {**berths, path: Berth(slot, None, source, end)}
        why = found.plan.refusal or found.plan.doubt
        LOG.info(
            "No host for %s of %s: %s", path, key.name, why and why.message
        )
        return {}

    def _for_member(
        self, cloud: Cloud, asker: Asker, server: Server, offered: set[str]
    ) -> set[str]:
        """A manifest's server goes where its step says, or its rules allow."""
        key, member = server.deployment, server.member
        assert key and member
        manifest = cloud.ledger.deployments.get(key)
        with self._books.locked():
            if run := self._books.first_run(key):
                for entry in self._books.journal(run.id).having(
                    StepStatus.STARTED
                ):
                    step = entry.step
                    if step.server == str(member) and step.host in offered:
                        return {step.host or ""}
                manifest = run.deployment
        if asker.named and key in cloud.ledger.holds:
            return self._for_stranger(cloud, asker, offered)
        if manifest is None or member.group not in manifest.on_hosts().groups:
            return self._for_stranger(cloud, asker, offered)
        budget = Budget(_SEARCH, time.monotonic)
        offered &= screening.within_rules(cloud, manifest, server, budget)
        ledger = cloud.ledger.without_hold(key)
        return self._unheld(
            dataclasses.replace(cloud, ledger=ledger), asker, offered
        )

    def _for_stranger(
        self, cloud: Cloud, asker: Asker, offered: set[str]
    ) -> set[str]:
        # Whoever fills a hold names the host, before the server can be seen.
        for key, hold in cloud.ledger.holds.items() if asker.named else ():
            own = offered.intersection(slot.host for slot in hold.slots)
            if own and key.project == asker.project:
                return own
        return self._unheld(
            cloud, asker, offered - screening.exclusive_hosts(cloud)
        )

    def _unheld(
        self, cloud: Cloud, asker: Asker, offered: set[str]
    ) -> set[str]:
        """Keep to hosts with nothing held; failing those, to spare room.

        Nova claims room a moment after it asks, so servers that ask together
        would all be shown the same spare room. Each is therefore counted on
        every host that it was allowed, until it is seen.
        """
        if free := offered.difference(*cloud.ledger.held.values()):
            return free
        with self._lock:
            now = time.monotonic()
            self._claims = {
                key: claim
                for key, claim in self._claims.items()
                if key != asker.server
                and claim.until > now
                and not _landed(cloud, key, claim)
            }
            spare = {
                name for name in offered if self._has_room(cloud, name, asker)
            }
            if spare:
                self._claims[asker.server] = _Claim(
                    spare, asker.resources, now + _CLAIM
                )
            return spare

    def _has_room(self, cloud: Cloud, name: str, asker: Asker) -> bool:
        if name not in cloud.fleet:
            return False
        claims = [
            c.resources for c in self._claims.values() if name in c.hosts
        ]
        return all(
            amount + sum(claim.get(resource, 0) for claim in claims)
            <= host_checks.unused(cloud, cloud.fleet[name], resource)
            for resource, amount in asker.resources.items()
        )

    def _names_in(self, fleet: Fleet) -> Mapping[tuple[str, str], str]:
        """Return the names of hosts that Nova knows by other names."""
        if fleet.origin not in self._names:
            self._names[fleet.origin] = {
                (host.service or host.name, host.node or host.name): host.name
                for host in fleet.hosts
                if host.service or host.node
            }
        return self._names[fleet.origin]


def _landed(cloud: Cloud, key: str, claim: _Claim) -> bool:
    server = cloud.servers.get(key)
    return server is not None and (
        server.state == "error" or any(h in claim.hosts for h in server.hosts)
    )


def _claiming(record: StackRecord, path: str, server: str) -> dict[str, Berth]:
    """Return the berths, with a scaling group's next one under this path.

    Its members were planned as *0, *1 and so on. Once Heat has named one, all
    that member's berths take the name.
    """
    berths = dict(record.berths)
    if path in berths or server in record.servers:
        return berths
    parts = path.split("/")
    for at in range(len(parts)):
        above = "/".join(parts[:at])
        member = "/".join(parts[: at + 1])
        known = (*berths, *record.servers.values())
        if any(f"{each}/".startswith(f"{member}/") for each in known):
            continue
        unnamed = (
            p.split("/")[at] for p in berths if p.startswith(f"{above}/{ANY}")
        )
        if (standing_in := next(unnamed, None)) is None:
            break
        old = f"{above}/{standing_in}"
        berths = {
            member + p[len(old) :]
            if f"{p}/".startswith(f"{old}/")
            else p: each
            for p, each in berths.items()
        }
    return berths
