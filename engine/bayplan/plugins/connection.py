"""The way to the engine from another service, which must never hang on it."""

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
        help="Seconds after which the engine counts as silent. It is then "
        "not waited for again until it has answered.",
    ),
    cfg.FloatOpt(
        "time_limit",
        default=10.0,
        min=0.1,
        help="In Heat: seconds that the search for a stack's layout may take.",
    ),
    cfg.StrOpt(
        "transport_url",
        secret=True,
        help="The engine's broker, if it is not the service's own.",
    ),
]
# Seconds between tries at a silent engine.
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
        self._silent = False

    def call(self, what: Callable[[client.Client, client.Doc], _T]) -> _T:
        """Raise Unavailable at once, if the last call did.

        But an engine that is busy has answered, and is asked again.
        """
        try:
            return self.call_for_a_tenant(what)
        except Busy:
            raise
        except Unavailable as error:
            with self._lock:
                if not self._silent:
                    LOG.warning("Going on without Bayplan: %s", error)
                    self._silent = True
                    threading.Thread(target=self._await, daemon=True).start()
            raise

    def call_for_a_tenant(
        self, what: Callable[[client.Client, client.Doc], _T]
    ) -> _T:
        """A tenant can make its call slow, so that cuts no other off."""
        engine = self._connected()
        if self._silent:
            raise Unavailable("the engine is not answering")
        return what(engine, _context())

    def is_ready(self) -> bool:
        """For background work: never raises, and cuts no caller off."""
        return not self._silent and self._answers()

    def _answers(self) -> bool:
        try:
            return self._connected().get_status(_context())["ready"]
        except Exception:
            # Were its thread to die, the engine would never be asked again.
            return False

    def _connected(self) -> client.Client:
        with self._lock:
            if self._client is None or self._pid != os.getpid():
                own = self._conf.bayplan
                transport = _transport(self._conf, own.transport_url)
                self._client = client.Client(
                    transport, own.region, own.timeout
                )
                self._pid, self._silent = os.getpid(), False
            return self._client

    def _await(self) -> None:
        while self._silent:
            time.sleep(_RETRY)
            self._silent = not self._answers()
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
    """The service speaks for itself: no user's token goes onto the bus."""
    current = oslo_context.get_current()
    return {"roles": ["service"], "request_id": current and current.global_id}
