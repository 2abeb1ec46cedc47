"""A host's providers, and Placement's allocation candidates among them."""

import functools
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from bayplan.model.hardware.guest import Guest, RequestGroup
from bayplan.model.provider import ROOT, Provider
from bayplan.model.resources import MAX_AMOUNT, PCPU, VCPU, Inventory

# How many providers one question may try.
_MOST_TRIES = 20_000

# By provider, then by the position of a class in Tree.classes.
Free = tuple[tuple[int, ...], ...]
# For each part of a request, the position of its provider.
Candidate = tuple[int, ...]


class TooMany(Exception):
    """There are too many possibilities to try."""


class Share(NamedTuple):
    """What one provider gives of one class."""

    provider: str
    resource: str
    amount: int


class Part(NamedTuple):
    """What one provider must give: a numbered group, or any other class."""

    amounts: tuple[tuple[str, int], ...]
    # The positions of those that could, if they had the room.
    providers: tuple[int, ...]
    numbered: bool = False
    subtree: int = 0


class Request(NamedTuple):
    """A server's request groups, for one tree."""

    parts: tuple[Part, ...]
    isolate: bool = False
    # For each trait that the unnumbered parts lack: the providers with it.
    traits: tuple[tuple[int, ...], ...] = ()


def totals(shares: Iterable[Share]) -> tuple[Share, ...]:
    """Add shares up, and drop those that come to nothing."""
    found = Counter[tuple[str, str]]()
    for provider, resource, amount in shares:
        found[provider, resource] += amount
    return tuple(Share(*key, n) for key, n in sorted(found.items()) if n > 0)


class Tree:
    """Only classes that a child has are counted here. Sums count the rest."""

    def __init__(self, providers: tuple[Provider, ...]) -> None:
        self.providers, self._hash = providers, hash(providers)
        self.position = {p.name: at for at, p in enumerate(providers)}
        children = [p for p in providers[1:] if not p.sharing]
        self.classes = sorted({n for p in children for n in p.inventories})
        parents = {ROOT, *(child.parent for child in children)}
        kinds: dict[Hashable, int] = {}
        # Equal for providers that Placement cannot tell apart, if unused.
        self.kinds = tuple(
            kinds.setdefault(p if p.name in parents else p.unnamed, len(kinds))
            for p in providers
        )

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tree) and self.providers == other.providers

    def __reduce__(self) -> tuple[object, ...]:
        return of, (self.providers,)

    def free(self, used: Iterable[Share] = ()) -> Free:
        empty = tuple(
            tuple(p.capacity(name) for name in self.classes)
            for p in self.providers
        )
        return self.less(empty, used)

    def less(self, free: Free, shares: Iterable[Share]) -> Free:
        rows = list(free)
        for provider, resource, amount in shares:
            if provider in self.position and resource in self.classes:
                row = list(rows[at := self.position[provider]])
                row[self.classes.index(resource)] -= amount
                rows[at] = tuple(row)
        return tuple(rows)

    def shares(self, request: Request, chosen: Candidate) -> tuple[Share, ...]:
        return totals(
            Share(self.providers[at].name, name, amount)
            for part, at in zip(request.parts, chosen, strict=True)
            for name, amount in part.amounts
            if name in self.classes and not self.providers[at].sharing
        )

    def gives(
        self, free: Free, at: int, amounts: Iterable[tuple[str, int]]
    ) -> bool:
        """Say whether a provider has so much for one server."""
        own = self.providers[at].inventories
        for name, amount in amounts:
            room = own[name].max_unit if name in own else MAX_AMOUNT
            if name in self.classes:
                room = min(room, free[at][self.classes.index(name)])
            if amount > room:
                return False
        return True

    def in_subtree(self, chosen: set[int]) -> bool:
        """Say whether one of these providers is above all the others."""

        def lineage(at: int) -> Iterator[int]:
            yield at
            if at and not self.providers[at].sharing:
                yield from lineage(self.position[self.providers[at].parent])

        return bool(chosen.intersection(*map(lineage, chosen)))


@functools.lru_cache(maxsize=16384)
def of(providers: tuple[Provider, ...]) -> Tree:
    return Tree(providers)


