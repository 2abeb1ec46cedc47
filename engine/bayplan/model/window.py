"""The times of the week at which a campaign may start a wave."""

import datetime
import re
import zoneinfo
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

from bayplan.model.errors import InvalidInput

_DAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_DAY = f"(?:{'|'.join(_DAYS)})"
_RANGE = f"{_DAY}(?:-{_DAY})?"
_TIME = "((?:[01][0-9]|2[0-3]):[0-5][0-9])"
_WINDOW = re.compile(f"(?:({_RANGE}(?:,{_RANGE})*) +)?{_TIME}-{_TIME}")


class Window(NamedTuple):
    # The days on which it opens. Monday is 0.
    days: frozenset[int]
    opens: datetime.time
    # On the next day, unless it is later than `opens`.
    closes: datetime.time

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (match := _WINDOW.fullmatch(text.lower())):
            raise InvalidInput(
                f"window {text[:80]!r}: expected times such as 22:00-05:00, "
                "after any days such as mon-fri or sat,sun"
            )
        days: set[int] = set()
        for each in (match[1] or "mon-sun").split(","):
            first, last = _DAYS.index(each[:3]), _DAYS.index(each[-3:])
            days.update((first + n) % 7 for n in range((last - first) % 7 + 1))
        times = map(datetime.time.fromisoformat, match.groups()[1:])
        return cls(frozenset(days), *times)

    def spans(
        self, local: datetime.datetime
    ) -> Iterator[tuple[datetime.datetime, datetime.datetime]]:
        """Yield each opening and closing in UTC, from the day before."""

        def at(day: datetime.date, time: datetime.time) -> datetime.datetime:
            moment = datetime.datetime.combine(day, time, local.tzinfo)
            return moment.astimezone(datetime.UTC)

        overnight = datetime.timedelta(self.closes <= self.opens)
        # Two weeks, since a change of the clocks can skip a whole window.
        for offset in range(-1, 15):
            day = local.date() + datetime.timedelta(offset)
            if day.weekday() in self.days:
                yield at(day, self.opens), at(day + overnight, self.closes)


def zone(name: str) -> datetime.tzinfo:
    try:
        return datetime.UTC if name == "UTC" else zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise InvalidInput(
            f"no time zone {name[:80]!r}: expected one such as Europe/Paris"
        ) from None


def next_open(
    windows: Sequence[str], time_zone: str, since: datetime.datetime
) -> datetime.datetime:
    """Return the first moment from `since` that is within a window."""
    local = since.astimezone(zone(time_zone))
    spans = (s for each in windows for s in Window.parse(each).spans(local))
    return min(
        (max(opens, since) for opens, end in spans if max(opens, since) < end),
        default=since,
    )
