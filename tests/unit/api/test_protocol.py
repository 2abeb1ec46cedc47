"""What holds on every route: versions, errors, limits and forms."""

import inspect
import json
import uuid

import requests
import testtools

from bayplan.api import parameters
from bayplan.api.routes import ROUTES
from bayplan.client import Client
from bayplan.model import errors
from bayplan.service.planning.manager import PlanningManager
from bayplan.service.rpc import policy
from bayplan.service.rpc.endpoints import moves, orphans, plans, region, runs
from tests.support import paths
from tests.unit.api.story import ApiCase, shop

PLAN = "POST /v1/plans"
AS_JSON = {"Content-Type": "application/json"}


class ProtocolTest(ApiCase):
    def setUp(self):
        super().setUp()
        self.start_api(max_body_size=20_000)

    def test_versions_are_discovered_and_negotiated(self):
        (found,) = self.ask(200, "GET /", token=None).json["versions"]
        self.assertEqual(found, self.ask(200, "GET /v1/").json["version"])

        def asking(status, version):
            headers = {"OpenStack-API-Version": version}
            return self.ask(status, "GET /v1/status", headers=headers)

        for version in "bayplan 1.0", "bayplan latest", "compute 2.90":
            headers = asking(200, version).headers
            self.assertEqual("bayplan 1.0", headers["OpenStack-API-Version"])
            self.assertIn("openstack-api-version", headers["Vary"].lower())
        (error,) = asking(406, "bayplan 1.99").json["errors"]
        self.assertEqual(found["max_version"], error["max_version"])
        (error,) = asking(400, "bayplan one").json["errors"]
        self.assertEqual("bayplan.invalid_input", error["code"])

    def test_links_follow_a_proxy_only_if_the_operator_says_so(self):
        proxied = {"X-Forwarded-Proto": "https", "X-Forwarded-Prefix": "/bp"}

        def own_link():
            found = self.ask(200, "GET /v1", headers=proxied, host="cloud")
            return found.json["version"]["links"][0]["href"]

        self.assertEqual("http://cloud/v1/", own_link())
        self.api.conf.set_override(
            "enable_proxy_headers_parsing", True, "oslo_middleware"
        )
        self.assertEqual("https://cloud/bp/v1/", own_link())

    def test_a_plan_has_the_id_of_its_request_or_the_global_one(self):
        own = self.ask(201, "POST /v1/holds", {"manifest": shop()})
        given = {"X-OpenStack-Request-Id": f"req-{uuid.uuid4()}"}
        body = {"manifest": shop(name="other")}
        passed = self.ask(201, "POST /v1/holds", body, headers=given)

        for headers, answer in (own.headers, own), (given, passed):
            self.assertEqual(
                headers["X-OpenStack-Request-Id"], answer.json["request_id"]
            )

    def test_a_plan_comes_as_text_or_as_a_page_in_which_names_stay_text(self):
        body = {"manifest": shop(name="<img src=x>")}
        lines = self.ask(200, f"{PLAN}?with_text=true", body).json["text"]

        text = self.ask(200, PLAN, body, headers={"Accept": "text/plain"})
        page = self.ask(
            200, PLAN, body, headers={"Accept": "text/html,*/*;q=0.8"}
        )

        self.assertEqual(lines, text.text.splitlines())
        self.assertEqual("nosniff", text.headers["X-Content-Type-Options"])
        self.assertIn("img src", page.text)
        self.assertNotIn("<img", page.text)
        self.assertIn("sandbox", page.headers["Content-Security-Policy"])
        xml = {"Accept": "text/xml"}
        self.error(406, "not_acceptable", "POST /v1/holds", body, headers=xml)
        self.assertEqual([], self.ask(200, "GET /v1/holds").json["holds"])

    def test_bad_input_gets_its_cause(self):
        for line, cause in {
            "GET /v1/plans?limt=1": "did you mean 'limit'",
            "GET /v1/plans?limit=x": "limit: expected a whole number",
            "GET /v1/plans?limit=1&limit=2": "more than once",
            "GET /v1/plans?marker=x": "marker: expected",
            "GET /v1/plans?with_text=1": "true or false",
            "POST /v1/deployments": "manifest: this argument is required",
            PLAN: "either a manifest or a stack",
        }.items():
            self.assertIn(cause, self.error(400, "invalid_input", line))
        for data, cause in {
            "{": "not JSON",
            "[]": "must be a JSON object",
            b'{"a": "\xff"}': "not UTF-8",
            '{"force": true, "force": false}': "duplicate key",
            '{"time_limit": NaN}': "NaN is no number",
            '{"time_limit": 86400}': "time_limit: at most",
            '{"manifest": "\\ud800"}': "not Unicode",
            '{"manifest": "", "file_name": 1e9}': "file_name",
            '{"a":' * 200 + "1" + "}" * 200: "nested deeper",
            "[" * 10_000: "nested deeper",
        }.items():
            answer = self.api.request("member", PLAN, None, AS_JSON, body=data)
            self.assertEqual(400, answer.status_code, data)
            self.assertIn(cause, answer.json["errors"][0]["detail"])
        form = self.api.request("member", PLAN, body="manifest=x")
        self.assertEqual(415, form.status_code)
        self.error(404, "not_found", "GET /v1/nothing")
        detail = self.error(405, "method_not_allowed", "PUT /v1/plans")
        self.assertIn("GET, POST", detail)

    def test_a_body_is_limited_whether_or_not_its_size_is_announced(self):
        url = f"{self.api.serve()}/v1/plans"
        headers = AS_JSON | {"X-Auth-Token": "member"}
        small = json.dumps({"manifest": shop()}).encode()
        large = small + b" " * 20_000

        for data, status in (small, 200), (large, 413):
            for sent in data, iter([data]):
                answer = requests.post(url, sent, headers=headers, timeout=60)
                self.assertEqual(status, answer.status_code, answer.text)
        self.assertIn("20,000 bytes", answer.json()["errors"][0]["detail"])

    def test_a_busy_or_stale_engine_says_when_to_come_back(self):
        for error, status, code in (
            (errors.Busy("busy"), 429, "busy"),
            (errors.Stale("node0 is unread"), 503, "stale"),
            (errors.Unavailable("node0 is away"), 503, "unavailable"),
            (KeyError("node0"), 500, "internal_error"),
        ):

            def fail(*args, error=error):
                raise error

            self.patch(PlanningManager, "checked", fail)
            answer = self.ask(status, PLAN, {"manifest": shop()})
            self.assertEqual(
                f"bayplan.{code}", answer.json["errors"][0]["code"]
            )
            self.assertEqual(status != 500, "Retry-After" in answer.headers)
            self.assertNotIn("node0", answer.text)

    def test_a_lost_broker_fails_the_health_check_and_is_not_named(self):
        def fail(*args):
            raise OSError("rabbit-1.internal refused")

        self.patch(Client, "_call_within", fail)

        self.error(503, "unavailable", "GET /healthcheck", token=None)
        self.ask(503, "HEAD /healthcheck", token=None)
        detail = self.error(503, "unavailable", "GET /v1/status")
        self.assertNotIn("rabbit", detail)
        self.assertIn("rabbit-1.internal", self.log.output)


