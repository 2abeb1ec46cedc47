"""Processes for long searches."""
