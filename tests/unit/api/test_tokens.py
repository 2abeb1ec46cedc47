"""Roles and project come from the token, and from nothing else."""

import pathlib
import re

import webob.exc
from falcon import testing
from keystonemiddleware import auth_token

from bayplan.api import app
from tests.support import paths
from tests.support.api import Api
from tests.unit.api.story import ApiCase, shop

HOSTS = "GET /v1/hosts"


class TokensTest(ApiCase):
    def setUp(self):
        super().setUp()
        self.start_api()

    def test_headers_and_bodies_cannot_add_to_a_token(self):
        claims = {
            "X-Identity-Status": "Confirmed",
            "X-Roles": "admin",
            "X-Service-Roles": "service",
            "X-Project-Id": "beta",
            "OpenStack-System-Scope": "all",
        }
        body = {"manifest": shop()}

        self.error(401, "unauthorized", HOSTS, token=None, headers=claims)
        self.error(403, "forbidden", HOSTS, headers=claims)
        plan = self.ask(200, "POST /v1/plans", body, headers=claims).json
        self.assertEqual("alpha", plan["project"])
        for name in "roles", "context", "project_id", "key":
            more = body | {name: ["admin"]}
            self.error(400, "invalid_input", "POST /v1/deployments", more)

    def test_a_service_token_lends_the_user_none_of_its_roles(self):
        self.api.add_token("nova", ["service"], project_id="service")

        self.ask(200, HOSTS, token="nova")
        self.ask(403, HOSTS, headers={"X-Service-Token": "nova"})

    def test_only_the_scope_of_a_project_or_of_the_system_counts(self):
        self.api.add_token("system", ["admin"]).set_system_scope()
        self.api.add_token("domain", ["admin"], domain_id="customer")
        self.api.add_token("unscoped", [])

        self.ask(200, HOSTS, token="system")
        for token in "domain", "unscoped":
            self.ask(403, HOSTS, token=token)
            self.ask(403, "GET /v1/deployments", token=token)

    def test_the_manual_s_policy_keeps_a_tenant_s_admin_to_its_project(self):
        page = (paths.ROOT / "doc/source/admin/security.rst").read_text()
        rule = re.search(r"(?s)operator: >-.*?\n\n", page)[0]
        file = pathlib.Path(self.folder, "policy.yaml")
        file.write_text(rule.replace("ADMIN_PROJECT_ID", "ops"))
        self.start(oslo_policy={"policy_file": str(file)})
        self.api = self.useFixture(Api(self.embedded))
        self.api.add_token("owner", ["admin", "member"], project_id="alpha")

        self.ask(200, HOSTS, token="admin")
        self.ask(403, HOSTS, token="owner")
        self.ask(200, "GET /v1/deployments", token="owner")
        plug_in = {"roles": ["service"]}
        self.assertEqual(4, len(list(self.client.list_hosts(plug_in))))

    def test_access_rules_hold_with_nothing_configured(self):
        token = self.api.add_token("robot", ["member"], project_id="alpha")
        rule = {"service": "bayplan", "method": "GET", "path": "/v1/holds"}
        token.set_application_credential("id", access_rules=[rule])

        self.ask(200, "GET /v1/holds", token="robot")
        denied = self.ask(401, "GET /v1/plans", token="robot")
        self.assertIn("Keystone uri=", denied.headers["WWW-Authenticate"])

    def test_a_service_token_does_not_lift_access_rules(self):
        token = self.api.add_token("robot", ["member"], project_id="alpha")
        rule = {"service": "bayplan", "method": "GET", "path": "/v1/holds"}
        token.set_application_credential("id", access_rules=[rule])
        self.api.add_token("nova", ["service"], project_id="service")

        for given in "nova", "unknown":
            more = {"token": "robot", "headers": {"X-Service-Token": given}}
            self.ask(200, "GET /v1/holds", **more)
            self.ask(401, "GET /v1/plans", **more)

    def test_an_outage_of_keystone_is_not_blamed_on_the_token(self):
        def fail(*args, **options):
            raise webob.exc.HTTPServiceUnavailable

        self.patch(auth_token.AuthProtocol, "fetch_token", fail)

        self.assertIn("Keystone", self.error(503, "unavailable", HOSTS))
        self.assertEqual("5", self.ask(503, HOSTS).headers["Retry-After"])

    def test_without_the_middleware_nobody_is_let_in(self):
        bare = app.build(self.api.conf, self.embedded.transport)

        answer = testing.simulate_get(
            bare, "/v1/hosts", extras={"openstack.request_id": "req-1"}
        )

        self.assertEqual(401, answer.status_code)
