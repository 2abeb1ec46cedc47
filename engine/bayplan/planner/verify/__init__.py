"""Judge a plan by plain checks that share no logic with the search.

Every plan passes through here before it leaves the planner, and again
before it is committed. Nothing here may import the rest of the planner.
"""

from bayplan.planner.verify.landing import objections
from bayplan.planner.verify.plans import faults, shortfalls

__all__ = ["faults", "objections", "shortfalls"]
