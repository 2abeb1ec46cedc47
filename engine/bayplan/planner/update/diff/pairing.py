"""Pairs the servers that a manifest asks for with those that exist."""

import dataclasses
import functools
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from bayplan.model import guards
from bayplan.model.cloud import Cloud
from bayplan.model.deployment import Deployment, Group, Member, RunState
from bayplan.model.errors import InvalidInput, suggestion
from bayplan.model.fleet import HostState
from bayplan.model.ledger import Kept, Slot
from bayplan.model.plan import Difference, Way
from bayplan.model.plan_options import PlanOptions
from bayplan.model.server import Server
from bayplan.planner.request import Request, Wanted, resolve
from bayplan.planner.update.diff import (
    adoption,
    comparing,
    drift_detection,
    needed_changes,
)
from bayplan.planner.update.diff.pair import Pair
from bayplan.planner.update.resources.current import CurrentResources
from bayplan.planner.update.resources.resource_planning import ResourcePlanner

_CREATE = frozenset([Way.CREATE])


class Diff(NamedTuple):
    # In this request's cloud, the servers to adopt are already members.
    request: Request
    # A group that shrinks still has all of its servers here.
    pairs: Sequence[Pair]
    # How many servers each shrinking group must drop.
    surplus: Mapping[str, int]
    current: CurrentResources


def diff(cloud: Cloud, deployment: Deployment, options: PlanOptions) -> Diff:
    """Pair all servers. Raises Unobtainable or InvalidInput."""
    adopted = dict(adoption.requested(cloud, deployment))
    request = resolve(adoption.applied(cloud, deployment, adopted), deployment)
    _check_names(request, options)
    current = CurrentResources(request.cloud, deployment.key)
    pairing = _Pairing(request, options, adopted, current)
    resource_planner = ResourcePlanner(request, options, current)
    pairs, surplus = list(pairing.obsolete()), {}
    for name, wanted in request.groups.items():
        listed = list(pairing.of_group(wanted))
        listed = _drop_if(listed, lambda pair: pair.key in options.drop_first)
        # A group that shrinks next drops those that can only be deleted,
        # then those in ERROR, and then those whose addresses are not listed.
        listed = _drop_if(listed, lambda pair: why_blocked(cloud, pair))
        listed = _drop_if(listed, _is_broken)
        listed = _drop_if(listed, resource_planner.must_readdress)
        pairs += listed
        if more := sum(bool(p.spec) for p in listed) - wanted.group.count:
            surplus[name] = more
    pairs = resource_planner.assign(pairs)
    if scope := options.scope:
        # Leave the resources of other groups' lost members alone.
        pairs = [p for p in pairs if p.server or p.member.group == scope]
    if not options.missing_only:
        pairs = list(_with_stale_balancers(pairs, request, options.scope))
    return Diff(request, pairs, surplus, current)


def _with_stale_balancers(
    pairs: Sequence[Pair], request: Request, scope: str | None
) -> Iterator[Pair]:
    """Update the balancers that list a lost member which is not recreated.

    No other step removes its address, which another server may get next.
    """
    last = request.cloud.ledger.deployments.get(request.deployment.key)
    existing = Counter(pair.member.group for pair in pairs if pair.server)
    growing = {p.member.group for p in pairs if p.wanted_up and not p.server}
    gone = {
        name: group.attached - existing[name]
        for name, group in (last.groups if last else {}).items()
        if group.attached > existing[name] and name not in growing
    }
    for pair in pairs:
        balancer = pair.server and pair.spec and pair.spec.balancer
        names = balancer.members if balancer and not pair.ends else ()
        count = sum(gone.get(name, 0) for name in names)
        if count and scope in (None, *names):
            listed = count + sum(existing[name] for name in names)
            difference = Difference("members", listed, listed - count)
            pair = pair.needing(Way.IN_PLACE, difference)
        yield pair


def _drop_if(
    pairs: list[Pair], matches: Callable[[Pair], object]
) -> list[Pair]:
    """Drop the servers that match, as long as the group has too many."""
    if not pairs:
        return pairs
    group = pairs[0].group
    named = {each.number for each in group.servers}
    spare = sum(bool(pair.spec) for pair in pairs) - group.count
    candidates = (
        pair
        for pair in reversed(pairs)
        if pair.spec and pair.member.number not in named
        if not pair.adopted and matches(pair)
    )
    dropped = set(itertools.islice(candidates, max(0, spare)))
    return [pair.dropped() if pair in dropped else pair for pair in pairs]


def _is_broken(pair: Pair) -> bool:
    return pair.server is not None and pair.server.state == "error"


