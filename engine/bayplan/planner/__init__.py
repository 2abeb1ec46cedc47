"""Computes a plan from a snapshot and a request: no I/O, config or clock."""
