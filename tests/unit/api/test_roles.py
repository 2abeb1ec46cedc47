"""Every route, for each role and for a member of another project."""

import jsonschema

from bayplan.api import answers, app, openapi
from bayplan.api.routes import ROUTES
from tests.unit.api.story import ApiCase, shop

READER, MEMBER, ADMIN = RANKS = "reader", "member", "admin"
NEW = {"manifest": shop(1, "new")}
NODE = {"hosts": ["node0"]}
# The least role for each route, a body, and the status that this role gets.
EXPECTED = {
    "GET /v1/status": (READER, None, 200),
    "POST /v1/plans": (MEMBER, NEW, 200),
    "GET /v1/plans": (READER, None, 200),
    "GET /v1/plans/{plan_id}": (READER, None, 200),
    "POST /v1/plans/{plan_id}/apply": (ADMIN, {}, 409),
    "GET /v1/deployments": (READER, None, 200),
    "POST /v1/deployments": (MEMBER, NEW | {"check": True}, 200),
    "GET /v1/deployments/{name}": (READER, None, 200),
    "DELETE /v1/deployments/{name}": (MEMBER, {"consent": []}, 409),
    "POST /v1/deployments/{name}/scale": (
        MEMBER,
        {"group": "db", "count": 20},
        409,
    ),
    "GET /v1/runs/{plan_id}": (READER, None, 200),
    "POST /v1/runs/{plan_id}/cancel": (MEMBER, {}, 200),
    "POST /v1/runs/{plan_id}/pause": (MEMBER, {}, 409),
    "POST /v1/runs/{plan_id}/resume": (MEMBER, {}, 409),
    "POST /v1/runs/{plan_id}/acknowledge": (MEMBER, {"step": 1}, 200),
    "POST /v1/runs/{plan_id}/rollback": (MEMBER, {}, 202),
    "GET /v1/holds": (READER, None, 200),
    "POST /v1/holds": (MEMBER, NEW, 201),
    "GET /v1/holds/{hold_id}": (READER, None, 200),
    "DELETE /v1/holds/{hold_id}": (MEMBER, {}, 200),
    "GET /v1/orphans": (READER, None, 200),
    "DELETE /v1/orphans/{volume_id}": (MEMBER, {}, 200),
    "GET /v1/events": (READER, None, 200),
    "GET /v1/hosts": (ADMIN, None, 200),
    "GET /v1/hosts/{name}": (ADMIN, None, 200),
    "GET /v1/snapshot": (ADMIN, None, 200),
    "POST /v1/audits": (ADMIN, {}, 200),
    "POST /v1/capacity": (ADMIN, {"flavor": "large"}, 200),
    "POST /v1/maintenance/drain": (ADMIN, NODE, 200),
    "POST /v1/maintenance/undrain": (ADMIN, NODE, 200),
    "POST /v1/maintenance/repair": (ADMIN, {}, 200),
    "POST /v1/maintenance/rebalance": (ADMIN, {}, 200),
    "POST /v1/maintenance/campaign": (ADMIN, {"all_hosts": True}, 200),
}
HOSTS = r"node\d|cabinet\d"
COMPONENTS = openapi.document("")["components"]


