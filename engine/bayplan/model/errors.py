"""Errors. A request that does not fit gets a refusal, not an error."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Sequence
from typing import Any


class BayplanError(Exception):
    """A failure whose message is fit to show to the caller."""


class InvalidInput(BayplanError):
    """A document or an argument is wrong, or past a stated limit."""


class TooLarge(InvalidInput):
    """The call asks for more than is ever allowed at once."""


class ConsentRequired(InvalidInput):
    """The plan loses data or causes downtime beyond the call's `consent`.

    Nothing was done. To agree, repeat the call with the ids of the `impacts`.
    """

    def __init__(
        self,
        message: str,
        impacts: Sequence[dict[str, Any]] = (),
        plan: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(message)
        self.impacts, self.plan = impacts, plan


class DelegationRequired(InvalidInput):
    """Bayplan has neither a role in the project nor a member's credential.

    Nothing was done. Repeat the call with a `delegation`. `trust` is what to
    ask Keystone for, but for the trustor.
    """

    def __init__(
        self, message: str, trust: dict[str, Any] | None = None
    ) -> None:
        super().__init__(message)
        self.trust = trust or {}


class NotFound(BayplanError):
    """There is no such thing, or the caller may not know of it."""


class Conflict(BayplanError):
    """The call clashes with an earlier one."""


class Forbidden(BayplanError):
    """Policy does not allow the call."""


class Unavailable(BayplanError):
    """The engine, or something that it needs, cannot answer now."""


class Busy(Unavailable):
    """The engine is overloaded, or the project has had its share.

    Nothing was done, so the call may simply be made again later.
    """


class Stale(Unavailable):
    """The engine's cluster model is too old to plan on."""


class UnsafePlan(BayplanError):
    """The verifier rejected what the search found: a bug in Bayplan."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    """Return "; did you mean 'x'?" for a likely spelling, or nothing."""
    spellings = {choice.casefold(): choice for choice in choices}
    close = difflib.get_close_matches(word[:255].casefold(), spellings, n=1)
    return f"; did you mean {spellings[close[0]]!r}?" if close else ""
