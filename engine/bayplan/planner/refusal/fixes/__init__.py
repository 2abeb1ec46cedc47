"""Changes that would let a refused request fit."""
