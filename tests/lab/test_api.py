"""bayplan-api behind the lab's Keystone, with real tokens."""

import contextlib
import pathlib
import subprocess
import sys
import uuid

import requests
from keystoneauth1 import session
from keystoneauth1.identity import v3
from testtools import content

from tests.functional.engine_process import free_port, write_conf
from tests.lab import base
from tests.unit.service.story import eventually


class ApiTest(base.LabEngineTest):
    def start_api(self):
        port, folder = free_port(), pathlib.Path(self.folder)
        self.url, self.log = f"http://127.0.0.1:{port}", folder / "api.log"
        write_conf(
            folder / "api.conf",
            DEFAULT=self.engine.sections["DEFAULT"] | {"debug": True},
            api={"bind_port": port},
            keystone_authtoken=self.lab.credentials()
            | {"interface": "public"},
        )
        command = sys.executable, "-m", "bayplan.cmd.api"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [*command, "--config-file", folder / "api.conf"],
                stdout=log,
                stderr=log,
            )
        # Read before the folder is deleted, not when the result is reported.
        self.addCleanup(content.attach_file, self, str(self.log), "api")
        self.addCleanup(self.process.wait)
        self.addCleanup(self.process.kill)

        def healthy():
            self.assertIsNone(self.process.poll())
            with contextlib.suppress(requests.ConnectionError):
                return requests.get(f"{self.url}/healthcheck", timeout=60).ok

        eventually(healthy, pause=0.2)

    def list_in_catalogue(self):
        """keystonemiddleware checks access rules only for a listed service."""
        keystone = self.lab.admin.identity
        service = keystone.create_service(type="bayplan", name=self.region)
        self.addCleanup(keystone.delete_service, service)
        keystone.create_endpoint(
            service_id=service.id, interface="admin", url=self.url
        )

    def token_of_credential(self, **limits):
        alpha = self.lab.alpha
        user = alpha.current_user_id
        made = alpha.identity.create_application_credential(
            user, name=uuid.uuid4().hex, **limits
        )
        self.addCleanup(
            alpha.identity.delete_application_credential, user, made
        )
        plugin = v3.ApplicationCredential(
            self.lab.credentials()["auth_url"],
            application_credential_id=made.id,
            application_credential_secret=made.secret,
        )
        return session.Session(plugin).get_token()

    def ask(self, status, token, line, body=None):
        method, path = line.split()
        answer = requests.request(
            method,
            self.url + path,
            json=body,
            headers={"X-Auth-Token": token},
            timeout=60,
        )
        self.assertEqual(status, answer.status_code, answer.text)
        return answer

    def test_passwords_application_credentials_and_access_rules(self):
        self.start_api()
        self.list_in_catalogue()
        rule = {"service": "bayplan", "method": "GET", "path": "/v1/holds/*"}
        tokens = admin, alpha, beta, robot, limited = (
            self.lab.admin.auth_token,
            self.lab.alpha.auth_token,
            self.lab.beta.auth_token,
            self.token_of_credential(),
            self.token_of_credential(access_rules=[rule]),
        )
        flavor = min(self.lab.alpha.compute.flavors(), key=lambda f: f.ram)
        body = {
            "manifest": f"name: a\ngroups: {{db: {{flavor: '{flavor.id}'}}}}"
        }
        hosts = self.ask(200, admin, "GET /v1/hosts").json()["hosts"]

        plan = self.ask(200, alpha, "POST /v1/plans?with_text=true", body)
        held = self.ask(201, robot, "POST /v1/holds", body).json()

        self.assertEqual("planned", plan.json()["outcome"])
        self.assertNotRegex(plan.text, "|".join(h["name"] for h in hosts))
        self.assertEqual(self.lab.alpha.current_project_id, held["project"])
        path = f"/v1/holds/{held['hold']['id']}"
        self.ask(200, limited, f"GET {path}")
        self.ask(401, limited, f"DELETE {path}")
        self.ask(404, beta, f"DELETE {path}")
        self.ask(403, alpha, "GET /v1/hosts")
        self.ask(401, "expired", "GET /v1/status")
        self.ask(200, alpha, f"DELETE {path}")

        self.process.terminate()
        self.assertEqual(0, self.process.wait(60))
        said = self.log.read_text()
        self.assertIn(plan.headers["X-OpenStack-Request-Id"], said)
        for secret in *tokens, self.lab.transport_url:
            self.assertNotIn(secret, said)
