"""Plans that empty, maintain and give back many hosts, in waves."""

from bayplan.planner.campaign.planning import plan

__all__ = ["plan"]
