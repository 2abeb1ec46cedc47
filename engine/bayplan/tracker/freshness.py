"""How old the cluster model is, and whether it can still be trusted."""

import math
from collections.abc import Callable


class Freshness:
    """The age of the cluster model, measured from its last full read.

    Notifications do not count, since a dead listener cannot be told from a
    quiet cloud.
    """

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self.max_age = math.inf
        # The model has every change made before this time.
        self._complete_at: float | None = None
        # When the last sync began, which may have left reads to make.
        self.listed_at: float | None = None
        self.sync_error: str | None = None
        self.read_error: str | None = None

    @property
    def age(self) -> float | None:
        if self._complete_at is None:
            return None
        return max(0.0, self._clock() - self._complete_at)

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
        if self._complete_at is None:
            self._complete_at = began

    def read(self, listed_at: float | None) -> None:
        """Record that the reads left pending by a sync have been made."""
        self._complete_at, self.read_error = listed_at, None
