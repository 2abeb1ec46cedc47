"""The steps of a plan, and what each one waits for."""

import graphlib
from collections.abc import Mapping

from bayplan.model.deployment import Member
from bayplan.model.fleet import Host
from bayplan.model.step import Action, Step
from bayplan.planner.request import Request

# Past this many links between two groups, one step stands for them all.
_MOST_LINKS = 400


def steps(request: Request, hosts: Mapping[Member, Host]) -> tuple[Step, ...]:
    """Create each group's servers after those of the groups that it needs."""
    if not hosts:
        return ()
    needs = {
        name: request.groups[name].group.depends_on
        for name in request.deployment.groups
    }
    made: list[Step] = []
    # The steps after which a group, and all that it needs, is there.
    ready: dict[str, tuple[int, ...]] = {}
    for name in graphlib.TopologicalSorter(needs).static_order():
        missing = request.groups[name].missing
        after = tuple(sorted({i for n in needs[name] for i in ready[n]}))
        if len(after) > 1 and len(after) * max(1, len(missing)) > _MOST_LINKS:
            reason = f"{name} needs {', '.join(needs[name])}"
            made.append(
                Step(len(made) + 1, Action.WAIT, None, None, after, reason)
            )
            after = (len(made),)
        first = len(made) + 1
        made += (
            Step(i, Action.CREATE, str(m), hosts[m].name, after, "new server")
            for i, m in enumerate(missing, first)
        )
        ready[name] = tuple(range(first, len(made) + 1)) or after
    return tuple(made)
