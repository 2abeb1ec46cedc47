"""Fixes that lower a group's size, each shown to work on the whole stack."""

import bisect
import dataclasses
from collections.abc import Callable, Collection, Iterator, Mapping

from bayplan.model.plan import Fix
from bayplan.model.stack import GroupSize, Stack, ancestry
from bayplan.planner.formatting import listed
from bayplan.planner.stacks import changes

# At most this many settings get a fix of their own.
_MOST = 3


@dataclasses.dataclass(frozen=True)
class _Setting:
    """A property or a parameter, and the groups that it sizes."""

    groups: tuple[GroupSize, ...]
    # It goes no lower: a fix leaves a member, and deletes no server.
    least: int

    @property
    def size(self) -> int:
        return max(len(group.members) for group in self.groups)

    def label(self) -> str:
        names = (
            f"{general_path(each.path)}.{each.key}" for each in self.groups
        )
        return listed(names)


def fixes(
    stack: Stack, existing: Collection[str], fits: Callable[[Stack], bool]
) -> Iterator[Fix]:
    """`fits` is false too once there is no time left to tell."""
    settings = sorted(
        _settings(stack, existing), key=lambda s: s.least - s.size
    )

    def most(setting: _Setting, others: Mapping[_Setting, int]) -> int | None:
        def fails(size: int) -> bool:
            return not fits(_shrunk(stack, {**others, setting: size}))

        if fails(setting.least):
            return None
        sizes = range(setting.least + 1, setting.size + bool(others))
        return setting.least + bisect.bisect_left(sizes, True, key=fails)

    found = {s: n for s in settings[:_MOST] if (n := most(s, {}))}
    yield from (_fix({setting: size}) for setting, size in found.items())
    if found or len(settings) < 2:
        return
    sizes = {each: each.least for each in settings}
    for each in settings[:_MOST]:
        if size := most(each, sizes):
            sizes[each] = size
        elif each is settings[0]:
            return
    yield _fix({each: n for each, n in sizes.items() if n < each.size})


def _settings(stack: Stack, existing: Collection[str]) -> Iterator[_Setting]:
    there = {above for path in existing for above in ancestry(path)}
    peopled = {a for server in stack.servers for a in ancestry(server.path)}
    alike: dict[str, list[GroupSize]] = {}
    for each in stack.details.sizes:
        key = each.parameter or f"/{general_path(each.path)}"
        alike.setdefault(key, []).append(each)
    for groups in alike.values():
        kept = (
            number
            for group in groups
            for number, name in enumerate(group.members, 1)
            if f"{group.path}/{name}" in there
        )
        least = max(1, *(group.least for group in groups), *kept)
        setting = _Setting(tuple(groups), least)
        if least < setting.size and any(g.path in peopled for g in groups):
            yield setting


def general_path(path: str) -> str:
    """Write * for each group's member in a path."""
    first, *names = path.split("/")
    general = ("*" if n.lstrip("*").isdecimal() else n for n in names)
    return "/".join([first, *general])


def _shrunk(stack: Stack, sizes: Mapping[_Setting, int]) -> Stack:
    gone = {
        f"{group.path}/{name}"
        for setting, size in sizes.items()
        for group in setting.groups
        for name in group.members[size:]
    }
    servers = (s for s in stack.servers if not changes.is_within(s.path, gone))
    return dataclasses.replace(stack, servers=tuple(servers))


def _fix(sizes: Mapping[_Setting, int]) -> Fix:
    parts, edits = [], list[dict[str, object]]()
    for setting, size in sizes.items():
        first = setting.groups[0]
        edits.append({"group": general_path(first.path), "count": size})
        parts.append(f"{setting.label()} to {size}")
        if first.parameter:
            edits[-1]["parameter"] = first.parameter
            parts[-1] += f" (the parameter {first.parameter})"
    return Fix("lower-count", f"Lower {listed(parts)}.", changes=tuple(edits))
