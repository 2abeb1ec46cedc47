"""What each rule type means to the searches. A new type is added here.

The searches know only the kinds below. A type that is one of these kinds with
another limit needs only its case in `meaning`. A new kind also needs its
cases in `domain_counts`, `broken_rules` and `constraint_compiler`, and in the
CP-SAT model of `moves.exact`.
"""

import enum
from typing import NamedTuple, assert_never

from bayplan.model.rule import Rule, RuleType


class Kind(enum.Enum):
    # No domain has more than `limit` members.
    CAP = enum.auto()
    # All members are in one domain.
    TOGETHER = enum.auto()
    # The members per domain differ by at most `limit`.
    SPREAD = enum.auto()
    # No domain has members of two of the rule's groups.
    APART = enum.auto()
    # No other server is in a domain that has a member.
    EXCLUSIVE = enum.auto()


class Meaning(NamedTuple):
    kind: Kind
    limit: int = 0
    # For a cap: whether fewer per domain is better even within the limit.
    prefers_fewer: bool = False


def meaning(rule: Rule, size: int) -> Meaning:
    """Return what a rule requires of `size` member servers."""
    match rule.type:
        case RuleType.AFFINITY:
            return Meaning(Kind.TOGETHER)
        case RuleType.ANTI_AFFINITY:
            return Meaning(Kind.CAP, rule.max)
        case RuleType.QUORUM:
            # A majority must survive the loss of any one domain.
            minority = max(1, (size - 1) // 2)
            return Meaning(Kind.CAP, minority, prefers_fewer=True)
        case RuleType.SPREAD:
            return Meaning(Kind.SPREAD, rule.max_skew)
        case RuleType.APART:
            return Meaning(Kind.APART)
        case RuleType.EXCLUSIVE:
            return Meaning(Kind.EXCLUSIVE)
        case _:
            assert_never(rule.type)
