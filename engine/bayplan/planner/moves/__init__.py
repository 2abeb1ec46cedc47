"""Day two: plans that move running servers, whoever they belong to.

This is the front door. Each function is pure and keeps to its budget, and
each plan has passed `planner.verify.moves.faults`, which can also judge it
against a later snapshot.
"""

from bayplan.planner.moves.audits import audit
from bayplan.planner.moves.broken_rules import verdict, violations
from bayplan.planner.moves.drain_and_repair import drain, hosts_in, repair
from bayplan.planner.moves.make_room import make_room
from bayplan.planner.moves.rebalancing import rebalance
from bayplan.planner.moves.results import after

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
