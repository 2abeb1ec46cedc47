"""Counts how many more servers of a flavor, or deployment copies, fit."""
