"""Shows a stack's server to its berth, or finds it one."""

import dataclasses
import datetime
import time
from collections.abc import Mapping, Sequence

from oslo_log import log

from bayplan.model.berths import Berth, StackRecord
from bayplan.model.cloud import Cloud
from bayplan.model.errors import InvalidInput
from bayplan.model.ledger import Slot
from bayplan.model.stack import ANY
from bayplan.model.step import Action
from bayplan.planner.budget import Budget
from bayplan.planner.stacks.berthing import berth
from bayplan.planner.stacks.posing import Place, Situation
from bayplan.service import stack_book
from bayplan.service.adviser import Adviser
from bayplan.service.asker import CLAIM, SEARCH, Asker
from bayplan.service.recorder import Recorder
from bayplan.service.stacks import Stacks

LOG = log.getLogger(__name__)

# After a path: the berth of an original, while its replacement has the path.
# Being below that path, it is under the same rules.
_ORIGINAL = "/(original)"


class Usher:
    def __init__(
        self, recorder: Recorder, adviser: Adviser, stacks: Stacks
    ) -> None:
        self._books, self._now = recorder.books, recorder.now
        self._adviser, self._stacks = adviser, stacks

    def host_for(
        self, asker: Asker, stack_id: str, offered: set[str]
    ) -> str | None:
        with self._books.locked() as change:
            if (record := self._books.stacks.by_id(stack_id)) is None:
                return None
            path = record.servers.get(asker.server, asker.path)
            berths = _claiming(record, path, asker.server)
            own = path + _ORIGINAL * _is_replaced(record, asker.server)
            found = berths.get(own)
            if not (
                found
                and found.slot.host in offered
                and found.server in (None, asker.server)
                and found.slot.flavor == asker.flavor.name
            ):
                berths = self._on_the_spot(
                    dataclasses.replace(record, berths=berths),
                    own,
                    asker,
                    offered,
                )
                if not berths:
                    return None
            berths[own] = dataclasses.replace(berths[own], server=asker.server)
            new = asker.server not in record.servers
            after = dataclasses.replace(
                record,
                berths=berths,
                servers={**record.servers, asker.server: path},
                fresh=record.fresh | {path} if new else record.fresh,
            )
            # Nova asks once more, for alternates.
            if after != record:
                change.stacks[record.key] = after
                self._books.commit(change)
                self._stacks.enrol()
            return berths[own].slot.host

    def _on_the_spot(
        self, record: StackRecord, path: str, asker: Asker, offered: set[str]
    ) -> dict[str, Berth]:
        """Place one server among those offered. Return all the berths."""
        cloud = self._adviser.view(record.key.project, None).cloud
        flavors = {**cloud.flavors, asker.flavor.name: asker.flavor}
        cloud = dataclasses.replace(cloud, flavors=flavors)
        moving = cloud.servers.get(asker.server)
        source = moving.host if moving else None
        if moving and source and moving.flavor.name == asker.flavor.name:
            # Room on standby is kept for just this.
            policy = dataclasses.replace(cloud.policy, standby=0.0)
            cloud = dataclasses.replace(cloud, policy=policy)
        target = self._target(record, path, asker, source)
        avoid = frozenset(cloud.fleet.position.keys() - offered)
        # One for all the searches, or Nova would take the engine for silent.
        budget = Budget(SEARCH, time.monotonic)
        planned = {p: b for p, b in record.berths.items() if p != path}
        given = {p: b for p, b in planned.items() if b.server}
        # Berths make way for Heat's own work, but not for a move.
        by_heat = path in record.berths or asker.server not in record.servers
        yielding = by_heat and planned != given
        for berths in (planned, given) if yielding else (planned,):
            rest = dataclasses.replace(record, berths=berths)
            if slots := self._search(cloud, rest, [target], budget, avoid):
                end = self._now() + datetime.timedelta(seconds=CLAIM)
                berths = {
                    **berths,
                    path: Berth(slots[path], None, source, end),
                }
                displaced = {p: planned[p] for p in planned if p not in berths}
                rest = dataclasses.replace(record, berths=berths)
                return berths | self._again(cloud, rest, displaced, budget)
        return {}

    def _target(
        self, record: StackRecord, path: str, asker: Asker, source: str | None
    ) -> Place:
        spec = dataclasses.replace(
            stack_book.spec_at(record, path.removesuffix(_ORIGINAL)),
            path=path,
            flavor=asker.flavor.name,
            boot_from_volume=asker.boot_from_volume,
            # Nova has seen to this.
            zone=None,
        )
        if asker.server in record.servers:
            # The operator may have withdrawn a rule since it was built.
            named = self._books.stacks.setting(record.key.project).named
            rules = tuple(name for name in spec.rules if name in named)
            spec = dataclasses.replace(spec, rules=rules)
        if source:
            # Nova's own filters see to its server group.
            spec = dataclasses.replace(spec, server_group=None)
            return Place(spec, asker.server, Action.CREATE)
        old = record.current.get(path)
        return Place(spec, None if old == asker.server else old, Action.CREATE)

    def _again(
        self,
        cloud: Cloud,
        record: StackRecord,
        displaced: Mapping[str, Berth],
        budget: Budget,
    ) -> dict[str, Berth]:
        """Hold room anew. Failing that, each is placed when it comes."""
        if not displaced:
            return {}
        current = record.current
        arrivals = [
            Place(stack_book.spec_at(record, p), current.get(p), Action.CREATE)
            for p in displaced
        ]
        slots = self._search(cloud, record, arrivals, budget)
        return {
            path: dataclasses.replace(displaced[path], slot=slot)
            for path, slot in slots.items()
        }

    def _search(
        self,
        cloud: Cloud,
        record: StackRecord,
        arrivals: Sequence[Place],
        budget: Budget,
        avoid: frozenset[str] = frozenset(),
    ) -> dict[str, Slot]:
        key, book = record.key, self._books.stacks
        paths = [place.spec.path for place in arrivals]
        places = {
            place.spec.path: place for place in stack_book.places(record)
        }
        places.update(zip(paths, arrivals, strict=True))
        names = {name for p in places.values() for name in p.spec.rules}
        situation = Situation(
            key,
            record.templates.wanted,
            list(places.values()),
            book.setting(key.project),
            record.templates.groups,
            list(book.guests(key, names)),
            avoid,
        )
        try:
            found = berth(cloud, situation, budget)
        except InvalidInput as error:
            LOG.warning("No host for %s of %s: %s", paths, key.name, error)
            return {}
        if why := found.plan.refusal or found.plan.doubt:
            LOG.info("No host for %s of %s: %s", paths, key.name, why.message)
        return found.slots


def _is_replaced(record: StackRecord, server: str) -> bool:
    """Say whether another server has this one's path, or is about to."""
    if (path := record.servers.get(server)) is None:
        return False
    coming = record.berths.get(path)
    return (coming.server if coming else record.current[path]) != server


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
