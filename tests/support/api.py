"""The HTTP API over an embedded engine, with tokens that need no Keystone."""

import threading

import fixtures
from cheroot import wsgi
from falcon import testing
from keystoneauth1.fixture import V3Token
from keystonemiddleware.fixture import AuthTokenFixture

from bayplan.api import pipeline

# A token is its name here, and has these roles in this project.
TOKENS = {
    "admin": ("ops", ["admin", "member", "reader"]),
    "member": ("alpha", ["member", "reader"]),
    "reader": ("alpha", ["reader"]),
    "stranger": ("beta", ["member", "reader"]),
}


class Api(fixtures.Fixture):
    """`options` are those of [api]. The real keystonemiddleware runs.

    api = self.useFixture(Api(self.embedded))
    api.request("member", "POST /v1/plans", {"manifest": ...}).json
    url = api.serve()  # send X-Auth-Token: member
    """

    def __init__(self, embedded, **options):
        super().__init__()
        self._embedded, self._options = embedded, options

    def _setUp(self):
        self.conf = conf = self._embedded.conf
        self.keystone = self.useFixture(AuthTokenFixture())
        for name, (project, roles) in TOKENS.items():
            self.add_token(name, roles, project_id=project)
        pipeline.register_options(conf)
        for name, value in self._options.items():
            conf.set_override(name, value, "api")
        self.application = pipeline.build(conf, self._embedded.transport)

    def add_token(self, name, roles, **scope):
        token = V3Token(user_id=f"{name}-user", **scope)
        for role in roles:
            token.add_role(name=role)
        token.add_service("bayplan")
        self.keystone.add_token(token, name)
        return token

    def request(self, token, line, json=None, headers=(), **more):
        """Send a line such as "GET /v1/plans?limit=1". A token may be None."""
        method, _, path = line.partition(" ")
        return testing.simulate_request(
            # Falcon cannot read the signature of a webob application.
            lambda environ, start: self.application(environ, start),
            method,
            path,
            json=json,
            headers=({"X-Auth-Token": token} if token else {}) | dict(headers),
            **more,
        )

    def serve(self):
        """Listen on loopback, and return the unversioned URL."""
        server = wsgi.Server(("127.0.0.1", 0), self.application, numthreads=4)
        server.expiration_interval = 0.02
        server.prepare()
        threading.Thread(target=server.serve, daemon=True).start()
        self.addCleanup(server.stop)
        return f"http://127.0.0.1:{server.bind_addr[1]}"
