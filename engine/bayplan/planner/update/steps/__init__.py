"""The graph of steps for a safe order."""
