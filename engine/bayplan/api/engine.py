"""The API's connection to the engine."""

from typing import Any

import oslo_messaging
from oslo_log import log

from bayplan.client import Client, Context
from bayplan.model import errors

LOG = log.getLogger(__name__)

_ENGINES_OWN = oslo_messaging.RemoteError, errors.BayplanError


class Engine(Client):
    def call(self, context: Context, method: str, /, **arguments: Any) -> Any:
        """Make one call, and so fetch one page of a list."""
        return self._call(context, method, **arguments)

    def _translated(
        self, error: Exception, timeout: float
    ) -> errors.BayplanError:
        found = super()._translated(error, timeout)
        if isinstance(error, _ENGINES_OWN) or isinstance(
            found, errors.InvalidInput
        ):
            return found
        # The cause may have the broker's address, which is not for tenants.
        LOG.warning("No answer from the engine: %s", found)
        return errors.Unavailable(
            "the engine did not answer. A change may yet take effect, so "
            "repeat it with the same Idempotency-Key"
        )
