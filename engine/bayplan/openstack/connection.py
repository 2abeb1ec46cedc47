"""The connection to a cloud, from keystoneauth's options."""

import os
from typing import Any

from keystoneauth1 import exceptions, loading
from keystoneauth1.identity import v3
from keystoneauth1.loading import adapter
from openstack.config import cloud_region
from openstack.connection import Connection
from oslo_config import cfg

from bayplan.model.delegation import Delegation
from bayplan.model.errors import InvalidInput

# The one set of credentials is in this section.
NOVA = "nova"
# Each section locates one service's endpoint, and defaults to [nova].
_SERVICE_TYPES = {
    NOVA: "compute",
    "placement": "placement",
    "keystone": "identity",
    "neutron": "network",
    "glance": "image",
    "cinder": "block_storage",
    "heat": "orchestration",
}
_SCOPES = (
    "project_name",
    "project_domain_id",
    "project_domain_name",
    "domain_id",
    "domain_name",
    "system_scope",
)
_ENDPOINT_OPTIONS = (
    "service_name",
    "valid_interfaces",
    "region_name",
    "endpoint_override",
    "connect_retries",
    "connect_retry_delay",
    "status_code_retries",
    "status_code_retry_delay",
    "retriable_status_codes",
)


def list_opts() -> list[tuple[str, list[cfg.Opt]]]:
    """Return the options by section.

    Those of the plug-in that `auth_type` names are registered by `connect`:
    plug-ins define the same names in ways that clash.
    """
    return [(section, _options(section)) for section in _SERVICE_TYPES]


def connect(
    conf: cfg.ConfigOpts,
    project: str | None = None,
    delegation: Delegation | None = None,
) -> Connection:
    """Return a connection that renews its own token. Nothing is sent yet.

    Given a project's id, the same user's token is scoped to that project.
    Given a delegation, the token has only the rights that it lends.
    """
    for section in _SERVICE_TYPES:
        conf.register_opts(_options(section), section)
    try:
        scope = dict.fromkeys(_SCOPES) | {"project_id": project}
        if delegation and delegation.is_trust:
            scope["trust_id"] = delegation.id
        auth = loading.load_auth_from_conf_options(
            conf, NOVA, **(scope if any(scope.values()) else {})
        )
        if auth is None:
            raise InvalidInput(
                "[nova] auth_type is not set: Bayplan needs an admin's "
                "credentials there to read Nova and Placement"
            )
        if delegation and delegation.secret:
            auth = _application_credential(auth, delegation)
        session = loading.load_session_from_conf_options(conf, NOVA, auth=auth)
        endpoints = _endpoints(conf)
    except (exceptions.ClientException, cfg.Error) as fault:
        raise InvalidInput(f"[nova]: {fault}") from None
    for option in ("cafile", "certfile", "keyfile"):
        if (path := conf[NOVA][option]) and not os.access(path, os.R_OK):
            raise InvalidInput(f"[nova] {option}: cannot read {path}")
    region = cloud_region.from_session(
        session,
        region_name=conf[NOVA].region_name,
        interface=conf[NOVA].valid_interfaces,
        **endpoints,
    )
    return Connection(config=region)


def _application_credential(own: Any, given: Delegation) -> Any:
    """Use Bayplan's own Keystone, whose URL may name no version."""
    url = own.auth_url.rstrip("/").removesuffix("/v3")
    return v3.ApplicationCredential(
        f"{url}/v3",
        application_credential_id=given.id,
        application_credential_secret=given.secret or "",
    )


def _options(section: str) -> list[cfg.Opt]:
    options = [
        option
        for option in adapter.get_conf_options(include_deprecated=False)
        if option.dest in _ENDPOINT_OPTIONS
    ]
    cfg.set_defaults(options, connect_retries=1)
    if section == NOVA:
        options += loading.get_session_conf_options()
        options += loading.get_auth_common_conf_options()
        # With no timeout, one hung API would block every later read.
        cfg.set_defaults(
            options, timeout=60, valid_interfaces=["internal", "public"]
        )
    return options


def _endpoints(conf: cfg.ConfigOpts) -> dict[str, Any]:
    settings = {}
    for section, service_type in _SERVICE_TYPES.items():
        for name in _ENDPOINT_OPTIONS:
            if (value := conf[section][name]) is not None:
                key = "interface" if name == "valid_interfaces" else name
                settings[f"{service_type}_{key}"] = value
    return settings
