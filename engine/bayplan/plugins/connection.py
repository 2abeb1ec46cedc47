"""A plug-in's connection to the engine, which fails fast while it is down."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from typing import TypeVar

import oslo_messaging
from oslo_config import cfg
from oslo_context import context as oslo_context
from oslo_log import log

from bayplan import client
from bayplan.model.errors import Busy, Unavailable

LOG = log.getLogger(__name__)

OPTIONS = [
    cfg.StrOpt(
        "region",
        default=client.DEFAULT_REGION,
        help="The region whose Bayplan engine to call.",
    ),
    cfg.FloatOpt(
        "timeout",
        default=3.0,
        min=0.1,
        help="Seconds after which the engine counts as down. Calls then "
        "skip it until it answers again.",
    ),
    cfg.FloatOpt(
        "time_limit",
        default=10.0,
        min=0.1,
        help="In Heat: seconds that planning a stack may take.",
    ),
    cfg.StrOpt(
        "transport_url",
        secret=True,
        help="The engine's broker, if it is not the service's own.",
    ),
]
# Seconds between polls of an engine that is down.
_RETRY = 2.0

_T = TypeVar("_T")


def list_opts() -> list[tuple[str, list[cfg.Opt]]]:
    return [("bayplan", list(OPTIONS))]


class EngineConnection:
    """Connects on first use, as Nova and Heat fork their workers."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        conf.register_opts(OPTIONS, "bayplan")
        self._conf = conf
        self._lock = threading.Lock()
        self._client: client.Client | None = None
        self._pid = 0
        self._down = False

    def call(self, what: Callable[[client.Client, client.Doc], _T]) -> _T:
        """Call the engine. After Unavailable, fail fast until it is back.

        Busy does not count as down, since the engine has answered.
        """
        try:
            return self.call_for_a_tenant(what)
        except Busy:
            raise
        except Unavailable as error:
            with self._lock:
                if not self._down:
                    LOG.warning("Going on without Bayplan: %s", error)
                    self._down = True
                    threading.Thread(target=self._poll, daemon=True).start()
            raise

    def call_for_a_tenant(
        self, what: Callable[[client.Client, client.Doc], _T]
    ) -> _T:
        """A tenant can slow this call, so it never marks the engine down."""
        engine = self._connected()
        if self._down:
            raise Unavailable("the engine is not answering")
        return what(engine, _context())

    def _answers(self) -> bool:
        try:
            return self._connected().get_status(_context())["ready"]
        except Exception:
            # If the polling thread died, the engine would stay marked down.
            return False

    def _connected(self) -> client.Client:
        with self._lock:
            if self._client is None or self._pid != os.getpid():
                own = self._conf.bayplan
                transport = _transport(self._conf, own.transport_url)
                self._client = client.Client(
                    transport, own.region, own.timeout
                )
                self._pid, self._down = os.getpid(), False
            return self._client

    def _poll(self) -> None:
        while self._down:
            time.sleep(_RETRY)
            self._down = not self._answers()
        LOG.info("Bayplan is answering again")


def _transport(
    conf: cfg.ConfigOpts, url: str | None
) -> oslo_messaging.Transport:
    try:
        return oslo_messaging.get_rpc_transport(conf, url)
    except (oslo_messaging.InvalidTransportURL, ValueError):
        # The parser's own message quotes the URL, and so the password.
        raise Unavailable("[bayplan] transport_url names no broker") from None


def _context() -> client.Doc:
    """Return a service context, so that no user's token goes onto the bus."""
    current = oslo_context.get_current()
    return {"roles": ["service"], "request_id": current and current.global_id}
