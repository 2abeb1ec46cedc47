"""Keeps the cluster model current, from notifications and API reads."""
