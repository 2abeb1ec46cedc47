"""Errors, in the form that OpenStack's API guidelines give them."""

import http
import json
from wsgiref.types import WSGIEnvironment
from wsgiref.util import application_uri

from oslo_config import cfg
from oslo_middleware.request_id import ENV_REQUEST_ID

from bayplan.api import SERVICE_TYPE, VERSIONS
from bayplan.formats import Doc
from bayplan.model import errors

# In the environment once an error has this form.
WRITTEN = "bayplan.fault"
# In seconds, by status.
RETRY_AFTER = {429: 2, 503: 5}

_KINDS: dict[type, tuple[int, str]] = {
    errors.InvalidInput: (400, "invalid_input"),
    errors.Forbidden: (403, "forbidden"),
    errors.NotFound: (404, "not_found"),
    errors.Conflict: (409, "conflict"),
    errors.ConsentRequired: (409, "consent_required"),
    errors.TooLarge: (413, "too_large"),
    errors.Busy: (429, "busy"),
    errors.BayplanError: (500, "internal_error"),
    errors.Unavailable: (503, "unavailable"),
    errors.Stale: (503, "stale"),
}


class Fault(Exception):
    """`beside` goes next to `errors`, and `within` into the error itself."""

    def __init__(
        self,
        status: int,
        code: str,
        detail: str,
        beside: Doc | None = None,
        within: Doc | None = None,
    ) -> None:
        super().__init__(detail)
        self.status, self.code, self.detail = status, code, detail
        self.beside, self.within = beside or {}, within or {}
        wait = RETRY_AFTER.get(status)
        self.headers = {"Retry-After": str(wait)} if wait else {}

    def body(self, environ: WSGIEnvironment) -> bytes:
        environ[WRITTEN] = True
        described = f"{root_url(environ)}/v1/openapi.json"
        error = {
            "status": self.status,
            "code": f"{SERVICE_TYPE}.{self.code}",
            "title": http.HTTPStatus(self.status).phrase,
            "detail": self.detail,
            "request_id": environ[ENV_REQUEST_ID],
            "links": [{"rel": "help", "href": described}],
        }
        doc = {"errors": [error | self.within], **self.beside}
        return json.dumps(doc).encode()


def root_url(environ: WSGIEnvironment) -> str:
    return application_uri(environ).rstrip("/")


def of_error(error: errors.BayplanError, beside: Doc | None = None) -> Fault:
    kind = next(each for each in type(error).__mro__ if each in _KINDS)
    return Fault(*_KINDS[kind], str(error), beside)


def unauthorized() -> Fault:
    return Fault(
        401,
        "unauthorized",
        "X-Auth-Token must be a valid token, whose access rules, if it has "
        "any, allow this request",
    )


def too_large(conf: cfg.ConfigOpts) -> Fault:
    limit = conf.api.max_body_size
    return Fault(
        413, "too_large", f"the body is over the limit of {limit:,} bytes"
    )


def internal() -> Fault:
    return Fault(
        500, "internal_error", "a fault in the API; its log has the cause"
    )


def of_middleware(status: int, conf: cfg.ConfigOpts) -> Fault:
    """Each layer in front of the application has statuses of its own."""
    low, high = VERSIONS[0], VERSIONS[-1]
    versions = (
        f"OpenStack-API-Version: expected '{SERVICE_TYPE} VERSION', with a "
        f"version from {low} to {high}, or latest"
    )
    match status:
        case 400:
            return Fault(400, "invalid_input", versions)
        case 401:
            return unauthorized()
        case 406:
            limits = {"min_version": low, "max_version": high}
            return Fault(406, "unsupported_version", versions, within=limits)
        case 413:
            return too_large(conf)
        case 503:
            return Fault(503, "unavailable", "Keystone cannot check the token")
    return internal()
