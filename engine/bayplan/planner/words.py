"""Lists and numbers, as they are said."""

from collections.abc import Iterable

MOST_NAMES = 4


def listed(names: Iterable[str], joint: str = "and") -> str:
    words = list(dict.fromkeys(names))
    if len(words) > MOST_NAMES + 1:
        words[MOST_NAMES:] = [f"{len(words) - MOST_NAMES} more"]
    if len(words) < 2:
        return "".join(words)
    return f"{', '.join(words[:-1])} {joint} {words[-1]}"


def plural(count: int, one: str, many: str) -> str:
    return one if count == 1 else many


def counted(count: int, noun: str) -> str:
    return f"{count} {plural(count, noun, f'{noun}s')}"


def limits(causes: Iterable[str]) -> str:
    """Return a sentence to follow another, or nothing."""
    names = list(causes)
    verb = plural(len(names), "limit is", "limits are")
    return f" The {verb} {listed(names)}." if names else ""
