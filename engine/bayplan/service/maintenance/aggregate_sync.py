"""Keeps each project's exclusive hosts in an aggregate of Nova's.

Nothing is stored: what should be comes from the ledger, and an aggregate says
itself whose it is. So any engine can finish what another began.
"""

import contextlib
import hashlib
import itertools
import operator
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from http import HTTPStatus

from oslo_log import log

from bayplan.model.cloud import Cloud
from bayplan.model.deployment import Deployment
from bayplan.model.errors import Unavailable
from bayplan.model.fleet import Aggregate, Fleet, Host
from bayplan.model.rule import Rule
from bayplan.openstack.aggregates import NovaAggregate, NovaAggregates
from bayplan.openstack.api import Refused
from bayplan.planner import suitable_hosts

LOG = log.getLogger(__name__)

MARK_KEY = "bayplan:mirror"
TENANT_KEY = "filter_tenant_id"

# Seconds between reads of Nova while the tracker disagrees with what was done.
_RECHECK_INTERVAL = 60.0
# These errors concern one host or aggregate. Any other affects every call.
_PARTICULAR = HTTPStatus.BAD_REQUEST, HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT

# Nova's service hosts, by project.
Layout = Mapping[str, Collection[str]]
# The other projects whose servers may join a deployment's rule.
Sharers = Callable[[Deployment, Rule], Iterable[str]]


