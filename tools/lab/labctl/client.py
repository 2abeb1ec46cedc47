"""Just enough of an OpenStack client to fill the lab and to exercise it."""

import json
import urllib.error
import urllib.request

from . import LabError

# service type -> (daemon, path in the catalogue, microversion that we speak)
SERVICES = {
    "identity": ("keystone", "/v3", None),
    "placement": ("placement", "", "1.39"),
    "image": ("glance", "", None),
    "network": ("neutron", "", None),
    "compute": ("nova-api", "/v2.1", "2.94"),
    "orchestration": ("heat-api", "/v1/%(project_id)s", None),
    "block-storage": ("cinder-api", "/v3", None),
    "bayplan": ("bayplan-api", "", None),
}
_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class ApiError(LabError):
    def __init__(self, status, message):
        super().__init__(message)
        self.status = status


def _request(method, url, body, headers):
    headers = {"Accept": "application/json", **headers}
    if isinstance(body, bytes):
        headers["Content-Type"] = "application/octet-stream"
    elif body is not None:
        headers["Content-Type"] = "application/json"
        body = json.dumps(body).encode()
    try:
        with _OPENER.open(
            urllib.request.Request(url, body, headers, method=method),
            timeout=120,
        ) as reply:
            return json.loads(reply.read() or "null"), reply.headers
    except urllib.error.HTTPError as error:
        detail = error.read().decode(errors="replace")[:600]
        raise ApiError(
            error.code, f"{method} {url}: {error.code} {detail}"
        ) from None
    except OSError as error:
        raise LabError(f"{method} {url}: {error}; see `lab status`") from None


class Api:
    def __init__(self, root, headers):
        self.root, self.headers = root, headers

    def call(self, method, path, body=None):
        return _request(method, self.root + path, body, self.headers)[0]

    def get(self, path):
        return self.call("GET", path)

    def find(self, path):
        """Like `get`, but None for something that does not exist."""
        try:
            return self.get(path)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    def post(self, path, body):
        return self.call("POST", path, body)

    def put(self, path, body=None):
        return self.call("PUT", path, body)

    def delete(self, path):
        return self.call("DELETE", path)


class Cloud:
    """The APIs as seen by `name`: admin or one of the ordinary projects."""

    def __init__(self, settings, name="admin"):
        named = {"name": name, "domain": {"id": "default"}}
        body, headers = _request(
            "POST",
            settings.auth_url + "/auth/tokens",
            {
                "auth": {
                    "identity": {
                        "methods": ["password"],
                        "password": {
                            "user": named | {"password": settings.password}
                        },
                    },
                    "scope": {"project": named},
                }
            },
            {},
        )

        def api(kind):
            daemon, path, version = SERVICES[kind]
            sent = {"X-Auth-Token": headers["X-Subject-Token"]}
            if version:
                sent["OpenStack-API-Version"] = f"{kind} {version}"
            project = {"project_id": body["token"]["project"]["id"]}
            return Api(settings.url(daemon) + path % project, sent)

        self.keystone = api("identity")
        self.placement = api("placement")
        self.glance = api("image")
        self.neutron = api("network")
        self.nova = api("compute")
        self.heat = api("orchestration")
        self.cinder = api("block-storage")
