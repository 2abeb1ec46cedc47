"""Formats lists and counts for messages."""

from collections.abc import Iterable

MAX_NAMES = 4


def listed(names: Iterable[str], conjunction: str = "and") -> str:
    words = list(dict.fromkeys(names))
    if len(words) > MAX_NAMES + 1:
        words[MAX_NAMES:] = [f"{len(words) - MAX_NAMES} more"]
    if len(words) < 2:
        return "".join(words)
    return f"{', '.join(words[:-1])} {conjunction} {words[-1]}"


def plural(count: int, one: str, many: str) -> str:
    return one if count == 1 else many


def counted(count: int, noun: str) -> str:
    return f"{count} {plural(count, noun, f'{noun}s')}"


def unjudged(flavor: str, subjects: Iterable[str]) -> str:
    return (
        f"`{flavor}` also depends on {listed(subjects)}, which Bayplan "
        "cannot judge; Nova may turn a host down."
    )


def limits(causes: Iterable[str]) -> str:
    """Return a sentence that names the causes, or "" if there are none."""
    names = list(causes)
    verb = plural(len(names), "limit is", "limits are")
    return f" The {verb} {listed(names)}." if names else ""
