"""The engine: the daemon that serves a region."""

# It selects oslo.service's backend, before oslo.messaging is imported.
import bayplan.messaging  # noqa: F401