class TableTest(testtools.TestCase):
    def test_only_the_plug_ins_methods_have_no_route(self):
        self.assertEqual(
            {
                "end_stack",
                "filter_hosts",
                "get_stack_moves",
                "reserve_stack",
                "start_stack_server",
            },
            policy._METHODS.keys() - {r.rpc for r in ROUTES} - {"plan_stack"},
        )

    def test_every_argument_of_a_method_is_offered_and_described(self):
        offered = {}
        for route in ROUTES:
            names = {*route.in_path, *route.in_query, *route.in_body}
            self.assertLessEqual(names, parameters.SCHEMAS.keys())
            names |= {"key"} if route.keyed else set()
            offered.setdefault(route.rpc, set()).update(names)
        # These two are filled in by their routes.
        offered["scale"].add("deployment")
        offered["get_snapshot"].add("marker")

        for endpoint in (
            moves.MoveEndpoint,
            orphans.OrphanEndpoint,
            plans.PlanEndpoint,
            region.RegionEndpoint,
            runs.RunEndpoint,
        ):
            for name in vars(endpoint).keys() & offered.keys():
                found = inspect.getclosurevars(getattr(endpoint, name))
                taken = found.nonlocals["parameters"].keys()
                self.assertEqual(set(), taken - offered.pop(name), name)
        self.assertEqual({}, offered)

    def test_the_reference_has_every_route(self):
        page = (paths.ROOT / "doc/source/reference/api.rst").read_text()

        missing = [r.line for r in ROUTES if f"``{r.line}``" not in page]

        self.assertEqual([], missing)
