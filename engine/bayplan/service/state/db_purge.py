"""Purges the region's history as it grows old."""

import datetime
import time
from collections.abc import Callable

from oslo_config import cfg
from oslo_log import log

from bayplan.service.state.transaction import Clock
from bayplan.store.purging import Batch
from bayplan.store.region import RegionStore

LOG = log.getLogger(__name__)

# Seconds between purges.
INTERVAL = 600.0


def purge(
    conf: cfg.ConfigOpts,
    store: RegionStore,
    now: Clock,
    pause: Callable[[float], bool],
) -> None:
    """`pause` waits for some seconds, and says whether to stop."""
    if not (days := conf.limits.history_days):
        return
    total, began = Batch(), time.monotonic()
    for batch in store.purge(now() - datetime.timedelta(days=days)):
        total += batch
        # Commits get the database at least half of the time.
        if pause(time.monotonic() - began):
            break
        began = time.monotonic()
    if total:
        counts = (f"{count:,} {table}" for table, count in total.items())
        LOG.info("Purged %s", ", ".join(counts))
