"""Requests to the API: keys, repeats, pages and delegation."""

import logging
import random
import time
import uuid
from collections.abc import Iterator
from typing import Any
from urllib import parse

from keystoneauth1 import exceptions as keystone_errors
from keystoneauth1.identity import v3
from openstack import proxy

from bayplanclient import errors
from bayplanclient.errors import Doc

LOG = logging.getLogger(__name__)

MICROVERSION = "1.0"
# Seconds for an answer, beyond the time that the search may take.
_ANSWER_TIMEOUT = 180.0


def path(*words: str) -> str:
    for word in words:
        # In a URL these would name another resource.
        if word in ("", ".", "..") or "/" in word:
            raise errors.InvalidInput(f"{word!r} is not a name or an id")
    return "".join(
        f"/{parse.quote(word, safe='', errors='replace')}" for word in words
    )


def _in_query(value: object) -> object:
    return str(value).lower() if isinstance(value, bool) else value


class Transport(proxy.Proxy):
    # For how many seconds a call is repeated while Bayplan is unavailable.
    patience = 30.0

    def _read(self, url: str, **query: Any) -> Doc:
        return self._call("GET", url, query)

    def _pages(self, name: str, **query: Any) -> Iterator[Doc]:
        while True:
            page = self._read(path(name), **query)
            yield from page[name]
            links = {link["rel"]: link["href"] for link in page["links"]}
            if "next" not in links:
                return
            # Only the marker, so that the token goes to no other address.
            following = parse.parse_qs(parse.urlsplit(links["next"]).query)
            query["marker"] = following["marker"][0]

    def _change(
        self,
        method: str,
        url: str,
        key: str | None = None,
        delegate_credential: bool = False,
        **arguments: Any,
    ) -> Doc:
        key = str(uuid.uuid4()) if key is None else key
        if not (key and key.isascii() and key.isprintable()) or (
            key != key.strip()
        ):
            raise errors.InvalidInput(
                "key: expected printable ASCII, with no space at either end"
            )
        try:
            return self._call(method, url, arguments, key)
        except errors.DelegationRequired:
            if not (delegate_credential and self.has_application_credential):
                raise
        return self._call(method, url, arguments, key, self._delegation())

    @property
    def has_application_credential(self) -> bool:
        return isinstance(self.session.auth, v3.ApplicationCredential)

    def _delegation(self) -> Doc:
        auth: Any = self.session.auth
        credential = {
            # The token has the id, also if clouds.yaml gives a name.
            "id": auth.get_access(self.session).application_credential_id,
            "secret": auth.auth_methods[0].application_credential_secret,
        }
        return {"delegation": {"application_credential": credential}}

    def _call(
        self,
        method: str,
        url: str,
        arguments: Doc,
        key: str | None = None,
        delegation: Doc | None = None,
    ) -> Doc:
        """Any call is safe to repeat: it changes nothing, or has a key."""
        given = {k: v for k, v in arguments.items() if v is not None}
        seconds = _ANSWER_TIMEOUT + float(given.get("time_limit", 0))
        query, body = given, delegation
        if method == "POST":
            query = {"with_text": given.pop("with_text", False)}
            body = given | (delegation or {})
        elif "consent" in given:
            # It has an id for each server, and so may outgrow a URL.
            body = {"consent": given.pop("consent")} | (delegation or {})
        request: Doc = {
            "params": {k: _in_query(v) for k, v in query.items()},
            "json": body,
            "headers": {
                "Accept": "application/json",
                "OpenStack-API-Version": f"bayplan {MICROVERSION}",
                **({"Idempotency-Key": key} if key else {}),
            },
            "timeout": self.session.timeout or seconds,
            # --debug would print user data, and a credential's secret.
            "log": body is None,
            "skip_cache": True,
        }
        deadline = time.monotonic() + self.patience
        while True:
            error: errors.BayplanError
            try:
                response = self.request(url, method, **request)
            except keystone_errors.RetriableConnectionFailure as failure:
                error, asked = errors.Unavailable(str(failure)), ""
            else:
                if response.ok:
                    return dict(response.json())
                error = errors.from_response(response)
                asked = response.headers.get("Retry-After", "")
            if not isinstance(error, errors.Unavailable):
                raise error
            # Callers that were turned away together do not return together.
            pause = int(asked) if asked.isdecimal() else 1
            delay = pause + random.uniform(0.05, 0.25)
            if time.monotonic() + delay > deadline:
                error.key = None if given.get("check") else key
                raise error
            LOG.warning("%s; trying again", error)
            time.sleep(delay)