class RolesTest(ApiCase):
    """Alpha has a deployment, a hold and an orphan. Beta is on its hosts."""

    def setUp(self):
        super().setUp()
        self.start_api()
        self.deploy(shop(1, "theirs"), "stranger")
        self.deploy(shop(1, "old", disk=1))
        self.deploy({"name": "old", "state": "absent"})
        self.deploy(shop(2))
        plan = self.deploy(shop(1))
        hold = self.ask(201, "POST /v1/holds", {"manifest": shop(1, "held")})
        (orphan,) = self.ask(200, "GET /v1/orphans").json["orphans"]
        self.ids = {
            "name": "shop",
            "plan_id": plan["id"],
            "hold_id": hold.json["hold"]["id"],
            "volume_id": orphan["id"],
        }

    def send(self, route, token, project=None, **headers):
        body = EXPECTED[route.line][1]
        ids = self.ids | ({"name": "node0"} if "hosts" in route.path else {})
        line = route.line.format(**ids) + "?with_text=true"
        if project and "project" in route.in_body:
            body = body | {"project": project}
        elif project and "project" in route.in_query:
            line += f"&project={project}"
        answer = self.api.request(token, line, body, headers)
        if answer.status_code == 202:
            run = answer.headers["Location"].rpartition("/")[2]
            self.ended({"id": run})
        if not headers:
            self.assert_described(route, answer)
        return answer

    def assert_described(self, route, answer):
        operation = openapi.document("")["paths"][route.path]
        status = str(answer.status_code)
        described = operation[route.method.lower()]["responses"][status]
        described = COMPONENTS["responses"].get(status, described)
        schema = described["content"][answers.JSON]["schema"]
        jsonschema.Draft202012Validator(
            schema | {"components": COMPONENTS}
        ).validate(answer.json)

    def walk(self, role):
        """Check each route's status, and return all that was answered."""
        found, wanted, said = {}, {}, []
        for route in ROUTES:
            least, _, status = EXPECTED[route.line]
            allowed = RANKS.index(role) >= RANKS.index(least)
            wanted[route.line] = status if allowed else 403
            answer = self.send(route, role, "alpha")
            found[route.line] = answer.status_code
            said.append(answer.text)
            for form in answers.media_types(route)[1:]:
                said.append(self.send(route, role, "alpha", Accept=form).text)
        self.assertEqual(wanted, found)
        return "\n".join(said)

    def test_without_a_valid_token_only_the_open_paths_answer(self):
        self.assertEqual(set(EXPECTED), {route.line for route in ROUTES})
        for token in None, "unknown":
            statuses = {self.send(r, token).status_code for r in ROUTES}
            self.assertEqual({401}, statuses)
        for path in app.OPEN:
            said = self.ask(200, f"GET {path}", token=None).text
            self.assertNotRegex(said, f"{HOSTS}|alpha|beta")

    def test_a_reader_reads_and_sees_no_host_or_other_project(self):
        self.assertNotRegex(self.walk(READER), f"{HOSTS}|beta|theirs")

    def test_so_does_a_member_who_also_changes_things(self):
        self.assertNotRegex(self.walk(MEMBER), f"{HOSTS}|beta|theirs")

        racks = {
            "manifest": shop(3, "new", rule="anti-affinity", level="rack")
        }
        for form in answers.JSON, answers.TEXT, answers.HTML:
            headers = {"Accept": form}
            said = self.ask(200, "POST /v1/plans", racks, headers=headers).text
            self.assertIn("refused", said)
            self.assertNotRegex(said, f"{HOSTS}|beta|theirs")

    def test_an_admin_does_everything_and_sees_everything(self):
        said = self.walk(ADMIN)

        for word in "node0", "cabinet0", "theirs":
            self.assertIn(word, said)

    def test_another_project_neither_finds_nor_changes_anything(self):
        before = self.ask(200, "GET /v1/events").json["events"]

        for route in ROUTES:
            least, _, status = EXPECTED[route.line]
            wanted = (
                403 if least == ADMIN else 404 if route.in_path else status
            )
            answer = self.send(route, "stranger")
            self.assertEqual(wanted, answer.status_code, route.line)
            # An error may repeat the name that was asked for.
            hidden = "held" if route.in_path else "held|shop"
            self.assertNotRegex(answer.text, f"{HOSTS}|alpha|{hidden}")
            if "project" in route.arguments:
                named = self.send(route, "stranger", "alpha")
                self.assertEqual(403, named.status_code, route.line)

        self.assertEqual(
            before, self.ask(200, "GET /v1/events").json["events"]
        )
