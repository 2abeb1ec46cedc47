"""Sets of CPUs as Nova writes them, such as "0-3,^1,8"."""

import itertools
import re
from collections.abc import Iterable

# The most CPUs that Linux can be built for.
MAX_CPUS = 8192

_PART = re.compile(r"(\^?)\s*(\d{1,9})(?:\s*-\s*(\d{1,9}))?", re.ASCII)


def parse(text: str) -> frozenset[int]:
    """Raise ValueError if the text is not such a set."""
    chosen: set[int] = set()
    excluded: set[int] = set()
    for part in filter(None, map(str.strip, text.split(","))):
        if not (match := _PART.fullmatch(part)):
            raise ValueError("not a set of CPUs, such as 0-3,8")
        first, last = int(match[2]), int(match[3] or match[2])
        if first > last:
            raise ValueError(f"the range {first}-{last} runs backwards")
        if last >= MAX_CPUS:
            raise ValueError(f"CPUs are numbered below {MAX_CPUS}")
        (excluded if match[1] else chosen).update(range(first, last + 1))
    return frozenset(chosen - excluded)


def write(cpus: Iterable[int]) -> str:
    runs = itertools.groupby(enumerate(sorted(cpus)), lambda e: e[1] - e[0])
    spans = ([cpu for _, cpu in run] for _, run in runs)
    return ",".join(f"{s[0]}-{s[-1]}" if s[1:] else str(s[0]) for s in spans)
