"""Puts on record the servers that can be shown to be a deployment's.

A run records what it makes. This is for servers that no run has recorded:
those of an earlier release, and those of a database that was lost.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Iterable, Iterator
from http import HTTPStatus

from bayplan.executor import identity
from bayplan.executor.driver_api import Driver
from bayplan.model.cloud import Cloud
from bayplan.model.deployment import DeploymentKey, Member
from bayplan.model.project_resources import NOTHING, Port
from bayplan.model.run import JournalEntry, Run
from bayplan.model.server import Server
from bayplan.openstack.api import SignInFailed
from bayplan.service.state.deployment_updates import no_manifest
from bayplan.service.state.region import Region
from bayplan.store.records import DeploymentRecord
from bayplan.tracker.tracker import Tracker


@contextlib.contextmanager
def if_allowed() -> Iterator[None]:
    """Skip a block in a project where Bayplan's user has no role."""
    try:
        yield
    except SignInFailed as error:
        if error.status != HTTPStatus.UNAUTHORIZED:
            raise


class Evidence:
    """What Nova and the stored runs say of one deployment's servers."""

    def __init__(
        self, region: Region, driver: Driver, key: DeploymentKey
    ) -> None:
        self._region, self._key = region, key
        self._driver = driver
        self._marks = functools.cache(self._read_marks)
        # One deployment's servers were mostly made by one run.
        self._journal = functools.lru_cache(4)(region.store.runs.changes)

    def made(self, server: str) -> bool:
        """Say whether a run on record booted it for this deployment."""
        return any(
            run
            and run.deployment.key == self._key
            and identity.recorded(self._journal(run.id), server)
            for run, _ in self._makers(server)
        )

    def booted(self, servers: Iterable[Server]) -> list[str]:
        """Return those that Bayplan made. A lost run proves a sole one."""
        keys = [server.key for server in servers]
        if made := list(filter(self.made, keys)):
            return made
        marked = [
            key
            for key in keys
            if any(run is None for run, _ in self._makers(key))
        ]
        return marked if len(marked) == 1 else []

    def late(self, server: str) -> bool:
        """Say whether it is from a boot that its step had given up on."""
        return any(
            run
            and run.deployment.key == self._key
            and identity.may_be_late(self._journal(run.id), step, server)
            for run, step in self._makers(server)
        )

    @functools.cached_property
    def adopted(self) -> set[str]:
        return identity.adopted(self._entries())

    def _read_marks(self, server: str) -> list[str]:
        with if_allowed():
            return self._driver.marks(self._key.project, server)
        return []

    def _makers(self, server: str) -> Iterator[tuple[Run | None, str]]:
        for mark in self._marks(server):
            run_id, _, step = mark.partition(".")
            yield self._region.run(run_id), step

    def _entries(self) -> Iterator[JournalEntry]:
        for run in self._region.store.runs.history(self._key):
            groups = run.deployment.groups.values()
            if any(group.adoptions for group in groups):
                yield from self._journal(run.id)


def identify(
    region: Region, tracker: Tracker, driver: Driver, key: DeploymentKey
) -> None:
    """Raises Unavailable if Nova has to be asked, and does not answer."""
    evidence = Evidence(region, driver, key)
    state, cloud = region.snapshot(), tracker.snapshot()
    before, busy = state.deployments.get(key), state.first_run(key)
    start = before or DeploymentRecord(no_manifest(key), {}, managed=True)
    after = _upgraded(cloud, start, evidence)
    if not busy:
        # Otherwise a claimant may be the server that is being booted.
        after = _recovered(cloud, after, evidence)
    if after == start:
        return
    with region.transaction() as tx:
        began = tx.state.first_run(key) and not busy
        if tx.state.deployments.get(key) is before and not began:
            tx.change.deployments[key] = after
            return
    identify(region, tracker, driver, key)


