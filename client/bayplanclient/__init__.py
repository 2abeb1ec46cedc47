"""The client of Bayplan's HTTP API. It imports nothing of the engine."""
