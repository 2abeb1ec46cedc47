"""Lists the servers that cannot simply leave a host, with their ways out."""

import copy
import dataclasses
import functools
import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping

from bayplan.model.awkward import Awkward, Way, WayOut
from bayplan.model.cloud import Cloud
from bayplan.model.errors import InvalidInput, suggestion
from bayplan.model.guards import Operation
from bayplan.model.moves import Dependent, MoveOptions, MovePlan, Stranded
from bayplan.model.server import Server
from bayplan.planner import formatting
from bayplan.planner.fit.host_filters import passing
from bayplan.planner.moves import in_place
from bayplan.planner.moves.search_inputs import SearchInputs
from bayplan.planner.moves.search_state import SearchState
from bayplan.planner.moves.task import NEEDS_DOWNTIME, NOVA_REFUSES, Task
from bayplan.planner.rules.instances import RuleIndex

_CHOICES = [way for way in Way if way is not Way.BEND]
_COLD_MAY_HELP = "nova-affinity", NEEDS_DOWNTIME
_UNCONFIRMED = "unconfirmed-resize"
# By vm_state: the code, the reason, and what else could be done by hand.
_STATES = {
    "suspended": ("suspended", "Nova migrates no suspended server", ""),
    "rescued": (
        "rescued",
        "Nova neither migrates nor stops a server in rescue",
        " until its owner unrescues it",
    ),
    "resized": (
        _UNCONFIRMED,
        "its resize awaits confirmation, and only its owner can choose "
        "between its two disks",
        " until its owner confirms or reverts the resize",
    ),
}


def with_choices(
    cloud: Cloud,
    options: MoveOptions,
    hosts: Collection[str],
    words: Iterable[str],
) -> MoveOptions:
    """Add choices that are written as WAY or SERVER=WAY.

    A choice for one member of a Nova hard-affinity group is one for them all.
    """
    ways, chosen, index = set(options.ways), dict(options.chosen), None
    for word in words:
        name, equals, last = word.rpartition("=")
        if last not in _CHOICES:
            raise InvalidInput(
                f"awkward: expected WAY or SERVER=WAY, where WAY is one of "
                f"{', '.join(_CHOICES)}, but found {word[:255]!r}"
            )
        if not equals:
            ways.add(Way(last))
            continue
        key, index = _key(cloud, hosts, name), index or RuleIndex(cloud)
        groups = (each.sides for each in index.of(key) if each.nova_affinity)
        for member in {key}.union(*groups):
            if chosen.setdefault(member, Way(last)) != last:
                raise InvalidInput(
                    f"awkward: {name} cannot be both {chosen[member]} and "
                    f"{last}" + ", with its affinity group" * (member != key)
                )
    if Way.SKIP in ways and (len(ways) > 1 or options.allow_downtime):
        raise InvalidInput("awkward: skip goes with no other way for all")
    return dataclasses.replace(
        options,
        allow_downtime=options.allow_downtime or Way.COLD in ways,
        ways=frozenset(ways - {Way.COLD, Way.SKIP}),
        chosen=frozenset(chosen.items()),
    )


def _key(cloud: Cloud, hosts: Collection[str], name: str) -> str:
    if name in cloud.servers:
        return name
    found = [s for s in cloud.servers.values() if name in (s.label, s.name)]
    found = [server for server in found if server.host in hosts] or found
    if len(found) > 1:
        raise InvalidInput(
            f"{len(found)} servers are called {name!r}: give its UUID"
        )
    if not found:
        keys = (key for host in hosts for key in cloud.residents.get(host, ()))
        hint = suggestion(name, [cloud.servers[key].label for key in keys])
        raise InvalidInput(f"no server {name[:255]!r}{hint}")
    return found[0].key


def listed(
    task: Task, plan: MovePlan, staying: Iterable[Stranded]
) -> tuple[Awkward, ...]:
    """List a plan's awkward servers. `task` empties all of its hosts.

    `staying` are those that do not move, whether stranded or in place.
    """
    lister = _Lister(task, plan, {each.key: each for each in staying})
    return tuple(lister.entries())


def unheeded(plan: MovePlan) -> Iterator[str]:
    """Warn of the choices that the plan does not follow."""
    asked = dict(plan.options.chosen)
    for each in plan.awkward:
        ways = [out.way for out in each.ways]
        if (way := asked.get(each.key)) and way not in ways:
            yield (
                f"{way} does not work for {each.id}, which has only these "
                f"ways out: {', '.join(ways)}."
            )
        elif (
            each.chosen is Way.SKIP
            and Way.STOP in ways
            and plan.options.allows(each.key, Way.STOP)
        ):
            why = f"{each.host} has to stay on for other servers"
            if each.code == "capacity" and not way:
                why = "a server that only lacks room has to be named"
            yield f"{each.id} is not stopped, since {why}."


