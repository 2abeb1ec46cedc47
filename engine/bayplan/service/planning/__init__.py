"""Putting a request to the planner, and storing the decision."""
