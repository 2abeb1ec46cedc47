"""The Falcon application, which expects to be behind `pipeline`."""

import collections
import functools
import threading
import types
from collections.abc import Callable
from typing import Any
from wsgiref.types import WSGIApplication

import cachetools
import falcon
import oslo_messaging
import webob.exc
from oslo_config import cfg
from oslo_log import log

from bayplan.api import VERSIONS, answers, arguments, calls, faults, openapi
from bayplan.api.engine import Engine
from bayplan.api.routes import ROUTES, Route
from bayplan.formats import Doc
from bayplan.messaging import transports
from bayplan.model.errors import BayplanError, ConsentRequired

LOG = log.getLogger(__name__)

# The paths that need no token.
OPEN = frozenset(openapi.OPEN)
# In seconds. An engine gives its status at once, whatever else it is doing.
_PROBE_TIMEOUT = 3
_PROBE_INTERVAL = 1

_Responder = Callable[..., None]


def build(
    conf: cfg.ConfigOpts, transport: oslo_messaging.Transport
) -> WSGIApplication:
    engine = Engine(transport, conf.region, conf.api.timeout)
    health = _Health(
        Engine(transport, conf.region, min(conf.api.timeout, _PROBE_TIMEOUT))
    )
    paths: dict[str, dict[str, _Responder]] = collections.defaultdict(dict)
    for route in ROUTES:
        responder = functools.partial(_respond, conf, engine, route)
        paths[route.path][f"on_{route.method.lower()}"] = responder
    documents: dict[str, Callable[[str], Doc]] = {
        "/": lambda root: {"versions": [_version(root)]},
        "/v1": lambda root: {"version": _version(root)},
        "/v1/openapi.json": openapi.document,
        "/healthcheck": lambda root: health.check(),
    }
    for path, make in documents.items():
        # Some load balancers probe with HEAD.
        for name in "on_get", "on_head":
            paths[path][name] = functools.partial(_show, make)

    application = falcon.App()
    application.req_options.strip_url_path_trailing_slash = True
    for path, responders in paths.items():
        application.add_route(path, types.SimpleNamespace(**responders))
    for kind in (Exception, falcon.HTTPError):
        application.add_error_handler(kind, functools.partial(_fail, conf))
    return application


def _respond(
    conf: cfg.ConfigOpts,
    engine: Engine,
    route: Route,
    request: falcon.Request,
    response: falcon.Response,
    **in_path: str,
) -> None:
    context = calls.caller(request)
    media_type = answers.negotiate(request, answers.media_types(route))
    given = arguments.read(route, request, conf) | in_path
    with_text = bool(given.pop("with_text", False))
    try:
        doc = route.action(
            calls.Call(engine, request, context, route.rpc, given, conf)
        )
    except ConsentRequired as needed:
        raise answers.question(needed, with_text) from None
    if answers.asks_for_change(route, given):
        answers.report_change(request, response, doc, with_text)
    shown = answers.document(route, request, doc, with_text)
    answers.write(response, shown, media_type)


def _show(
    make: Callable[[str], Doc],
    request: falcon.Request,
    response: falcon.Response,
) -> None:
    answers.write(response, make(faults.root_url(request.env)))


def _version(root: str) -> Doc:
    return {
        "id": "v1.0",
        "status": "CURRENT",
        "min_version": VERSIONS[0],
        "max_version": VERSIONS[-1],
        "links": [
            {"rel": "self", "href": f"{root}/v1/"},
            {"rel": "collection", "href": f"{root}/"},
            {"rel": "describedby", "href": f"{root}/v1/openapi.json"},
        ],
    }


class _Health:
    """Anyone may ask, so the engine is asked only once in a while."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._asking = threading.Lock()
        self._answers = cachetools.TTLCache[str, bool](1, _PROBE_INTERVAL)

    def check(self) -> Doc:
        with self._asking:
            if (answered := self._answers.get("status")) is None:
                answered = self._answers["status"] = self._engine_answers()
        if not answered:
            raise faults.Fault(503, "unavailable", "no engine answers")
        return {"status": "ok"}

    def _engine_answers(self) -> bool:
        try:
            self._engine.get_status(transports.operator_context())
        except BayplanError:
            return False
        return True


def _fail(
    conf: cfg.ConfigOpts,
    request: falcon.Request,
    response: falcon.Response,
    error: Exception,
    params: dict[str, Any],
) -> None:
    match error:
        case faults.Fault():
            fault = error
        case BayplanError():
            fault = faults.of_error(error)
        case webob.exc.HTTPRequestEntityTooLarge():
            fault = faults.too_large(conf)
        case falcon.HTTPRouteNotFound():
            fault = faults.Fault(404, "not_found", "no route has this path")
        case falcon.HTTPMethodNotAllowed():
            response.set_headers(error.headers or {})
            detail = f"this path takes {response.get_header('Allow')}"
            fault = faults.Fault(405, "method_not_allowed", detail)
        case falcon.HTTPBadRequest():
            detail = error.description or error.title
            fault = faults.Fault(400, "invalid_input", detail)
        case _:
            LOG.error("Failed to answer a request", exc_info=error)
            fault = faults.internal()
    response.status, response.content_type = fault.status, answers.JSON
    response.set_headers(fault.headers)
    response.data = fault.body(request.env)
