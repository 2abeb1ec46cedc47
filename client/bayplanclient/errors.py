"""What a call to Bayplan can raise."""

from typing import Any

import requests
from openstack import exceptions

Doc = dict[str, Any]


class BayplanError(exceptions.SDKException):
    """`document` is the API's whole answer, and is empty if there was none."""

    def __init__(
        self,
        message: str,
        document: Doc | None = None,
        request_id: str | None = None,
    ) -> None:
        super().__init__(message)
        self.document = document or {}
        self.request_id = request_id


class InvalidInput(BayplanError):
    """An argument or the manifest is wrong, or past a limit."""


class Forbidden(BayplanError):
    """The token is not valid, or policy does not allow the call."""


class DelegationRequired(Forbidden):
    """Keystone makes no trust for this token. See `delegate_credential`."""


class NotFound(BayplanError):
    """It does not exist, or is another project's."""


class Conflict(BayplanError):
    """The call does not suit the present state of things."""


class NotPlanned(Conflict):
    """A change was refused or undecided, and `plan` says why."""

    @property
    def plan(self) -> Doc:
        return dict(self.document["plan"])


class ConsentRequired(Conflict):
    """Nothing was done. Repeat the call with the ids of `impacts`."""

    @property
    def impacts(self) -> list[Doc]:
        return list(self.document["impacts"])


class Unavailable(BayplanError):
    """Bayplan stayed busy or out of reach. Repeat the call with `key`."""

    key: str | None = None


_BY_CODE: dict[str, type[BayplanError]] = {
    "bayplan.consent_required": ConsentRequired,
    "bayplan.delegation_required": DelegationRequired,
    "bayplan.refused": NotPlanned,
    "bayplan.undecided": NotPlanned,
}
_BY_STATUS: dict[int, type[BayplanError]] = {
    **dict.fromkeys((400, 413, 414), InvalidInput),
    **dict.fromkeys((401, 403), Forbidden),
    404: NotFound,
    409: Conflict,
    **dict.fromkeys((429, 502, 503, 504), Unavailable),
}


def from_response(response: requests.Response) -> BayplanError:
    status = response.status_code
    try:
        document = response.json()
        first = document["errors"][0]
        code, message = first["code"], first["detail"]
    except (ValueError, LookupError, TypeError):
        # A proxy in front of the API words its own errors.
        document, code = {}, ""
        message = f"{response.url} answered {status} {response.reason}"
    kind = _BY_CODE.get(code) or _BY_STATUS.get(status, BayplanError)
    request_id = response.headers.get("X-OpenStack-Request-ID")
    return kind(message, document, request_id)
