"""What a plan of moves is for, so that it can be planned again partway."""

from dataclasses import dataclass

from bayplan.model.moves import (
    DEFAULT_MOVE_OPTIONS,
    MoveOptions,
    Purpose,
    RebalanceGoal,
    RuleKey,
)

# Stands for the project of what concerns the whole cloud. No tenant has it.
NO_PROJECT = ""


@dataclass(frozen=True, slots=True)
class MoveRequest:
    purpose: Purpose
    terms: MoveOptions = DEFAULT_MOVE_OPTIONS
    # Those that a drain empties, or that a repair is limited to.
    hosts: tuple[str, ...] | None = None
    # Those that a repair is limited to.
    rules: tuple[RuleKey, ...] | None = None
    # Of a rebalance.
    aim: RebalanceGoal = RebalanceGoal.FREE_HOSTS
    max_moves: int = 10
    # The name of the automation that began it, if no person asked.
    automation: str | None = None
