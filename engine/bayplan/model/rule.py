"""Placement rules."""

import enum
from dataclasses import dataclass

from bayplan.model.fleet import HOST


class RuleType(enum.StrEnum):
    AFFINITY = "affinity"
    ANTI_AFFINITY = "anti-affinity"
    QUORUM = "quorum"
    SPREAD = "spread"
    EXCLUSIVE = "exclusive"
    APART = "apart"


# These rules apply only to a plan's end state. No step may worsen the others.
AT_THE_END = (RuleType.AFFINITY, RuleType.SPREAD)


@dataclass(frozen=True, slots=True)
class Rule:
    # Unique in its deployment. The manifest reader makes up a missing one.
    name: str
    type: RuleType
    # Names of groups, each once.
    members: tuple[str, ...]
    level: str = HOST
    soft: bool = False
    # For anti-affinity only.
    max: int = 1
    # For spread only.
    max_skew: int = 1
