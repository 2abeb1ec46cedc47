"""The checks that are made before a plan's first step."""
