"""A tooz lock for each epoch of a region.

A lock ends with its holder's process, and so tells of a death at once. But
MariaDB's locks, and those on files, outlast a holder that is frozen or cut
off. With a lock for each epoch, its successor has no need of that one.
"""

import contextlib
import hashlib
import threading
import types
from collections.abc import Callable
from typing import Any

import sqlalchemy as sa
from oslo_config import cfg
from oslo_log import log
from stevedore.exception import NoMatches
from tooz import coordination, locking

from bayplan.messaging import transports
from bayplan.model.errors import InvalidInput

LOG = log.getLogger(__name__)

_PATIENCE = 2.0


class Locks:
    """Never raises or waits long: without locks, leases still expire."""

    def __init__(self, conf: cfg.ConfigOpts, member: str) -> None:
        url = sa.make_url(conf.database.connection)
        self._scope = (
            f"{url.database if _is_served(url) else ''}/{conf.region}"
        )
        self._coordinator = _coordinator(conf, url, member.encode())
        self._held: dict[int, locking.Lock] = {}
        # Held while a thread is waiting for the backend.
        self._busy = threading.Lock()
        self._failing = False

    def hold(self, epoch: int) -> bool:
        def acquire() -> bool:
            self._release()
            lock = self._lock(epoch)
            if lock.acquire(blocking=False):
                self._held[epoch] = lock
            return epoch in self._held

        return epoch in self._held or self._attempt(acquire)

    def is_free(self, epoch: int) -> bool:
        def probe() -> bool:
            lock = self._lock(epoch)
            return lock.acquire(blocking=False) and lock.release()

        return self._attempt(probe)

    def release(self) -> None:
        if self._held:
            self._attempt(self._release)

    def _release(self) -> bool:
        while self._held:
            _, lock = self._held.popitem()
            # One that was lost with its connection is released already.
            with contextlib.suppress(coordination.ToozError):
                lock.release()
        return True

    def _lock(self, epoch: int) -> locking.Lock:
        if not self._coordinator.is_started:
            self._coordinator.start(start_heart=True)
        # MariaDB's names are short, and shared by all its databases.
        digest = hashlib.sha256(self._scope.encode()).hexdigest()[:16]
        return self._coordinator.get_lock(f"bayplan-{digest}-{epoch}".encode())

    def _attempt(self, action: Callable[[], bool]) -> bool:
        succeeded = threading.Event()

        def attempt() -> None:
            try:
                if action():
                    succeeded.set()
                self._failing = False
            except Exception as error:
                if not self._failing:
                    # Its text may quote the URL, and so a password.
                    LOG.warning(
                        "Cannot use tooz's locks (%s), so a leader's death "
                        "is noticed only when its lease lapses",
                        type(error).__name__,
                    )
                self._failing = True
            finally:
                self._busy.release()

        if self._busy.acquire(blocking=False):
            transports.within(_PATIENCE, attempt)
        return succeeded.is_set()


def _is_served(url: sa.URL) -> bool:
    return url.get_backend_name() != "sqlite"


def _coordinator(
    conf: cfg.ConfigOpts, database: sa.URL, member: bytes
) -> coordination.CoordinationDriver:
    if url := conf.coordination.backend_url:
        try:
            return coordination.get_coordinator(url, member)
        except (NoMatches, ImportError, ValueError) as error:
            raise InvalidInput(
                "[coordination] backend_url must name a tooz driver whose "
                f"libraries are installed ({type(error).__name__})"
            ) from None
    if not _is_served(database):
        from tooz.drivers.file import FileDriver

        beside: Any = types.SimpleNamespace(path=f"{database.database}.locks")
        return FileDriver(member, beside, {})
    # Only the mysql extra installs what this imports.
    from tooz.drivers.mysql import MySQLDriver

    # In parts, since tooz would not decode a password that is in a URL.
    server: Any = types.SimpleNamespace(
        hostname=database.host,
        port=database.port,
        username=database.username,
        password=database.password,
        path=f"/{database.database}",
    )
    return MySQLDriver(member, server, dict(database.normalized_query))
