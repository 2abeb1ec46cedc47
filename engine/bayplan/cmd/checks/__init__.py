"""The checks of bayplan-status."""

# Before oslo.messaging, so that it can choose oslo.service's backend.
import bayplan.service  # noqa: F401
