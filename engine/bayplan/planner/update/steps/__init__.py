"""Turns a safe order of changes into a dependency graph of steps."""