def why_blocked(cloud: Cloud, pair: Pair) -> str | None:
    """Say why no step but a delete could be trusted on a server."""
    server, fleet = pair.server, cloud.fleet
    if server is None or (pair.ends and pair.way is not Way.DETACH):
        return None
    if pair.left_alone and pair.old and pair.old.host in fleet:
        return None
    if server.state in comparing.DELETE_ONLY:
        state = server.state.partition("_")[0].replace("delete", "deleted")
        return f"{pair.member} is {state}"
    if pair.old is None or pair.old.host not in fleet:
        return f"{pair.member} is on no known host"
    if pair.ways and fleet[pair.old.host].state is HostState.DOWN:
        return f"{pair.member} would have to change, and its host is down"
    if pair.ways and pair.resized_by_hand and not pair.ends:
        return f"{pair.member} has a resize to confirm or revert"
    if pair.arrival and pair.keeps_drifted("flavor"):
        return f"{pair.member} would have to move, and has another flavor"
    return None


def _check_names(request: Request, options: PlanOptions) -> None:
    if not options.restart and not options.recreate:
        return
    known = set(request.groups)
    for server in request.cloud.servers_of(request.deployment.key):
        known.update(needed_changes.names(server))
    for what in ("restart", "recreate"):
        for name in sorted(getattr(options, what) - known):
            raise InvalidInput(
                f"{what}: {request.deployment.name} has no group or server "
                f"{name!r}{suggestion(name, known)}"
            )


def _lost(pair: Pair) -> Pair:
    assert pair.spec
    state = Difference("state", "missing", pair.spec.state.value)
    drift = drift_detection.missing(pair.member, pair.spec.state)
    return dataclasses.replace(
        pair, lost=True, differences=(state,), drift=(drift,)
    )


