"""The engine's log."""

import logging

from oslo_config import cfg
from oslo_log import log

from bayplan.conf import opts
from bayplan.model.errors import InvalidInput

DRIVER = logging.getLogger("oslo.messaging._drivers.impl_rabbit")
_QUIET = ["alembic=WARN", "tooz=WARN"]


def set_up(conf: cfg.ConfigOpts) -> None:
    log.set_defaults(
        default_log_levels=[*log.get_default_log_levels(), *_QUIET]
    )
    try:
        log.setup(conf, opts.PROJECT)
    except (OSError, log.LogConfigError) as error:
        raise InvalidInput(f"cannot set up logging: {error}") from None
    DRIVER.addFilter(_SayOnce())
    # It warns that the service is not forked, which is as we mean it.
    logging.getLogger("oslo_service.backend._threading.service").addFilter(
        lambda record: "no_fork" not in str(record.msg)
    )


class _SayOnce(logging.Filter):
    """oslo.messaging gives its advice on queues anew for each transport."""

    said = False

    def filter(self, record: logging.LogRecord) -> bool:
        if not str(record.msg).startswith("Quorum queues are disabled"):
            return True
        repeated, self.said = self.said, True
        return not repeated
