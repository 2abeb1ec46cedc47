"""The last tier: every state that single moves can reach, if there are few.

CP-SAT proves that no better layout exists. This proves that one which does
exist cannot be reached, as when two servers would have to change places.
"""

from collections import deque
from collections.abc import Hashable, Sequence

from bayplan.model.hardware.guest import ThreadPolicy
from bayplan.planner.budget import Budget
from bayplan.planner.fit.host_usage import NOWHERE
from bayplan.planner.moves.candidates import Choices
from bayplan.planner.moves.search_state import Score, SearchState, TrialMove
from bayplan.planner.moves.task import Task

_MOST_TRIES = 20_000


def best(
    task: Task, choices: Choices, bound: Score, budget: Budget
) -> SearchState | None:
    """Return the best plan of all, or None if there are too many to see.

    No plan does more than `bound`. The answer is no proof if its hardware is
    `doubtful`.
    """
    state, tries = SearchState(task), 0
    if any(r.nova_affinity for key in choices for r in state.rules.of(key)):
        return None
    keys = list(filter(task.inputs.uses_hardware, choices))
    guests = filter(None, map(task.inputs.guest, keys))
    threads = any(guest.threads is not ThreadPolicy.PREFER for guest in guests)

    def layout() -> Hashable:
        return state.hardware.layout(keys, threads), frozenset(
            (each, state.moved.get(each), *room.items())
            for each, room in state.allocations.items()
        )

    queue: deque[Sequence[TrialMove]] = deque([()])
    seen = {layout()}
    least, path = state.score(), queue[0]
    while queue:
        budget.check()
        state.replay(moves := queue.popleft())
        if state.score() < least and not state.worsened():
            least, path = state.score(), moves
            if least[:2] <= bound[:2]:
                break
        for key, hosts in choices.items():
            if key in state.moved and task.inputs.home(key) == NOWHERE:
                continue
            if (tries := tries + len(hosts)) > _MOST_TRIES:
                return None
            for host in hosts:
                if host != state.where(key) and state.admits(key, host):
                    state.move(key, host)
                    if (reached := layout()) not in seen:
                        seen.add(reached)
                        queue.append(tuple(state.moves))
                    state.undo(len(moves))
    return state.replay(path)
