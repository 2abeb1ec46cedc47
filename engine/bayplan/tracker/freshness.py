"""How old the picture may be, and whether it can still be trusted."""

import math
from collections.abc import Callable


class Freshness:
    """Only reads vouch for the picture.

    Notifications keep it newer, but prove nothing: a dead listener sounds
    just like a quiet cloud.
    """

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self.max_age = math.inf
        # All that happened before this is known.
        self._sure_of: float | None = None
        # When the last sync began, which may have left reads to make.
        self.listed_at: float | None = None
        self.sync_error: str | None = None
        self.read_error: str | None = None

    @property
    def age(self) -> float | None:
        if self._sure_of is None:
            return None
        return max(0.0, self._clock() - self._sure_of)

    @property
    def stale(self) -> bool:
        return (self.age or 0) > self.max_age

    @property
    def complaint(self) -> str:
        cause = self.sync_error or self.read_error or "no sync has ended"
        return (
            f"the cloud was last read in full {self.age:,.0f} s ago, and "
            f"{self.max_age:,.0f} s is the limit: {cause}"
        )

    def listed(self, began: float) -> None:
        self.listed_at, self.sync_error = began, None
        if self._sure_of is None:
            self._sure_of = began

    def read(self, listed_at: float | None) -> None:
        """Hear that the reads are made which were pending after a sync."""
        self._sure_of, self.read_error = listed_at, None
