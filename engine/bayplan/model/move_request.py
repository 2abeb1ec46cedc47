"""A drain, repair or rebalance request, kept so that it can be replanned."""

from dataclasses import dataclass

from bayplan.model import moves
from bayplan.model.campaign import Campaign

# The project of records that concern the whole cloud. No tenant has it.
NO_PROJECT = ""


@dataclass(frozen=True, slots=True)
class MoveRequest:
    purpose: moves.Purpose
    options: moves.MoveOptions = moves.DEFAULT_MOVE_OPTIONS
    # The hosts to drain or maintain, or that a repair is limited to.
    hosts: tuple[str, ...] | None = None
    # The rules that a repair is limited to.
    rules: tuple[moves.RuleKey, ...] | None = None
    # These two apply to a rebalance only.
    goal: moves.RebalanceGoal = moves.RebalanceGoal.FREE_HOSTS
    max_moves: int = 10
    # The name of the automation that began it, if no person asked.
    automation: str | None = None
    campaign: Campaign | None = None
    # For a rebalance whose goal is room.
    room_for: moves.RoomFor | None = None
