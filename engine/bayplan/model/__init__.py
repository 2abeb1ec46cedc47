"""Frozen values and errors. Imports nothing else of ours."""
