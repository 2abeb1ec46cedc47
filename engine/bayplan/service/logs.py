"""The engine's log."""

import logging

from oslo_config import cfg
from oslo_log import log

from bayplan.conf import opts
from bayplan.messaging.transports import DRIVER_LOG
from bayplan.model.errors import InvalidInput

_QUIET = ["alembic=WARN", "tooz=WARN"]


def set_up(conf: cfg.ConfigOpts) -> None:
    log.set_defaults(
        default_log_levels=[*log.get_default_log_levels(), *_QUIET]
    )
    try:
        log.setup(conf, opts.PROJECT)
    except (OSError, log.LogConfigError) as error:
        raise InvalidInput(f"cannot set up logging: {error}") from None
    DRIVER_LOG.addFilter(_SayOnce())
    # oslo.service warns that we do not fork, which is deliberate.
    logging.getLogger("oslo_service.backend._threading.service").addFilter(
        lambda record: "no_fork" not in str(record.msg)
    )


class _SayOnce(logging.Filter):
    """Logs oslo.messaging's advice on queues once, not per transport."""

    said = False

    def filter(self, record: logging.LogRecord) -> bool:
        if not str(record.msg).startswith("Quorum queues are disabled"):
            return True
        repeated, self.said = self.said, True
        return not repeated
