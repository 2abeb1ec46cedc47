"""How many more servers of a flavor, or copies of a deployment, fit."""