class _Lister:
    def __init__(
        self, task: Task, plan: MovePlan, staying: Mapping[str, Stranded]
    ) -> None:
        self._task, self._plan, self._staying = task, plan, staying
        self._ways = {
            move.key or "": Way.COLD
            if move.cold or move.shelved
            else Way.RESUME
            for move in plan.moves
            if move.cold or move.shelved or move.state == "suspended"
        } | dict.fromkeys(plan.in_place, Way.STOP)

    def entries(self) -> Iterator[Awkward]:
        keys = dict.fromkeys([*self._staying, *self._ways])
        yield from map(self._entry, keys)
        for each in self._plan.dependents:
            if each.code == _UNCONFIRMED and each.key not in keys:
                yield self._old_disk(each)

    def _entry(self, key: str) -> Awkward:
        server = self._task.cloud.servers[key]
        host, chosen = server.host or "", self._ways.get(key, Way.SKIP)
        costs = dict(self._costs(server, chosen)) | _skip(server, host)
        *ways, skip = (
            WayOut(way, cost, f"--awkward {shlex.quote(f'{key}={way}')}")
            for way, cost in costs.items()
        )
        every = *ways, *self._bending(key), skip
        why = self._why(server)
        return Awkward(
            server.label, key, server.project, host, *why, every, chosen
        )

    def _old_disk(self, dependent: Dependent) -> Awkward:
        server, host = (
            self._task.cloud.servers[dependent.key or ""],
            dependent.host,
        )
        skip = WayOut(
            Way.SKIP, _skip(server, host)[Way.SKIP], "--awkward skip"
        )
        why = _STATES["resized"][:2]
        return Awkward(
            server.label,
            server.key,
            server.project,
            host,
            *why,
            (skip,),
            Way.SKIP,
        )

    def _why(self, server: Server) -> tuple[str, str]:
        task, key = self._task, server.key
        stays = self._staying.get(key)
        if server.state in _STATES:
            return _STATES[server.state][:2]
        if stays and stays.code not in _COLD_MAY_HELP:
            code = "no-live-migration" if stays.code == NOVA_REFUSES else ""
            return code or stays.code, _clause(stays)
        if group := self._group(key):
            why = f"Nova migrates no member of {group} away from the others"
            return "hard-affinity", why
        refusal = task.refusal(key, Operation.LIVE_MIGRATION)
        why = "no host that has room for it takes it by live migration"
        return "no-live-migration", refusal.message if refusal else why

    def _group(self, key: str) -> str | None:
        instances = self._task.inputs.rules.of(key)
        return next((i.label for i in instances if i.nova_affinity), None)

    def _costs(self, server: Server, chosen: Way) -> Iterator[tuple[Way, str]]:
        key, suspended = server.key, server.state == "suspended"
        if chosen in (Way.RESUME, Way.COLD) or self._could_move(server):
            if suspended:
                yield (
                    Way.RESUME,
                    "it runs while it moves, and is suspended again",
                )
            elif group := self._group(key):
                yield (
                    Way.COLD,
                    f"all of {group} is shelved, and off while it moves",
                )
            else:
                yield Way.COLD, "it is off while it moves"
        if self._task.can_stay_off(key):
            host = server.host
            if in_place.is_running(server):
                yield Way.STOP, f"it is off until {host} is given back"
            else:
                yield Way.STOP, f"it stays {server.state} while {host} is off"

    def _could_move(self, server: Server) -> bool:
        """Say whether a host would take it, given leave to resume or stop."""
        code = self._staying[server.key].code
        helps = server.state == "suspended" or code in _COLD_MAY_HELP
        return helps and _has_a_host(self._eager, server.key)

    def _bending(self, key: str) -> Iterator[WayOut]:
        stays = self._staying.get(key)
        rules = [
            each
            for each in self._task.inputs.rules.of(key)
            if stays and each.label in stays.conflict
            if each.hard and not each.nova
        ]
        if rules and _has_a_host(self._lenient, key):
            names = formatting.listed(each.label for each in rules)
            words = (f"--bend {shlex.quote(each.label)}" for each in rules)
            cost = f"it moves, and breaks {names} until its host is given back"
            yield WayOut(Way.BEND, cost, " ".join(words))

    @functools.cached_property
    def _eager(self) -> SearchState:
        return self._after_the_moves(
            dataclasses.replace(
                self._task.inputs.move_options,
                allow_downtime=True,
                ways=frozenset([Way.RESUME]),
                chosen=frozenset(),
            )
        )

    @functools.cached_property
    def _lenient(self) -> SearchState:
        inputs = self._task.inputs
        keys = {
            each.key
            for key, stays in self._staying.items()
            for each in inputs.rules.of(key)
            if each.label in stays.conflict
        }
        options = inputs.move_options
        bend = options.bend | keys
        return self._after_the_moves(dataclasses.replace(options, bend=bend))

    def _after_the_moves(self, options: MoveOptions) -> SearchState:
        task = self._task
        hosts = [
            *self._plan.vacated,
            *(s.host for s in self._staying.values()),
        ]
        if options.bend == task.inputs.move_options.bend:
            inputs = copy.copy(task.inputs)
            inputs.move_options = options
        else:
            inputs = SearchInputs(task.cloud, options)
        state = SearchState(Task(inputs, hosts))
        for move in self._plan.moves:
            host = task.cloud.fleet.position[move.host or ""]
            state.move(move.key or "", host)
        return state


def _has_a_host(state: SearchState, key: str) -> bool:
    keys, instances = state.colocated(key)
    hosts = state.fits(keys)[0] & state.task.allowed(key)
    filters = [*state.end_state_filters(key, instances)]
    for member in keys:
        hosts &= state.task.allowed(member)
        filters += state.rule_filters(member)
    return bool(passing(hosts, filters).any())


def _skip(server: Server, host: str) -> dict[Way, str]:
    until = _STATES.get(server.state, ("", "", ""))[2]
    return {Way.SKIP: f"{host} cannot be switched off{until}"}


def _clause(stranded: Stranded) -> str:
    why = stranded.message.removeprefix(stranded.id).partition(": ")[2]
    return why.removesuffix(".")
