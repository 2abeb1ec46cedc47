"""Keeping a running cloud within its rules: monitoring and moves."""