@functools.lru_cache(maxsize=16384)
def request_of(tree: Tree, guest: Guest) -> Request:
    """The numbered groups come first, in the guest's order."""
    everyone = list(enumerate(tree.providers))

    def able(group: RequestGroup) -> tuple[int, ...]:
        return tuple(at for at, p in everyone if serves(p, group))

    parts = [
        Part(group.resources, able(group), True, group.subtree)
        for group in guest.groups
        if group.numbered
    ]
    isolate, first, traits = guest.isolate and len(parts) > 1, len(parts), []
    for group in (each for each in guest.groups if not each.numbered):
        for one in group.resources:
            alone = RequestGroup((one,), forbidden=group.forbidden)
            parts.append(Part((one,), able(alone)))
        for any_of in sorted(map(sorted, group.required)):
            having = {
                at for at, p in everyone if p.traits.intersection(any_of)
            }
            own = {
                n: set(parts[n].providers)
                for n in range(first, len(parts))
                if having.intersection(parts[n].providers)
            }
            if len(own) == 1:
                n, providers = own.popitem()
                narrowed = tuple(sorted(providers & having))
                parts[n] = parts[n]._replace(providers=narrowed)
            elif not any(map(having.issuperset, own.values())):
                traits.append(tuple(sorted(having)))
    sizes = Counter(part.subtree for part in parts)
    return Request(
        tuple(
            p if sizes[p.subtree] > 1 else p._replace(subtree=0) for p in parts
        ),
        isolate,
        tuple(traits),
    )


def serves(provider: Provider, group: RequestGroup) -> bool:
    """Say whether an unused provider could serve a whole group."""
    if provider.traits & group.forbidden or any(
        map(provider.traits.isdisjoint, group.required)
    ):
        return False
    for name, amount in group.resources:
        own = provider.inventories.get(name)
        if name == PCPU and not own and provider.name == ROOT:
            # Nova may ask again, for VCPU. The sums decide that.
            own = provider.inventories.get(VCPU)
        own = own or Inventory(0)
        most = min(own.max_unit, own.capacity)
        if not own.min_unit <= amount <= most or amount % own.step_size:
            return False
    return True


class Search:
    """Finds candidates, skipping those that only swap like providers.

    Like providers serve the same parts of all the `requests`. It raises
    TooMany once it has done its share of work.
    """

    def __init__(self, tree: Tree, requests: Iterable[Request]) -> None:
        self._tree, self._tries = tree, _MOST_TRIES
        sets = {part.providers for each in requests for part in each.parts}
        self._kinds = [
            (kind, *(at in each for each in sets))
            for at, kind in enumerate(tree.kinds)
        ]

    def summary(self, free: Free) -> Hashable:
        """Return the same for all usages that only swap like providers."""
        return tuple(sorted(zip(self._kinds, free, strict=True)))

    def candidates(self, request: Request, free: Free) -> Iterator[Candidate]:
        parts, seen = request.parts, set[Hashable]()
        stack: list[Candidate] = [()]
        while stack:
            if len(chosen := stack.pop()) == len(parts):
                if self._suits(request, chosen):
                    yield chosen
                continue
            longer = []
            for at in parts[len(chosen)].providers:
                if (tries := self._tries - 1) < 0:
                    raise TooMany
                self._tries, given = tries, dict[int, list[Part]]()
                for part, provider in zip(parts, (*chosen, at), strict=False):
                    given.setdefault(provider, []).append(part)
                if not self._takes(request, free, at, given[at]):
                    continue
                key = tuple(
                    sorted(
                        (self._kinds[p], free[p], *sorted(own))
                        for p, own in given.items()
                    )
                )
                if key not in seen:
                    seen.add(key)
                    longer.append((*chosen, at))
            stack += reversed(longer)

    def _takes(
        self, request: Request, free: Free, at: int, parts: Sequence[Part]
    ) -> bool:
        if request.isolate and sum(part.numbered for part in parts) > 1:
            return False
        amounts = Counter[str]()
        for part in parts:
            amounts.update(dict(part.amounts))
        return self._tree.gives(free, at, amounts.items())

    def _suits(self, request: Request, chosen: Candidate) -> bool:
        subtrees: dict[int, set[int]] = {}
        unnumbered = set()
        for part, at in zip(request.parts, chosen, strict=True):
            if part.subtree:
                subtrees.setdefault(part.subtree, set()).add(at)
            if not part.numbered:
                unnumbered.add(at)
        return not any(map(unnumbered.isdisjoint, request.traits)) and all(
            map(self._tree.in_subtree, subtrees.values())
        )


@functools.lru_cache(maxsize=16384)
def first(tree: Tree, request: Request, free: Free) -> Candidate | None:
    return next(Search(tree, [request]).candidates(request, free), None)


def could_serve(providers: tuple[Provider, ...], guest: Guest) -> bool:
    """Say whether a server may fit providers that nothing else uses."""
    tree = of(providers)
    try:
        return first(tree, request_of(tree, guest), tree.free()) is not None
    except TooMany:
        return True
