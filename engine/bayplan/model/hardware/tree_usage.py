"""The usage of a host's child providers, where Placement has the choice.

Nothing tells which of its candidates Placement will put first. To list every
outcome would not end for eight cards, so each choice is kept open instead. A
server fits if it has a candidate wherever the earlier ones have gone.
"""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from bayplan.model.hardware import tree as trees
from bayplan.model.hardware.tree import (
    Candidate,
    Free,
    Part,
    Request,
    Share,
    Tree,
)
from bayplan.model.resources import Amounts

Shares = tuple[Share, ...]


class OpenChoice(NamedTuple):
    request: Request
    # The candidate that plans show.
    likeliest: Shares


class TreeUsage(NamedTuple):
    settled: Shares = ()
    # Sorted.
    open: tuple[OpenChoice, ...] = ()

    @property
    def likeliest(self) -> Shares:
        guesses = (share for each in self.open for share in each.likeliest)
        return trees.totals((*self.settled, *guesses))

    @property
    def summary(self) -> "TreeUsage":
        """Leave out what does not decide which servers fit."""
        if not self.open:
            return self
        choices = (each._replace(likeliest=()) for each in self.open)
        return self._replace(open=tuple(choices))

    def plus(self, shares: Shares) -> "TreeUsage":
        if not shares:
            return self
        return self._replace(settled=trees.totals(self.settled + shares))

    def minus(self, shares: Shares) -> "TreeUsage":
        """If an open choice looks the same, it is safer to keep that."""
        if not shares:
            return self
        kept = []
        for each in self.open:
            lacking = trees.totals(shares + _negated(self.settled))
            own = {share[:2] for share in each.likeliest}
            if any(share[:2] in own for share in lacking) and not (
                trees.totals(each.likeliest + _negated(shares))
            ):
                shares = trees.totals(shares + _negated(each.likeliest))
            else:
                kept.append(each)
        return TreeUsage(self.settled, tuple(kept)).plus(_negated(shares))

    def opened(
        self, tree: Tree, request: Request, likeliest: Candidate
    ) -> "TreeUsage":
        """Add a server that may be given any of its candidates."""
        request = _with_room(tree, request, tree.free(self.settled))
        pieces = [(request, likeliest)]
        if _is_separable(tree, request):
            # Usages then compare equal, whichever servers the parts are of.
            parts = (
                Request((p._replace(numbered=True),)) for p in request.parts
            )
            pieces = list(zip(parts, zip(likeliest), strict=True))
        usage, choices = self, list(self.open)
        for piece, chosen in pieces:
            shares = tree.shares(piece, chosen)
            if shares and any(part.providers[1:] for part in piece.parts):
                choices.append(OpenChoice(piece, shares))
            else:
                usage = usage.plus(shares)
        return usage._replace(open=tuple(sorted(choices)))

    def with_unread(self, tree: Tree, amounts: Amounts) -> "TreeUsage":
        """Add a consumer whose providers are not known."""
        usage = self
        for name, amount in amounts.items():
            own = (p for p in tree.providers if not p.sharing)
            able = tuple(
                tree.position[p.name] for p in own if p.capacity(name)
            )
            request = Request((Part(((name, amount),), able),))
            free = tree.free(usage.likeliest)
            if chosen := trees.first(tree, request, free):
                usage = usage.opened(tree, request, chosen)
                continue
            for at in able:
                part = min(amount, max(0, free[at][tree.classes.index(name)]))
                usage = usage.plus(
                    (Share(tree.providers[at].name, name, part),)
                )
                amount -= part
        return usage


@functools.lru_cache(maxsize=16384)
def always_fits(tree: Tree, usage: TreeUsage, request: Request) -> bool:
    """Say whether there is a candidate, whichever the open choices were.

    Raises TooMany.
    """
    free = tree.free(usage.settled)
    request = _with_room(tree, request, free)
    earlier = [each.request for each in usage.open]
    rivals = [part for each in earlier for part in each.parts]
    if _outnumbers(tree, free, rivals, request):
        return True
    everywhere = (
        Share(tree.providers[at].name, *one)
        for part in rivals
        for at in part.providers
        for one in part.amounts
    )
    if trees.first(tree, request, tree.less(free, everywhere)) is not None:
        return True
    search = trees.Search(tree, [*earlier, request])
    return all(
        next(search.candidates(request, left), None) is not None
        for left in _outcomes(tree, search, earlier, free)
    )


def _outcomes(
    tree: Tree, search: trees.Search, requests: Sequence[Request], free: Free
) -> Iterator[Free]:
    """Yield what these may leave free, the most evenly spread first."""
    stack, seen = [(0, free)], set[object]()
    while stack:
        done, free = stack.pop()
        if done == len(requests):
            yield free
            continue
        request = requests[done]
        after = (
            tree.less(free, tree.shares(request, chosen))
            for chosen in search.candidates(request, free)
        )
        for left in sorted(after, key=_unevenness, reverse=True):
            if (key := (done, search.summary(left))) not in seen:
                seen.add(key)
                stack.append((done + 1, left))


def _unevenness(free: Free) -> int:
    return sum(amount**2 for row in free for amount in row)


def _outnumbers(
    tree: Tree, free: Free, rivals: Sequence[Part], request: Request
) -> bool:
    """Show by counting that others cannot use up all places for a request."""
    if not _is_separable(tree, request._replace(isolate=False)):
        return False
    for number, part in enumerate(request.parts):
        counted = [one for one in part.amounts if one[0] in tree.classes]
        earlier = request.parts[:number]
        # Each isolated part before this one may bar it from a provider.
        barred = number if request.isolate and part.numbered else 0
        if counted[1:] or len(part.providers) <= barred:
            return False
        for name, amount in counted:
            taken = _amounts(
                [*rivals, *(() if barred else earlier)], name, part
            )
            column = tree.classes.index(name)
            rooms = [free[at][column] for at in part.providers]
            rooms = sorted(rooms, reverse=True)[barred:]
            places = sum(room // amount for room in rooms)
            units = sum(room - amount + 1 for room in rooms)
            spoilt = sum(math.ceil(each / amount) for each in taken)
            if spoilt >= places and sum(taken) >= units:
                return False
    return True


def _is_separable(tree: Tree, request: Request) -> bool:
    """Say whether its parts have only room to compete for."""
    parts = request.parts
    if request.isolate or request.traits or any(p.subtree for p in parts):
        return False
    most = Counter[tuple[int, str]]()
    for part in parts:
        for at, (name, amount) in itertools.product(
            part.providers, part.amounts
        ):
            most[at, name] += amount
    # The limit on units is for all of one server's parts together.
    return all(
        own.max_unit >= min(amount, own.capacity)
        for (at, name), amount in most.items()
        if (own := tree.providers[at].inventories.get(name))
    )


def _amounts(others: Iterable[Part], name: str, part: Part) -> list[int]:
    """Return the amounts of a class that may be on a part's providers."""
    providers = set(part.providers)
    rivals = (o for o in others if not providers.isdisjoint(o.providers))
    return [n for other in rivals for key, n in other.amounts if key == name]


def _with_room(tree: Tree, request: Request, free: Free) -> Request:
    """Keep only the providers with room for each part."""

    def narrowed(part: Part) -> Part:
        able = (p for p in part.providers if tree.gives(free, p, part.amounts))
        return part._replace(providers=tuple(able))

    return request._replace(parts=tuple(map(narrowed, request.parts)))


def _negated(shares: Shares) -> Shares:
    return tuple(share._replace(amount=-share.amount) for share in shares)
