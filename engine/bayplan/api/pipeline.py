"""Puts the application behind OpenStack's usual middleware."""

import time
from collections.abc import Iterable
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

import oslo_messaging
import webob
from keystonemiddleware import auth_token
from microversion_parse.middleware import MicroversionMiddleware
from oslo_config import cfg
from oslo_context.context import RequestContext
from oslo_log import log
from oslo_middleware import http_proxy_to_wsgi, request_id, sizelimit

from bayplan.api import SERVICE_TYPE, VERSIONS, app, faults

LOG = log.getLogger(__name__)

_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


def register_options(conf: cfg.ConfigOpts) -> None:
    for group, options in auth_token.list_opts():
        conf.register_opts(options, group)
    # Without it, a credential that has access rules is always refused.
    conf.set_default("service_type", SERVICE_TYPE, "keystone_authtoken")


def build(
    conf: cfg.ConfigOpts, transport: oslo_messaging.Transport
) -> WSGIApplication:
    """Call `register_options` first."""
    inner = app.build(conf, transport)
    # A delayed decision would report an outage of Keystone as a bad token.
    guarded = auth_token.AuthProtocol(
        inner, {"oslo_config_config": conf, "delay_auth_decision": False}
    )

    def authenticated(
        environ: WSGIEnvironment, start: StartResponse
    ) -> Iterable[bytes]:
        # With one, auth_token skips an application credential's access rules.
        environ.pop("HTTP_X_SERVICE_TOKEN", None)
        path = environ.get("PATH_INFO", "").removesuffix("/") or "/"
        chosen: WSGIApplication = inner if path in app.OPEN else guarded
        return chosen(environ, start)

    # webob's decorators hide that each of these is a WSGI application.
    layer: Any = sizelimit.RequestBodySizeLimiter(
        authenticated, {"max_request_body_size": conf.api.max_body_size}
    )
    layer = MicroversionMiddleware(layer, SERVICE_TYPE, VERSIONS)
    layer = request_id.RequestId(_finished(layer, conf), conf)
    layer = http_proxy_to_wsgi.HTTPProxyToWSGI(layer, conf)
    outermost: WSGIApplication = layer
    return outermost


def _finished(inner: WSGIApplication, conf: cfg.ConfigOpts) -> WSGIApplication:
    """Give the middleware's errors api-sig's form, and log each request."""

    def serve(
        environ: WSGIEnvironment, start: StartResponse
    ) -> Iterable[bytes]:
        began, request = time.monotonic(), webob.Request(environ)
        # For this thread's log lines, until the caller is known.
        RequestContext(request_id=environ[request_id.ENV_REQUEST_ID])
        try:
            response = request.get_response(inner)
        except Exception:
            LOG.exception("Failed to answer a request")
            response = webob.Response(status=500)
        if response.status_int >= 400 and faults.WRITTEN not in environ:
            fault = faults.of_middleware(response.status_int, conf)
            response.content_type = "application/json"
            response.body = fault.body(environ)
            response.headers.update(fault.headers)
        response.headers.update(_HEADERS)
        LOG.info(
            "%s %s %a: %d in %.3f s",
            environ.get("REMOTE_ADDR"),
            request.method,
            environ.get("PATH_INFO"),
            response.status_int,
            time.monotonic() - began,
        )
        answer: Iterable[bytes] = response(environ, start)
        return answer

    return serve
