"""Immutable values and errors. Imports no other Bayplan package."""
