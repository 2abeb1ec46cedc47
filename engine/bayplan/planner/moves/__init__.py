"""Plans that move running servers, whichever project they belong to.

Each function is pure and keeps to its budget. Each plan has passed the
verifier, which can also check it against a later snapshot.
"""

from bayplan.planner.moves.audits import audit
from bayplan.planner.moves.drain_and_repair import drain, hosts_in, repair
from bayplan.planner.moves.make_room import make_room
from bayplan.planner.moves.rebalancing import rebalance
from bayplan.planner.moves.results import after
from bayplan.planner.rules.broken_rules import verdict

__all__ = [
    "after",
    "audit",
    "drain",
    "hosts_in",
    "make_room",
    "rebalance",
    "repair",
    "verdict",
]