class _Pairing:
    def __init__(
        self,
        request: Request,
        options: PlanOptions,
        adopted: Mapping[str, Member],
        current: CurrentResources,
    ) -> None:
        self._request, self._cloud = request, request.cloud
        self._options, self._adopted = options, adopted
        deployment = request.deployment
        self._recorded = self._cloud.ledger.deployments.get(deployment.key)
        self._servers: dict[str, dict[int, list[Server]]] = {}
        for server in self._cloud.servers_of(deployment.key):
            assert server.member
            numbered = self._servers.setdefault(server.member.group, {})
            numbered.setdefault(server.member.number, []).append(server)
        self._detached: dict[str, dict[int, Kept]] = {}
        records = self._cloud.ledger.member_records(deployment.key)
        self._balanced = deployment.balanced
        # A full delete removes the balancers first, so no member need leave.
        both = self._balanced | (self._recorded or deployment).balanced
        self._ever_balanced = set() if deployment.absent else both
        self._specifications: dict[object, tuple[Group, Group]] = {}
        self._preferred: dict[str, set[int]] = {}
        claimants = self._cloud.claimants_of(deployment.key)
        contested = (m for m, some in claimants.items() if len(some) > 1)
        for member in (*options.owed, *current.has, *contested):
            self._preferred.setdefault(member.group, set()).add(member.number)
        self._holders = current.holders
        for member, kept in records.detached.items():
            if member.number not in self._servers.get(member.group, ()):
                numbers = self._detached.setdefault(member.group, {})
                numbers[member.number] = kept

    def obsolete(self) -> Iterator[Pair]:
        """Yield the servers of the groups that the manifest has dropped."""
        names = self._servers.keys() | self._detached.keys()
        for name in sorted(names - self._request.groups.keys()):
            for _, copies in sorted(self._servers.get(name, {}).items()):
                for server in copies:
                    assumed = Group(name, server.flavor.name)
                    applied = self._cloud.applied(server)
                    group = self._latest(applied or assumed)
                    yield self._current_pair(server, group).dropped()
            for number, kept in sorted(self._detached.get(name, {}).items()):
                member = Member(self._request.deployment.name, name, number)
                group = self._latest(kept.spec)
                yield Pair(member, group, was=kept.spec, kept=kept).dropped()

    def _latest(self, group: Group) -> Group:
        if self._recorded:
            group = self._recorded.groups.get(group.name, group)
        listed = self._request.deployment.groups.get(group.name)
        if listed and listed.protected:
            return dataclasses.replace(group, protected=True)
        return group

    def of_group(self, wanted: Wanted) -> Iterator[Pair]:
        group = wanted.group
        if len(group.servers) > group.count:
            # Impossible in a manifest, but possible in a trial of a fix.
            raise InvalidInput(f"{group.name} names more servers than it has")
        servers = self._servers.get(group.name, {})
        detached = self._detached.get(group.name, {})
        states = {each.number: each.state for each in group.servers}
        numbers = {*servers, *detached, *states}
        # First reuse the numbers of members that still have ports or a disk.
        reused = self._preferred.get(group.name, set())
        candidates = itertools.chain(
            sorted(reused), (n for n in itertools.count() if n not in reused)
        )
        free = (n for n in candidates if n not in numbers)
        new = list(itertools.islice(free, max(0, group.count - len(numbers))))
        last = self._recorded and self._recorded.groups.get(group.name)
        had = min(last.attached, group.attached) if last else 0
        lost = set(new[: max(0, had - len(servers))])
        specification = functools.cache(group.specification)
        for number in sorted([*numbers, *new]):
            member = Member(self._request.deployment.name, group.name, number)
            spec = specification(states.get(number) or group.state)
            if number not in servers:
                kept = detached.get(number)
                pair = self._missing(member, wanted, spec, kept)
                yield _lost(pair) if number in lost and pair.arrival else pair
                continue
            best, *duplicates = sorted(
                (self._existing(s, wanted, spec) for s in servers[number]),
                key=self._rank,
            )
            yield best
            yield from (duplicate.dropped() for duplicate in duplicates)

    def _rank(self, pair: Pair) -> tuple[object, ...]:
        """Order a member's servers, so that the one to keep comes first.

        If either could stay, prefer the older, whose data may still be wanted.
        """
        assert pair.server
        details = self._cloud.details(pair.server)
        holds = pair.key in self._holders
        return (
            pair.loses_data,
            pair.loses_data and not holds,
            bool(why_blocked(self._cloud, pair)),
            _is_broken(pair),
            (details and details.created) or "",
            not holds,
            pair.way is Way.REPLACE,
            len(pair.ways),
            pair.down,
        )

    def _missing(
        self, member: Member, wanted: Wanted, spec: Group, kept: Kept | None
    ) -> Pair:
        detached = spec.state is RunState.DETACHED
        ways = frozenset() if detached else _CREATE
        pair = Pair(
            member,
            wanted.group,
            spec=spec,
            flavor=wanted.flavor,
            ways=ways,
            balanced=member.group in self._balanced,
        )
        if kept is None:
            return pair
        pair = dataclasses.replace(pair, was=kept.spec, kept=kept)
        if detached:
            return pair
        roots = self._cloud.project_resources.root_volumes
        root = roots.get(kept.root_volume or "")
        was = comparing.normalized(self._cloud, kept.spec, spec, root)
        kept = dataclasses.replace(kept, spec=was)
        found = [each for _, each in comparing.of_contents(was, spec)]
        found.append(Difference("state", "detached", spec.state.value))
        kept, purged = comparing.reusable(kept, spec)
        return dataclasses.replace(
            pair,
            differences=tuple(found),
            kept=kept,
            purged=purged,
            zone=kept.zone if kept.root_volume or kept.volumes else None,
        )

    def _existing(self, server: Server, wanted: Wanted, spec: Group) -> Pair:
        cloud, pair = self._cloud, self._current_pair(server, wanted.group)
        assert pair.was
        was = comparing.normalized(
            cloud, pair.was, spec, cloud.details(server)
        )
        pair = dataclasses.replace(
            pair, was=was, spec=spec, flavor=wanted.flavor
        )
        adopting = server.key in self._adopted
        balanced = spec.name in self._balanced
        return needed_changes.with_changes(
            cloud, pair, self._options, adopting, balanced
        )

    def _current_pair(self, server: Server, group: Group) -> Pair:
        assert server.member
        cloud, running = self._cloud, server.state in comparing.RUNNING
        applied = cloud.applied(server) or group
        if server.key in self._adopted:
            # Assume that what cannot be observed matches the manifest.
            applied = dataclasses.replace(
                group,
                metadata=(),
                tags=(),
                reserving=(),
                security_groups=(),
                disk=None,
                boot_from_volume=server.boot_from_volume,
            )
        state = RunState.STARTED if running else RunState.STOPPED
        was = self._specification(applied, state, server.flavor.name)
        old = residue = None
        if server.hosts:
            old = self._slot(server, server.hosts[0], server.key)
            old = dataclasses.replace(old, charge=cloud.charge_of(server))
            running &= (
                old.host in cloud.fleet
                and cloud.fleet[old.host].state is not HostState.DOWN
            )
        if left := cloud.left_behind(server):
            residue = self._slot(server, *left)
        adopted = server.key in self._adopted or cloud.was_adopted(server)
        if adopted and not group.unprotected:
            group = dataclasses.replace(group, protected=True)
        return Pair(
            server.member,
            group,
            server,
            was,
            old=old,
            residue=residue,
            charge=cloud.charge_of(server),
            zone=server.pinned_zone,
            serving=running and old is not None,
            balanced=server.member.group in self._ever_balanced,
            adopted=adopted,
            migration=guards.migration_of(cloud, server),
        )

    def _specification(
        self, applied: Group, state: RunState, flavor: str
    ) -> Group:
        """Cache by identity: thousands share one, and comparing is slow."""
        key = id(applied), state, flavor
        if key not in self._specifications:
            spec = applied.specification(state)
            spec = dataclasses.replace(spec, flavor=flavor)
            self._specifications[key] = applied, spec
        return self._specifications[key][1]

    def _slot(self, server: Server, host: str, consumer: str) -> Slot:
        assert server.member
        claim = self._cloud.hardware_claim(host, consumer, server.key)
        return Slot(
            server.member.group,
            host,
            server.flavor.name,
            self._cloud.allocations.get(host, {}).get(consumer, {}),
            {},
            self._nova_groups.get(server.key),
            claim and self._cloud.demand_of(server).guest,
            claim,
        )

    @functools.cached_property
    def _nova_groups(self) -> Mapping[str, str]:
        joined = {w.server_group for w in self._request.groups.values()}
        return {key: g.id for g in joined if g for key in g.members}
