"""Lends the caller's member role to the engine, when that asks for it."""

import contextlib
from collections.abc import Callable

import falcon
from keystoneauth1 import adapter, exceptions, loading, token_endpoint
from oslo_config import cfg
from oslo_log import log

from bayplan.api import faults
from bayplan.formats import Doc
from bayplan.model import errors

LOG = log.getLogger(__name__)

# The RPC methods that take a `delegation`.
METHODS = frozenset(["apply", "scale", "rollback", "resume"])
_TRUSTS = "/OS-TRUST/trusts"
# How the engine begins to say what is wrong with that argument.
_REJECTED = "delegation:"
# In seconds.
_TIMEOUT = 30
_REFUSALS = exceptions.Forbidden, exceptions.NotFound, exceptions.BadRequest


def delegating(
    conf: cfg.ConfigOpts,
    request: falcon.Request,
    given: object,
    send: Callable[[Doc], Doc],
) -> Doc:
    """Call `send` with a delegation: the body's, none yet, or a new trust."""
    if given is not None:
        # The engine deletes a trust, so it gets only those that are made here.
        if not isinstance(given, dict) or [*given] != [
            "application_credential"
        ]:
            raise errors.InvalidInput(
                "delegation: expected only an application_credential"
            )
        return send(given)
    try:
        return send({})
    except errors.DelegationRequired as needed:
        asked = needed.trust
    token = request.env["keystone.token_auth"].user
    keystone = _keystone(conf, request.get_header("X-Auth-Token", True))
    trust = _create(keystone, asked | {"trustor_user_id": token.user_id})
    try:
        return send({"trust_id": trust})
    except (errors.Busy, errors.InvalidInput) as error:
        # The engine has not taken it. After other errors, it may be in use.
        if isinstance(error, errors.Busy) or str(error).startswith(_REJECTED):
            with contextlib.suppress(exceptions.ClientException):
                keystone.delete(f"{_TRUSTS}/{trust}")
        raise


def _create(keystone: adapter.Adapter, trust: Doc) -> str:
    try:
        made = keystone.post(_TRUSTS, json={"trust": trust})
    except _REFUSALS:
        raise faults.Fault(
            403,
            "delegation_required",
            "Bayplan has no role in the project, and Keystone makes no trust "
            "of its member role for this token. Sign in as a member with a "
            "password, or give an application credential as the delegation",
        ) from None
    except exceptions.ClientException as error:
        LOG.warning("Cannot make a trust: %s", error)
        raise errors.Unavailable("Keystone cannot make a trust now") from None
    return str(made.json()["trust"]["id"])


def _keystone(conf: cfg.ConfigOpts, token: str) -> adapter.Adapter:
    """Reach the Keystone that checked the token, in the same way."""
    options = conf.keystone_authtoken
    section = conf[options.auth_section or "keystone_authtoken"]
    url = (
        getattr(section, "auth_url", None)
        or options.www_authenticate_uri
        or ""
    )
    session = loading.session.Session().load_from_options(
        cacert=options.cafile,
        cert=options.certfile,
        key=options.keyfile,
        insecure=options.insecure,
        timeout=options.http_connect_timeout or _TIMEOUT,
    )
    root = url.rstrip("/").removesuffix("/v3") + "/v3"
    return adapter.Adapter(
        session, auth=token_endpoint.Token(root, token), endpoint_override=root
    )
