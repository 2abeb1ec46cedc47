"""Heat stacks, put to the planner as deployments."""
