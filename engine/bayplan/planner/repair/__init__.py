"""Day two: plans that move running servers, whoever they belong to.

This is the front door. Each function is pure and keeps to its budget, and
each plan has passed `planner.verify.moves.faults`, which can also judge it
against a later snapshot.
"""

from bayplan.planner.repair.answer import after
from bayplan.planner.repair.auditing import audit
from bayplan.planner.repair.balance import rebalance
from bayplan.planner.repair.inspection import verdict, violations
from bayplan.planner.repair.recovery import drain, hosts_in, repair
from bayplan.planner.repair.room import make_room

__all__ = [
    "after",
    "audit",
    "drain",
    "hosts_in",
    "make_room",
    "rebalance",
    "repair",
    "verdict",
    "violations",
]
