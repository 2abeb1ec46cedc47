"""The hosts that suit a group's arrivals, each by its own image and ports."""

import dataclasses
from collections.abc import Sequence

from bayplan.model.cloud import Cloud
from bayplan.model.plan import Way
from bayplan.model.step import Action
from bayplan.planner.fit import host_filters
from bayplan.planner.fit.columns import Columns
from bayplan.planner.fit.host_filters import HostFilter
from bayplan.planner.request import Wanted
from bayplan.planner.update.diff.pair import Pair


class OwnImages:
    """`wanted` has what they all require, and `filters` gives the rest.

    Any of the `undetermined` may arrive in another's stead, or be replaced.
    """

    def __init__(
        self,
        cloud: Cloud,
        columns: Columns,
        wanted: Wanted,
        arrivals: Sequence[Pair],
        undetermined: Sequence[Pair],
    ) -> None:
        self._cloud, self._columns, self._new = cloud, columns, wanted
        self._filters: dict[object, list[HostFilter]] = {}
        pairs = {_kind(pair): pair for pair in (*arrivals, *undetermined)}
        kinds = list(map(self.of, pairs.values()))
        if undetermined or not kinds:
            kinds.append(wanted)
        self.wanted = _shared(kinds)

    def of(self, pair: Pair) -> Wanted:
        """Return the group as Nova sees it when it schedules this server."""
        new = self._new
        if pair.arrival is Action.CREATE:
            if pair.new_ports is None:
                return new
            _, demand = self._cloud.scheduled_as(
                new.group, new.flavor, None, pair.new_ports
            )
            return dataclasses.replace(new, demand=demand)
        flavor = new.flavor
        if pair.server and Way.RESIZE not in pair.ways:
            # It keeps the extra specs that its flavor had when it was built.
            specs = pair.server.flavor.extra_specs
            flavor = dataclasses.replace(flavor, extra_specs=specs)
        image, demand = self._cloud.scheduled_as(
            new.group, flavor, pair.server
        )
        return dataclasses.replace(
            new, flavor=flavor, image=image, demand=demand
        )

    def filters(self, pair: Pair) -> list[HostFilter]:
        if (kind := _kind(pair)) not in self._filters:
            cloud, columns = self._cloud, self._columns
            found: list[HostFilter] = []
            if self.wanted.mixed:
                found += host_filters.for_group(columns, cloud, self.of(pair))
            if _is_rebuilt(pair):
                image = self._new.group.image
                found += host_filters.for_rebuild(columns, cloud, image)
            self._filters[kind] = host_filters.effective(found)
        return self._filters[kind]


def _kind(pair: Pair) -> object:
    if pair.arrival is Action.CREATE:
        return pair.new_ports
    return pair.built_from, Way.RESIZE in pair.ways, _is_rebuilt(pair)


def _is_rebuilt(pair: Pair) -> bool:
    choice = pair.group.hosts
    rebuilt = pair.way is Way.REBUILD or bool(choice and choice.rebuilt)
    return rebuilt and pair.arrival is not Action.CREATE


def _shared(kinds: Sequence[Wanted]) -> Wanted:
    first, demands = kinds[0], [each.demand for each in kinds]
    facts = first.flavor, first.image, first.demand
    if all((k.flavor, k.image, k.demand) == facts for k in kinds):
        return first
    specs = {
        key: value
        for key, value in first.flavor.extra_specs.items()
        if all(k.flavor.extra_specs.get(key) == value for k in kinds)
    }
    flavor = dataclasses.replace(first.flavor, extra_specs=specs)
    least = {
        name: min(each.resources.get(name, 0) for each in demands)
        for name in first.demand.resources
    }
    guests = {each.guest for each in demands}
    demand = dataclasses.replace(
        first.demand,
        resources={name: n for name, n in least.items() if n},
        guest=first.demand.guest if len(guests) == 1 else None,
        required_traits=frozenset.intersection(
            *(each.required_traits for each in demands)
        ),
        forbidden_traits=frozenset.intersection(
            *(each.forbidden_traits for each in demands)
        ),
        segments=frozenset.intersection(*(d.segments for d in demands)),
        admitting_traits=frozenset.union(
            *(each.admitting_traits for each in demands)
        ),
    )
    return dataclasses.replace(first, flavor=flavor, demand=demand, mixed=True)
