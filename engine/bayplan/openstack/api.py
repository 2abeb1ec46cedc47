"""Raw REST calls through openstacksdk, whose resource objects are costly."""

import contextlib
import copy
import re
from collections.abc import Callable, Iterator
from http import HTTPStatus
from typing import Any, Self
from urllib.parse import quote

import requests
from keystoneauth1.exceptions import ClientException, HttpError
from keystoneauth1.identity.generic import Token
from openstack.connection import Connection
from openstack.exceptions import SDKException
from oslo_context.context import get_current

from bayplan.model.errors import Unavailable

Json = dict[str, Any]
# Called just before each request that changes something. It may raise.
Guard = Callable[[], None]

# How many items to ask for in each page of a list.
PAGE_SIZE = 1000
_LONGEST_REASON = 500
# Nova and Cinder list only the token's project here, even for an admin.
_OWN_LISTS = ("/servers", "/servers/detail", "/volumes/detail", "/snapshots")
_MALFORMED = (AttributeError, LookupError, TypeError, ValueError)
# How many of a secret's first characters are enough to recognize it.
_SECRET_PREFIX = 8
_REQUEST_ID = re.compile(r"req-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_POLICY_ERROR = re.compile("policy|authorized|admin", re.IGNORECASE)
_HINTS: dict[int, str] = {
    HTTPStatus.UNAUTHORIZED: (
        "; check the credentials in [nova], and the user's role in the project"
    ),
    HTTPStatus.FORBIDDEN: "; Bayplan's user needs the admin role",
    HTTPStatus.NOT_ACCEPTABLE: "; the cloud is older than Bayplan supports",
}


class Refused(Unavailable):
    """An API answered with an error."""

    def __init__(self, message: str, status: int, reason: str = "") -> None:
        super().__init__(message)
        self.status = status
        # The service's error message. It is empty for a GET.
        self.reason = reason


class Missing(Refused):
    """The service itself, and not a proxy, answered 404."""


class SignInFailed(Unavailable):
    """Keystone refused to issue a token."""

    def __init__(self, message: str, status: int | None) -> None:
        super().__init__(message)
        self.status = status


def unguarded() -> None:
    """The guard that lets every change through."""


def segment(text: str) -> str:
    """Quote any text as a single segment of a URL path."""
    return quote(text, safe="", errors="replace")


def censored(text: str, secret: str | None) -> str:
    """Cut a message off where it starts to quote all or part of a secret."""
    if not secret or (start := text.find(secret[:_SECRET_PREFIX])) < 0:
        return text
    return f"{text[:start]}***"


class Api:
    """One service's API. Errors quote no body, which may hold user data."""

    def __init__(
        self,
        connection: Connection,
        service_type: str,
        name: str,
        microversion: str | None = None,
        timeout: float | None = None,
        guard: Guard = unguarded,
    ) -> None:
        self._guard = guard
        self._connection = connection
        self._service_type = service_type
        self._name = name
        self._microversion = microversion
        self._timeout = {"timeout": timeout} if timeout else {}
        self._auth: Json = {}
        self._lists: Json = {}

    def listing_for(self, project: str) -> Self:
        """Return a copy whose lists are of a project other than its own."""
        other = copy.copy(self)
        other._lists = {"all_tenants": True, "project_id": project}
        return other

    def through(self, trust: str) -> Self:
        """Return a copy that calls the API with only a trust's roles."""
        with self._translating_errors():
            session: Any = self._connection.session
            token = session.get_token()
        other = copy.copy(self)
        url = session.auth.auth_url
        other._auth = {"auth": Token(url, token, trust_id=trust)}
        return other

    def get(
        self, path: str, microversion: str | None = None, **query: object
    ) -> Json:
        if path in _OWN_LISTS and "all_tenants" not in query:
            query = self._lists | query
        response = self._request(
            "GET", path, microversion, params=query, **self._timeout
        )
        if response.status_code != HTTPStatus.OK:
            raise self._refusal("GET", path, response)
        with self.parsing():
            body: Json = response.json()
            return body

    def send(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        microversion: str | None = None,
    ) -> Json:
        """Send a write once: only the caller knows if a retry is safe."""
        response = self._change(method, path, microversion, json=body)
        with self.parsing():
            answer: Json = response.json() if response.content else {}
            return answer

    def upload(self, path: str, data: bytes) -> None:
        kind = {"Content-Type": "application/octet-stream"}
        self._change("PUT", path, None, data=data, headers=kind)

    def find(
        self, path: str, microversion: str | None = None, **query: object
    ) -> Json | None:
        """Get something that may not exist."""
        try:
            return self.get(path, microversion, **query)
        except Missing:
            return None

    def listing(
        self,
        path: str,
        key: str,
        microversion: str | None = None,
        **query: object,
    ) -> Iterator[Json]:
        """Iterate over a list that is paged by marker.

        Only an empty page ends it: Nova gives no next link after a page from
        which it has filtered something out.
        """
        markers = set()
        while page := self.get(path, microversion, **query)[key]:
            yield from page
            query["marker"] = marker = page[-1]["id"]
            if marker in markers:
                raise Unavailable(f"{self._name} repeats a page of {path}")
            markers.add(marker)

    def exists(self) -> bool:
        """Say whether the catalogue or an option gives it an endpoint."""
        with self._translating_errors():
            config, kind = self._connection.config, self._service_type
            return bool(
                config.get_endpoint(kind) or config.get_session_endpoint(kind)
            )

    def endpoints(self) -> dict[str, str]:
        """Return its URLs in the catalogue for this region, by interface."""
        with self._translating_errors():
            session: Any = self._connection.session
            catalogue = session.auth.get_access(session).service_catalog
        return {
            interface: url
            for interface in ("public", "internal", "admin")
            for url in catalogue.get_urls(
                service_type=self._service_type,
                interface=interface,
                region_name=self._connection.config.get_region_name() or None,
            )
        }

    def supports(self, microversion: str) -> bool:
        wanted = tuple(map(int, microversion.split(".")))
        return wanted <= (self.newest_microversion() or ())

    def newest_microversion(self) -> tuple[int, int] | None:
        with self._translating_errors():
            proxy = getattr(self._connection, self._service_type)
            newest = proxy.get_endpoint_data().max_microversion
        return (newest[0], newest[1]) if newest else None

    def user(self) -> str | None:
        """Return the id of the authenticated user."""
        with self._translating_errors():
            return self._connection.session.get_user_id()

    def project_id(self) -> str | None:
        """Return the id of the project that the token is scoped to."""
        with self._translating_errors():
            return self._connection.session.get_project_id()

    def roles(self) -> list[str]:
        """Return that user's roles in the project, implied ones too."""
        with self._translating_errors():
            session: Any = self._connection.session
            return list(session.auth.get_access(session).role_names)

    def has_access_rules(self) -> bool:
        """Say whether the application credential in use has any."""
        with self._translating_errors():
            session: Any = self._connection.session
            access = session.auth.get_access(session)
            return bool(access.application_credential_access_rules)

    @contextlib.contextmanager
    def parsing(self) -> Iterator[None]:
        """Turn a malformed response into Unavailable."""
        try:
            yield
        except _MALFORMED as fault:
            missing = f": no {fault}" if type(fault) is KeyError else ""
            raise Unavailable(
                f"{self._name}'s answer is not as expected{missing}"
            ) from None

    def _change(
        self, method: str, path: str, microversion: str | None, **options: Any
    ) -> requests.Response:
        response = self._request(
            method,
            path,
            microversion,
            connect_retries=0,
            status_code_retries=0,
            requests_auth=self._run_guard,
            **options,
        )
        if not response.ok:
            raise self._refusal(method, path, response, options.get("json"))
        return response

    def _request(
        self, method: str, path: str, microversion: str | None, **options: Any
    ) -> requests.Response:
        headers = {"Accept": "application/json"} | options.pop("headers", {})
        with self._translating_errors():
            proxy = getattr(self._connection, self._service_type)
            response: requests.Response = proxy.request(
                path,
                method,
                microversion=microversion or self._microversion,
                headers=headers,
                global_request_id=_request_id(),
                raise_exc=False,
                # Debug logging would show servers' user data.
                log=False,
                **self._auth,
                **options,
            )
        return response

    def _run_guard(
        self, request: requests.PreparedRequest
    ) -> requests.PreparedRequest:
        """An auth hook: it runs after authentication, before every send."""
        self._guard()
        return request

    @contextlib.contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except HttpError as fault:
            status = fault.http_status
            hint = _HINTS.get(status, "")
            raise SignInFailed(
                f"cannot sign in to {self._name}: HTTP {status}{hint}", status
            ) from None
        except (ClientException, SDKException, OSError) as fault:
            raise Unavailable(f"cannot reach {self._name}: {fault}") from None

    def _refusal(
        self,
        method: str,
        path: str,
        response: requests.Response,
        sent: Json | None = None,
    ) -> Refused:
        status = response.status_code
        request = response.headers.get("X-OpenStack-Request-ID")
        # A proxy with no service behind it may say 404 too, but not in JSON.
        is_json = "json" in response.headers.get("Content-Type", "")
        missing = is_json and status == HTTPStatus.NOT_FOUND
        reason = _reason(response, sent or {}) if is_json else ""
        hint = _HINTS.get(status, "")
        # Nova also answers 403 when a quota is used up.
        if status == HTTPStatus.FORBIDDEN and (
            self._auth or (reason and not _POLICY_ERROR.search(reason))
        ):
            hint = ""
        return (Missing if missing else Refused)(
            f"{self._name} answered {method} {path} with HTTP {status}"
            f"{f' ({request})' if request else ''}{hint}",
            status,
            "" if method == "GET" else reason,
        )


def _request_id() -> str | None:
    """Return the request id if well formed. Others may not suit a header."""
    found = context.global_id if (context := get_current()) else ""
    return found if _REQUEST_ID.fullmatch(found) else None


def _reason(response: requests.Response, sent: Json) -> str:
    with contextlib.suppress(*_MALFORMED):
        for error in response.json().values():
            # After "Value:", a validation error quotes the field's content.
            text = str(error["message"]).partition(" Value: ")[0]
            user_data = sent.get("server", {}).get("user_data")
            return censored(text, user_data)[:_LONGEST_REASON]
    return ""