class AggregateSync:
    """Not thread-safe: only one thread may call it."""

    def __init__(
        self,
        region: str,
        aggregates: NovaAggregates,
        view: Callable[[], Cloud],
        sharers: Sharers = lambda deployment, rule: (),
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._region = region
        self._nova = aggregates
        self._view = view
        self._sharers = sharers
        self._clock = clock
        self._sources: tuple[object, ...] = (None,) * 4
        self._fleet = Fleet()
        self._nodes: Counter[str] = Counter()
        self._ours: list[Aggregate] = []
        # The wanted aggregates, and those that the tracker sees.
        self._wanted: Layout = {}
        self._seen: Layout = {}
        # Both as they were at the last sync, and its time.
        self._done: tuple[Layout, Layout, float] | None = None
        self._caveats: set[str] = set()

    def reconcile(self) -> None:
        """Sync the aggregates. This calls no API if nothing changed."""
        self._consider(self._view())
        if self._due():
            self._done = None
            self._write()
            self._done = self._wanted, self._seen, self._clock()

    def _due(self) -> bool:
        if self._done is None:
            return True
        wanted, seen, when = self._done
        if wanted != self._wanted:
            return True
        if self._seen == wanted:
            self._done = wanted, wanted, when
            return False
        # The tracker is behind our changes, or someone has undone them.
        return seen != self._seen or self._clock() - when >= _RECHECK_INTERVAL

    def _consider(self, cloud: Cloud) -> None:
        fleet = cloud.fleet.origin
        sources = fleet, cloud.ledger, cloud.servers, cloud.allocations
        if all(map(operator.is_, sources, self._sources)):
            return
        if fleet is not self._fleet:
            self._fleet = fleet
            self._nodes = Counter(map(_service, fleet.hosts))
            self._ours = [a for a in fleet.aggregates if owns(self._region, a)]
            self._seen = self._current()
        caveats: set[str] = set()
        claims = _claims(cloud, self._sharers)
        for aggregate in self._ours:
            if (project := _project(aggregate)) in claims:
                claims[project].update(_uncertain(cloud, aggregate))
        self._wanted = {
            project: services
            for project, hosts in claims.items()
            if (services := self._services(project, hosts, caveats))
        }
        for caveat in sorted(caveats - self._caveats):
            LOG.warning("The mirror of exclusive hosts: %s", caveat)
        self._sources, self._caveats = sources, caveats

    def _current(self) -> Layout:
        fleet = self._fleet
        seen: dict[str, set[str]] = {}
        for aggregate in self._ours:
            seen.setdefault(_project(aggregate), set()).update(
                _service(fleet[h]) for h in aggregate.hosts if h in fleet
            )
        return seen

    def _services(
        self, project: str, hosts: Iterable[str], caveats: set[str]
    ) -> set[str]:
        """Return the service hosts that can be kept for a project."""
        nodes: Counter[str] = Counter()
        for name in hosts:
            # Nova admits the tenants of all a host's aggregates together.
            admitted = {
                tenant
                for aggregate in self._fleet.aggregates_of(name)
                if not owns(self._region, aggregate)
                for tenant in aggregate.tenants
            }
            if admitted - {project}:
                caveats.add(f"another aggregate admits others to {name}")
            if not admitted or project in admitted:
                nodes[_service(self._fleet[name])] += 1
        whole = {s for s, count in nodes.items() if count == self._nodes[s]}
        caveats.update(
            f"{service} is left out, since only some of its nodes are "
            "exclusive"
            for service in nodes.keys() - whole
        )
        return whole

    def _write(self) -> None:
        found = self._nova.read()
        ours = [each for each in found if owns(self._region, each)]
        failures: list[Refused] = []
        kept: dict[int, Collection[str]] = {}
        # Filling comes first, so a host that changes hands is never open.
        for project, hosts in sorted(self._wanted.items()):
            with _logging_refusal(failures):
                aggregate = self._aggregate_for(project, ours, found)
                kept[aggregate.id] = hosts
                for host in sorted(set(hosts) - aggregate.hosts):
                    with _logging_refusal(failures):
                        self._nova.add_host(aggregate, host)
                        LOG.info("%s is kept for project %s", host, project)
        for aggregate in ours:
            with _logging_refusal(failures):
                self._prune(aggregate, kept.get(aggregate.id, ()))
        if failures:
            first = failures[0]
            raise Unavailable(f"{first}: {first.reason or 'no reason given'}")

    def _aggregate_for(
        self,
        project: str,
        ours: Collection[NovaAggregate],
        found: Collection[NovaAggregate],
    ) -> NovaAggregate:
        for aggregate in ours:
            if _project(aggregate) == project:
                return aggregate
        taken = {each.name: each for each in found}
        name = next(
            name
            for name in _names(self._region, project)
            if name not in taken or _unfinished(self._region, taken[name])
        )
        aggregate = taken.get(name) or self._nova.create(name)
        mark = _mark(self._region, aggregate)
        self._nova.set_metadata(
            aggregate, {MARK_KEY: mark, TENANT_KEY: project}
        )
        return aggregate

    def _prune(self, aggregate: NovaAggregate, keep: Collection[str]) -> None:
        # An unlisted host may be in a down cell, with its servers. Nova itself
        # removes a host whose service is deleted.
        leaving = {
            host
            for host in aggregate.hosts
            if host not in keep and host in self._nodes
        }
        for host in sorted(leaving):
            self._nova.remove_host(aggregate, host)
            LOG.info("%s has left the aggregate %s", host, aggregate.name)
        if not keep and leaving == aggregate.hosts:
            self._nova.delete(aggregate)


def owns(region: str, aggregate: Aggregate) -> bool:
    """Say whether Bayplan made an aggregate for this region."""
    marked = aggregate.metadata.get(MARK_KEY) == _mark(region, aggregate)
    return marked or _unfinished(region, aggregate)


def _mark(region: str, aggregate: Aggregate) -> str:
    # With the UUID, so that a copy of the metadata marks nothing.
    return f"{region}:{aggregate.uuid}"


def _unfinished(region: str, aggregate: Aggregate) -> bool:
    """Recognise by its name an aggregate that we made but did not mark."""
    stem = aggregate.name.rpartition(":")[0]
    return (
        not (aggregate.hosts or aggregate.metadata)
        and stem.startswith(f"bayplan:{region}:")
        and aggregate.name == _sealed(stem)
    )


def _names(region: str, project: str) -> Iterator[str]:
    """Every engine picks the same names, so Nova lets only one create it."""
    stem = f"bayplan:{region}:{project[:64]}"
    yield _sealed(stem)
    yield from (_sealed(f"{stem}:{n}") for n in itertools.count(2))


def _sealed(stem: str) -> str:
    return f"{stem}:{hashlib.sha256(stem.encode()).hexdigest()[:8]}"


def _project(aggregate: Aggregate) -> str:
    return aggregate.metadata.get(TENANT_KEY, "")


def _service(host: Host) -> str:
    return host.service or host.name


def _claims(cloud: Cloud, sharers: Sharers) -> dict[str, set[str]]:
    """Return the hosts in hard exclusive domains, by who may use them."""
    claims: dict[str, set[str]] = {}
    for deployment, rule, hosts in suitable_hosts.exclusive_claims(cloud):
        for project in (deployment.project, *sharers(deployment, rule)):
            claims.setdefault(project, set()).update(hosts)
    return claims


def _uncertain(cloud: Cloud, aggregate: Aggregate) -> Iterator[str]:
    """Yield the hosts that may have servers which the tracker cannot see.

    An engine that starts while a cell is down sees its hosts, and none of its
    servers until the first sync after the cell is back.
    """
    for host in aggregate.hosts:
        consumers = cloud.allocations.get(host, ())
        if host in cloud.fleet and any(
            key not in cloud.servers for key in consumers
        ):
            yield host


@contextlib.contextmanager
def _logging_refusal(failures: list[Refused]) -> Iterator[None]:
    """Log Nova's refusal of one host, and go on with the others."""
    try:
        yield
    except Refused as failure:
        if failure.status not in _PARTICULAR:
            raise
        failures.append(failure)
