"""Check plans and steps, with code that shares no logic with the search.

Every plan is checked before it leaves the planner and again before it is
committed. `fit` and `hardware` say what a host can take, and `rules` what each
rule allows; the other modules apply those. Nothing here may import the rest of
the planner.
"""

from bayplan.planner.verify.plans import faults, shortfalls

__all__ = ["faults", "shortfalls"]
