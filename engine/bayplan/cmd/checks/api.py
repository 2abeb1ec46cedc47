"""Checks of the HTTP API, which an installation need not have."""

from keystoneauth1.exceptions import ClientException

from bayplan.cmd.checks.installation import Installation
from bayplan.cmd.checks.results import Findings, failure, warning
from bayplan.openstack.api import Api

_SERVICE_TYPE = "bayplan"
_TIMEOUT = 10


def _endpoints(installation: Installation) -> dict[str, str]:
    return Api(installation.cloud, _SERVICE_TYPE, "Keystone").endpoints()


def reachable(installation: Installation) -> Findings:
    urls = _endpoints(installation)
    if "public" not in urls and (urls or _is_configured(installation)):
        yield warning(
            "Tenants cannot find the API: give the service type "
            f"'{_SERVICE_TYPE}' a public endpoint in this region"
        )
    for url in dict.fromkeys(urls.values()):
        yield from _answers(installation, url)


def _is_configured(installation: Installation) -> bool:
    return "keystone_authtoken" in installation.engine.list_all_sections()


def _answers(installation: Installation, url: str) -> Findings:
    try:
        reply = installation.cloud.session.get(
            f"{url.rstrip('/')}/v1/openapi.json",
            authenticated=False,
            raise_exc=False,
            timeout=_TIMEOUT,
        )
    except ClientException as error:
        yield warning(
            f"The API at {url} does not answer ({type(error).__name__})"
        )
        return
    if reply.status_code >= 500:
        yield warning(f"The API at {url} answers {reply.status_code}")
    elif not reply.ok or b"/v1/deployments" not in reply.content:
        yield failure(
            f"{url} is not the root of Bayplan's API: the catalogue needs "
            "its URL without a version"
        )


def delegation(installation: Installation) -> Findings:
    keys = installation.engine.security.encryption_keys
    if not keys and _endpoints(installation):
        yield warning(
            "Tenants cannot apply where Bayplan's user has no role, since "
            "their trusts are stored only encrypted: set [security] "
            "encryption_keys"
        )
