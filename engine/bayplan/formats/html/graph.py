"""A plan's steps in stages, each after the latest that it waits for."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from bayplan.formats import Doc, filled
from bayplan.formats.text.names import group_of

# In a wider stage, steps that do the same to one group share a box.
_WIDEST = 3
# Finding the implied waits takes a bit for each pair of steps.
_MOST_REDUCED = 20_000


def stages(steps: Sequence[Doc]) -> list[list[Doc]]:
    """Return rows of boxes. A box's `after` has [stage, column] pairs."""
    places: dict[int, tuple[int, int]] = {}
    rows: list[list[Doc]] = []
    direct = _direct(steps)
    for stage in _by_depth(steps):
        boxes = []
        for box in _folded(stage):
            awaited = {places[n] for step in box for n in direct[step["id"]]}
            boxes.append((sorted(awaited), box))
        # Under what they wait for, so that few lines cross.
        boxes.sort(key=lambda pair: pair[0][-1:])
        for column, (_, box) in enumerate(boxes):
            places |= {step["id"]: (len(rows), column) for step in box}
        rows.append([_box(box, after) for after, box in boxes])
    return rows


def _direct(steps: Sequence[Doc]) -> dict[int, list[int]]:
    """Return each step's dependencies, without the transitive ones."""
    if len(steps) > _MOST_REDUCED:
        return {step["id"]: step["after"] for step in steps}
    direct: dict[int, list[int]] = {}
    ancestors: dict[int, int] = {}
    for step in steps:
        own, seen = direct.setdefault(step["id"], []), 0
        for earlier in sorted(step["after"], reverse=True):
            if not seen >> earlier & 1:
                own.append(earlier)
                seen |= ancestors[earlier] | 1 << earlier
        ancestors[step["id"]] = seen
    return direct


def _by_depth(steps: Sequence[Doc]) -> Iterable[list[Doc]]:
    depths: dict[int, int] = {}
    found = defaultdict(list)
    for step in steps:
        depth = max((depths[n] + 1 for n in step["after"]), default=0)
        depths[step["id"]] = depth
        found[depth].append(step)
    return found.values()


def _folded(stage: list[Doc]) -> Iterable[list[Doc]]:
    if len(stage) <= _WIDEST:
        return [[step] for step in stage]
    by_group, by_action = defaultdict(list), defaultdict(list)
    for step in stage:
        by_group[step["action"], group_of(step["server"] or "")].append(step)
        by_action[step["action"]].append(step)
    return (by_group if len(by_group) <= 2 * _WIDEST else by_action).values()


def _box(steps: list[Doc], after: list[tuple[int, int]]) -> Doc:
    subject = steps[0]["server"]
    if len(steps) > 1:
        groups = {group_of(step["server"] or "") for step in steps}
        subject = groups.pop() if len(groups) == 1 else "several groups"
    wave = steps[0].get("wave")
    if not any(step["server"] for step in steps):
        hosts = [step["host"] for step in steps if step.get("host")]
        if hosts:
            subject = f"{len(hosts):,} hosts" if hosts[1:] else hosts[0]
        elif wave:
            subject = f"end of wave {wave}"
    return {
        **filled({"wave": wave}),
        "action": steps[0]["action"],
        "subject": subject,
        "reversible": all(step["reversible"] for step in steps),
        "after": after,
        "steps": [
            (s["id"], s["server"], s.get("source"), s.get("host"), s["reason"])
            for s in steps
        ],
    }
