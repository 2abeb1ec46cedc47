"""A whole-stack placement and update planner for OpenStack."""
