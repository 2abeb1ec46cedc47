"""Places a stack's server that has no planned host, or cannot use it."""

import dataclasses
import datetime
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from oslo_log import log

from bayplan.model.cloud import Cloud
from bayplan.model.errors import InvalidInput
from bayplan.model.ledger import Slot
from bayplan.model.policy import Filter
from bayplan.model.stack_record import PlannedHost, StackRecord
from bayplan.model.step import Action
from bayplan.planner.budget import Budget
from bayplan.planner.stacks import placing
from bayplan.planner.stacks.placing import StackPlacement
from bayplan.planner.stacks.stack_state import ServerPosition, StackState
from bayplan.service.planning.manager import PlanningManager
from bayplan.service.scheduler.pending_claims import PendingClaims
from bayplan.service.scheduler.request_spec import CLAIM, RequestSpec
from bayplan.service.state import stack_cache
from bayplan.service.state.snapshot import RegionState
from bayplan.service.state.stack_cache import StackCache

LOG = log.getLogger(__name__)

# Ends the path of an original's planned host, while its replacement has the
# path itself. Being below that path, it is under the same rules.
ORIGINAL = "/(original)"
# Names the image that Nova has, whatever the template's name now stands for.
_IMAGE = "(as scheduled)"


class _Search(NamedTuple):
    record: StackRecord
    arrivals: Sequence[ServerPosition]
    avoid: frozenset[str] = frozenset()


