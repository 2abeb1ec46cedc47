"""Which of a stack's servers Heat cannot begin before which others."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

from bayplan.model.stack import ancestry

# A resource's path, and whether this is its end rather than its start.
_Moment = tuple[str, bool]


class Precedence:
    def __init__(
        self, servers: Iterable[str], requires: Mapping[str, Sequence[str]]
    ) -> None:
        self._servers = frozenset(servers)
        self._earlier: dict[_Moment, set[_Moment]] = {}
        for path in (*self._servers, *requires):
            self._add((path, True), (path, False))
            for parent, child in pairwise(ancestry(path)):
                self._add((child, False), (parent, False))
                self._add((parent, True), (child, True))
            for other in requires.get(path, ()):
                self._add((path, False), (other, True))

    def add_order(self, paths: Iterable[str]) -> None:
        """Have each server wait for the one before it, as on one host."""
        for first, then in pairwise(paths):
            self._add((then, False), (first, False))

    def up_to(self, path: str) -> set[str]:
        """Return a server, and those that must begin before it."""
        pending = [(path, False)]
        found = set(pending)
        while pending:
            new = self._earlier.get(pending.pop(), set()) - found
            found |= new
            pending += new
        return {each for each, _ in found} & self._servers

    def _add(self, later: _Moment, earlier: _Moment) -> None:
        self._earlier.setdefault(later, set()).add(earlier)
