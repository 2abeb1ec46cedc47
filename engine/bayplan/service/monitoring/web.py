"""Serves /metrics and /healthcheck."""

import json
import socket
import threading
from collections.abc import Iterable, Sequence
from http import HTTPStatus
from typing import Any
from wsgiref import simple_server

import prometheus_client as prometheus
from oslo_config import cfg
from prometheus_client.exposition import ThreadingWSGIServer

from bayplan.formats import Doc
from bayplan.model.errors import Unavailable
from bayplan.service.leadership.candidate import Candidate
from bayplan.service.monitoring import health
from bayplan.service.monitoring.metrics import Metrics


class Application:
    """A WSGI application."""

    def __init__(
        self, candidates: Sequence[Candidate], metrics: Metrics
    ) -> None:
        self._candidates = candidates
        self._metrics = prometheus.make_wsgi_app(metrics.registry)

    def __call__(self, environ: Any, start_response: Any) -> Iterable[bytes]:
        path = environ["PATH_INFO"].rstrip("/")
        if path == "/metrics":
            page: Iterable[bytes] = self._metrics(environ, start_response)
            return page
        status, doc = self._health(path)
        headers = [("Content-Type", "application/json")]
        start_response(f"{status.value} {status.phrase}", headers)
        head = environ["REQUEST_METHOD"] == "HEAD"
        return [] if head else [f"{json.dumps(doc)}\n".encode()]

    def _health(self, path: str) -> tuple[HTTPStatus, Doc]:
        regions = {
            each.region: health.of(each)
            for each in self._candidates
            if path in ("/healthcheck", f"/healthcheck/{each.region}")
        }
        if not regions:
            known = "/metrics, /healthcheck and /healthcheck/REGION"
            return HTTPStatus.NOT_FOUND, {"error": f"there are only {known}"}
        healthy = not any(doc["troubles"] for doc in regions.values())
        status = HTTPStatus.OK if healthy else HTTPStatus.SERVICE_UNAVAILABLE
        return status, {"healthy": healthy, "regions": regions}


class _Handler(simple_server.WSGIRequestHandler):
    # In seconds, so that a silent client does not keep its thread.
    timeout = 10

    def log_message(self, *args: Any) -> None:
        """A line for each probe would drown the log."""


def serve(conf: cfg.ConfigOpts, application: Application) -> None:
    """Answer in the background, for as long as the process lasts."""
    host, port = conf.monitoring.host, conf.monitoring.port

    class Server(ThreadingWSGIServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

        def handle_error(self, *args: Any) -> None:
            """A client that hangs up is not worth a traceback."""

    try:
        server = simple_server.make_server(
            host, port, application, Server, _Handler
        )
    except OSError as error:
        raise Unavailable(
            f"[monitoring] cannot listen on {host}, port {port}: "
            f"{error.strerror}"
        ) from None
    threading.Thread(
        target=server.serve_forever, name="monitoring", daemon=True
    ).start()