def identify_ports(
    region: Region, cloud: Cloud, key: DeploymentKey, ports: Iterable[Port]
) -> None:
    """Record reserved ports' missing UUIDs, and their edited addresses."""
    state = region.snapshot()
    if (before := state.deployments.get(key)) is None:
        return
    idle = not state.first_run(key)
    lost = idle and not before.manifest
    members = {s.key: s.member for s in cloud.servers_of(key)} if lost else {}
    rivals: dict[tuple[Member, str], list[Port]] = {}
    for port in ports:
        if port.id and port.owner and port.owner.deployment == key.name:
            rivals.setdefault((port.owner, port.network), []).append(port)
    found = dict(before.member_records.member_resources)
    for (member, network), some in rivals.items():
        had = found.get(member, NOTHING)
        own = list(had.ports)
        for at, old in enumerate(had.ports):
            if len(same := [*filter(old.is_same, some)]) == 1:
                now = (idle and same[0].addresses) or old.addresses
                own[at] = dataclasses.replace(
                    old, addresses=now, id=same[0].id
                )
        used = [p for p in some if members.get(p.server or "") == member]
        if len(used) == 1 and all(p.network != network for p in own):
            own.append(Port(network, used[0].addresses, member, id=used[0].id))
        if own:
            found[member] = dataclasses.replace(had, ports=tuple(own))
    if found == before.member_records.member_resources:
        return
    records = dataclasses.replace(
        before.member_records, member_resources=found
    )
    with region.transaction() as tx:
        if tx.state.deployments.get(key) is before:
            after = dataclasses.replace(before, member_records=records)
            tx.change.deployments[key] = after


def _upgraded(
    cloud: Cloud, record: DeploymentRecord, evidence: Evidence
) -> DeploymentRecord:
    """Decide on the servers that were known only by their metadata."""
    unknown = {key for key, member in record.members.items() if not member}
    if not unknown and not record.contested:
        return record
    rivals: dict[Member, list[Server]] = {}
    taken = set()
    for server in cloud.servers_of(record.deployment.key):
        assert server.member
        if server.key in unknown:
            rivals.setdefault(server.member, []).append(server)
        else:
            taken.add(server.member)
    for member, some in cloud.claimants_of(record.deployment.key).items():
        for server in (s for s in some if s.key in record.contested):
            rivals.setdefault(member, []).append(server)
    # One in a cell that is down may be the original of one that seems alone.
    unseen = unknown.intersection(record.servers) - cloud.servers.keys()
    members = {k: m for k, m in record.members.items() if m or k in unseen}
    contested: set[str] = set()
    adopted = set(record.adopted)
    for member, some in rivals.items():
        keys, word = [s.key for s in some], _adoption(record, member)
        alone = len(keys) == 1 and member not in taken
        if alone and not unseen:
            ours = keys
        else:
            proved = {word, *evidence.booted(some), *evidence.adopted}
            ours = [key for key in keys if key in proved]
        members |= dict.fromkeys(ours, member)
        adopted.update(evidence.adopted.intersection(ours))
        # It may be a restored copy, which cannot be made again either.
        made = evidence.booted(some) if record.managed else ()
        adopted.update({*ours}.difference(made))
        if alone and not ours:
            members[keys[0]] = None
        elif not ours and member not in taken:
            contested.update(keys)
    return dataclasses.replace(
        record,
        servers={k: v for k, v in record.servers.items() if k in members}
        | _listed(cloud, members.keys() & record.contested),
        members=members,
        contested=frozenset(contested),
        adopted=frozenset(adopted),
    )


def _recovered(
    cloud: Cloud, record: DeploymentRecord, evidence: Evidence
) -> DeploymentRecord:
    """Take back a server that Bayplan made, if its id has no other."""
    key = record.deployment.key
    if not (claimants := cloud.claimants_of(key)):
        return record
    taken = {server.member for server in cloud.servers_of(key)}
    taken.update(record.members.get(each) for each in record.servers)
    found = {}
    for member in claimants.keys() - taken:
        ours = evidence.booted(claimants[member])
        if len(ours) == 1:
            found[ours[0]] = member
    return dataclasses.replace(
        record,
        servers={**record.servers, **_listed(cloud, found)},
        members={**record.members, **found},
    )


def _listed(cloud: Cloud, keys: Iterable[str]) -> dict[str, bool]:
    return {key: bool(cloud.servers[key].hosts) for key in keys}


def _adoption(record: DeploymentRecord, member: Member) -> str | None:
    group = record.deployment.groups.get(member.group)
    return group.adoptions.get(member.number) if group else None
