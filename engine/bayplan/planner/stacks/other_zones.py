"""Fixes to a server's zone. A template names one zone or none, never more."""

import dataclasses
from collections.abc import Callable, Collection, Iterator

from bayplan.model.plan import Fix
from bayplan.model.stack import Stack
from bayplan.planner.formatting import listed
from bayplan.planner.stacks.smaller_groups import general_path

# At most this many resources get a fix of their own.
_MOST = 3


def fixes(
    stack: Stack, existing: Collection[str], fits: Callable[[Stack], bool]
) -> Iterator[Fix]:
    """Leave out a resource that has a server: Heat would replace it."""
    zoned = [s for s in stack.servers if s.zone and not (s.host or s.node)]
    running = set(map(general_path, existing))
    names = sorted({general_path(each.path) for each in zoned} - running)

    def works(some: Collection[str]) -> bool:
        paths = {s.path for s in zoned if general_path(s.path) in some}
        servers = tuple(
            dataclasses.replace(s, zone=None) if s.path in paths else s
            for s in stack.servers
        )
        return fits(dataclasses.replace(stack, servers=servers))

    found = [[name] for name in names[:_MOST] if works([name])]
    if not found and len(names) > 1 and works(names):
        found = [names]
    for some in found:
        shown = [name.removesuffix("/*") for name in some]
        yield Fix(
            "allow-zones",
            f"Remove the availability_zone of {listed(shown)}.",
            changes=tuple({"group": name, "zones": ()} for name in shown),
        )