class LatePlacement:
    """It keeps what it has found, so that a commit can check that again."""

    def __init__(
        self,
        planner: PlanningManager,
        state: RegionState,
        spec: RequestSpec,
        budget: Budget,
        claims: PendingClaims,
    ) -> None:
        self._planner, self._state, self._claims = planner, state, claims
        self._spec, self._budget = spec, budget
        self._image = (
            spec.image if spec.image and spec.image.properties else None
        )
        self._cloud = self._cloud_in(state)
        self._found: list[tuple[_Search, StackPlacement]] = []

    def place(
        self,
        record: StackRecord,
        path: str,
        offered: set[str],
        now: datetime.datetime,
    ) -> dict[str, PlannedHost]:
        """Return all the stack's planned hosts; none if there is no host."""
        # As among Nova's weighers, a failed build outweighs any soft rule.
        sound = offered.difference(self._cloud.failing)
        if sound and sound != offered:
            brief = self._budget.part(self._budget.left / 2)
            hosts = self._place(record, path, sound, now, brief)
            if hosts.keys() >= {path, *record.planned_hosts}:
                return hosts
            self._found.clear()
        return self._place(record, path, offered, now, self._budget)

    def _place(
        self,
        record: StackRecord,
        path: str,
        offered: set[str],
        now: datetime.datetime,
        budget: Budget,
    ) -> dict[str, PlannedHost]:
        moving = self._cloud.servers.get(self._spec.server)
        source = moving.host if moving else None
        target = self._target(record, path, source)
        avoid = frozenset(self._cloud.fleet.position.keys() - offered)
        planned = {p: h for p, h in record.planned_hosts.items() if p != path}
        bound = {p: h for p, h in planned.items() if h.server or h.started_at}
        # Planned hosts that are not yet bound yield to Heat's work, but not to
        # a move.
        new = self._spec.server not in record.servers
        yielding = (new or path in record.planned_hosts) and planned != bound
        for kept in (planned, bound) if yielding else (planned,):
            rest = dataclasses.replace(record, planned_hosts=kept)
            if slots := self._search(_Search(rest, [target], avoid), budget):
                until = now + datetime.timedelta(seconds=CLAIM)
                began = now if slots[path].guest else None
                found = PlannedHost(
                    slots[path], None, source, until, started_at=began
                )
                kept = {**kept, path: found}
                displaced = {p: planned[p] for p in planned if p not in kept}
                rest = dataclasses.replace(record, planned_hosts=kept)
                return kept | self._place_again(rest, displaced, budget)
        return {}

    def still_holds(self, state: RegionState) -> bool:
        cloud = self._cloud_in(state)
        return all(
            placing.still_holds(
                cloud, _stack_state(cloud, state.stacks, search), found
            )
            for search, found in self._found
        )

    def _cloud_in(self, state: RegionState) -> Cloud:
        flavor = self._spec.flavor
        cloud = self._planner.cloud(self._spec.project, state)
        cloud = self._claims.expected_in(cloud, self._spec.server)
        moving = cloud.servers.get(self._spec.server)
        # Nova has applied these already, knowing the server's zone and image.
        policy = dataclasses.replace(
            cloud.policy.with_filter(Filter.ISOLATED_HOSTS, False),
            default_schedule_zone="",
            isolated_aggregates=False,
        )
        if moving and moving.host and moving.flavor.name == flavor.name:
            # Standby capacity is kept for just such a move.
            policy = dataclasses.replace(policy, standby=0.0)
        if self._image:
            policy = policy.with_filter(Filter.IMAGE_PROPERTIES, False)
            own = cloud.project_resources
            images = {**own.images, _IMAGE: self._image}
            own = dataclasses.replace(own, images=images)
            listed = (
                None if cloud.images is None else {**cloud.images, **images}
            )
            cloud = dataclasses.replace(
                cloud, project_resources=own, images=listed
            )
        flavors = {**cloud.flavors, flavor.name: flavor}
        return dataclasses.replace(cloud, flavors=flavors, policy=policy)

    def _target(
        self, record: StackRecord, path: str, source: str | None
    ) -> ServerPosition:
        server = self._spec.server
        written = stack_cache.spec_at(record, path.removesuffix(ORIGINAL))
        image = _IMAGE if self._image else None
        # An older filter does not tell of the image.
        if (
            self._spec.image is None
            and self._cloud.demand(
                self._spec.flavor, False, self._cloud.image(written.image)
            ).guest
        ):
            image = written.image
        spec = dataclasses.replace(
            written.as_scheduled(),
            path=path,
            image=image,
            flavor=self._spec.flavor.name,
            boot_from_volume=self._spec.boot_from_volume,
        )
        if server in record.servers:
            # The operator may have withdrawn a rule since it was built.
            named = self._state.stacks.setting(record.key.project).named
            rules = tuple(name for name in spec.rules if name in named)
            spec = dataclasses.replace(spec, rules=rules)
        if source:
            # Nova's own filters enforce its server group, and its ports exist.
            ports = tuple(
                dataclasses.replace(each, by_nova=False)
                for each in spec.ports or ()
            )
            spec = dataclasses.replace(spec, server_group=None, ports=ports)
            return ServerPosition(spec, server, Action.CREATE)
        old = record.current.get(path)
        return ServerPosition(
            spec, None if old == server else old, Action.CREATE
        )

    def _place_again(
        self,
        record: StackRecord,
        displaced: Mapping[str, PlannedHost],
        budget: Budget,
    ) -> dict[str, PlannedHost]:
        """Hold room anew. Failing that, each is placed when Nova asks."""
        current = record.current
        arrivals = [
            ServerPosition(
                stack_cache.spec_at(record, p), current.get(p), Action.CREATE
            )
            for p in displaced
        ]
        search = _Search(record, arrivals)
        slots = self._search(search, budget) if arrivals else {}
        return {
            path: dataclasses.replace(
                displaced[path], slot=slot, turn=turn if slot.guest else 0
            )
            for turn, (path, slot) in enumerate(slots.items())
        }

    def _search(self, search: _Search, budget: Budget) -> Mapping[str, Slot]:
        paths = [place.spec.path for place in search.arrivals]
        name = search.record.key.name
        stack_state = _stack_state(self._cloud, self._state.stacks, search)
        try:
            found = placing.place_servers(self._cloud, stack_state, budget)
        except InvalidInput as error:
            LOG.warning("No host for %s of %s: %s", paths, name, error)
            return {}
        if why := found.plan.refusal or found.plan.undecided:
            LOG.info("No host for %s of %s: %s", paths, name, why.message)
        else:
            self._found.append((search, found))
        return found.slots


def _stack_state(
    cloud: Cloud, stacks: StackCache, search: _Search
) -> StackState:
    record, key = search.record, search.record.key
    places = {
        place.spec.path: place
        for place in (*stack_cache.places(record), *search.arrivals)
    }
    names = {name for p in places.values() for name in p.spec.rules}
    return StackState(
        key,
        record.templates.wanted,
        list(places.values()),
        stacks.setting(key.project),
        record.templates.groups,
        list(stacks.other_stacks(key, names)),
        search.avoid,
        stack_cache.expected(cloud, record.planned_hosts),
        record.templates.wanted.requires,
    )
