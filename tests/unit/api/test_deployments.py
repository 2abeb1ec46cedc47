"""A tenant previews, applies, scales and deletes over HTTP."""

import yaml
from testtools.matchers import EndsWith, StartsWith

from tests.unit.api.story import ApiCase, shop

TOO_MANY_RACKS = shop(3, rule="anti-affinity", level="rack")


class DeploymentsTest(ApiCase):
    def setUp(self):
        super().setUp()
        self.start_api()

    def test_a_deployment_from_preview_to_removal(self):
        body = {"manifest": yaml.safe_dump(shop(user_data="hello"))}
        preview = self.ask(200, "POST /v1/plans?with_text=true", body).json
        self.assertEqual("shop: planned", preview["text"][0])
        self.assertEqual([], self.ask(200, "GET /v1/plans").json["plans"])

        begun = self.ask(202, "POST /v1/deployments", body | {"plan": preview})
        self.ended(begun.json)
        path = f"/v1/runs/{begun.json['id']}"
        self.assertThat(begun.headers["Location"], EndsWith(path))
        run = self.ask(200, f"GET {path}?with_text=true").json
        self.assertTrue(run["at_rest"])
        self.assertIn("completed", run["text"][0])
        self.assertIn("shop/db-", run["steps"][0]["text"])
        again = self.ask(200, "POST /v1/deployments", body).json
        self.assertFalse(again["changed"])

        more = {"group": "db", "by": 1}
        self.ended(self.ask(202, "POST /v1/deployments/shop/scale", more).json)
        self.assertEqual(3, len(self.nova.machines))

        delete = "DELETE /v1/deployments/shop"
        asked = self.ask(409, f"{delete}?consent=&with_text=true").json
        self.assertEqual(
            "bayplan.consent_required", asked["errors"][0]["code"]
        )
        self.assertIn(asked["impacts"][0]["uuid"], "".join(asked["text"]))
        agreed = "&".join(f"consent={i['id']}" for i in asked["impacts"])
        self.ended(self.ask(202, f"{delete}?{agreed}").json)
        self.assertEqual({}, self.nova.machines)
        self.error(404, "not_found", delete)

    def test_a_refusal_is_an_error_only_if_a_change_was_asked_for(self):
        body = {"manifest": TOO_MANY_RACKS}
        preview = self.ask(200, "POST /v1/plans?with_text=true", body).json
        self.ask(200, "POST /v1/deployments", body | {"check": True})

        for line in ("POST /v1/deployments", "POST /v1/holds"):
            doc = self.ask(409, f"{line}?with_text=true", body).json
            self.assertEqual("bayplan.refused", doc["errors"][0]["code"])
            self.assertEqual(
                preview["refusal"]["message"], doc["errors"][0]["detail"]
            )
            self.assertEqual("shop: refused", doc["plan"]["text"][0])

    def test_a_request_that_waits_for_room_is_accepted(self):
        body = {"manifest": shop(9), "wait_for_room": 60}

        for line, name in (
            ("POST /v1/deployments", "a"),
            ("POST /v1/holds", "b"),
        ):
            body["manifest"]["name"] = name
            self.assertFalse(self.ask(202, line, body).json["run"]["at_rest"])

    def test_a_repeat_with_the_same_key_takes_effect_once(self):
        self.deploy()
        line, key = "POST /v1/deployments/shop/scale", {"Idempotency-Key": "k"}
        body = {"group": "db", "by": 1}
        first = self.ask(202, line, body, headers=key).json
        self.ended(first)

        again = self.ask(202, line, body, headers=key).json

        self.assertEqual(first["id"], again["id"])
        self.assertEqual(3, len(self.nova.machines))
        self.error(409, "conflict", line, body | {"by": 2}, headers=key)

    def test_a_mistake_in_a_text_is_given_its_file_and_line(self):
        text = "version: 1\nname: a\ngroups:\n  db:\n    count: 1\n    {}\n"
        for mistake in ("flavour: large", "flavor: huge"):
            body = {"manifest": text.format(mistake), "file_name": "a.yaml"}
            detail = self.error(400, "invalid_input", "POST /v1/plans", body)
            self.assertThat(detail, StartsWith("a.yaml:6: "))

    def test_a_hold_is_created_listed_in_pages_and_released(self):
        for name in "abc":
            body = {"manifest": shop(1, name)}
            made = self.ask(201, "POST /v1/holds", body)
        path = f"/v1/holds/{made.json['hold']['id']}"
        self.assertThat(made.headers["Location"], EndsWith(path))

        first = self.ask(200, "GET /v1/holds?limit=2").json
        query = first["links"][0]["href"].partition("?")[2]
        last = self.ask(200, f"GET /v1/holds?{query}").json

        names = [each["deployment"] for each in first["holds"] + last["holds"]]
        self.assertEqual((["a", "b", "c"], []), (names, last["links"]))
        released = self.ask(200, f"DELETE {path}").json
        self.assertEqual("released", released["state"])

    def test_a_heat_template_is_previewed_from_its_text(self):
        template = (
            "heat_template_version: 2018-08-31\nresources:\n  db:\n"
            "    type: OS::Nova::Server\n"
            "    properties: {flavor: large, image: one, networks: []}\n"
        )
        body = {"stack": {"template": template}, "name": "db"}

        plan = self.ask(200, "POST /v1/plans", body).json

        self.assertEqual(1, len(plan["servers"]))
        wrong = body | {"force": True}
        detail = self.error(400, "invalid_input", "POST /v1/plans", wrong)
        self.assertEqual("force goes with a manifest", detail)
