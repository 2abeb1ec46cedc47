"""Finds changes that would let a refused request fit."""
