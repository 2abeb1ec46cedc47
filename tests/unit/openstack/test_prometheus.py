"""The reader of load, against a stand-in on loopback."""

import http.server
import json
import logging
import threading
import time

import fixtures
import testtools

from bayplan.conf import opts
from bayplan.formats import snapshot
from bayplan.model.errors import InvalidInput, Unavailable
from bayplan.openstack.prometheus import Prometheus
from tests.support import tls
from tests.unit import builders as b


def series(*pairs):
    result = [
        {"metric": {"instance": name}, "value": [0, str(value)]}
        for name, value in pairs
    ]
    return {"status": "success", "data": {"result": result}}


class PrometheusTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.log = self.useFixture(fixtures.FakeLogger(level=logging.DEBUG))
        self.status, self.body, self.headers = 200, series(), []
        test = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                test.headers.append(self.headers)
                self.send_response(test.status)
                self.send_header("Location", "/elsewhere")
                self.end_headers()
                body = test.body
                text = body if isinstance(body, str) else json.dumps(body)
                self.wfile.write(text.encode())

            def do_POST(self):
                self.rfile.read(int(self.headers["Content-Length"]))
                self.send_response(test.keystone)
                self.send_header("X-Subject-Token", "issued")
                self.end_headers()
                token = {"methods": [], "expires_at": "2999-01-01T00:00:00Z"}
                self.wfile.write(json.dumps({"token": token}).encode())

            def log_message(self, *_):
                pass

        self.server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=self.server.serve_forever, args=[0.01]).start()
        self.addCleanup(self.server.server_close)
        self.addCleanup(self.server.shutdown)
        self.url = f"http://127.0.0.1:{self.server.server_port}"

    def read(self, *hosts, more=(), **options):
        path = self.useFixture(fixtures.TempDir()).join("bayplan.conf")
        lines = (
            f"{k} = {v}" for k, v in ({"url": self.url} | options).items()
        )
        with open(path, "w") as file:
            file.write("\n".join(["[prometheus]", *lines, *more]))
        cloud = snapshot.read(
            b.snapshot(dict.fromkeys(hosts or ["h1"], b.host()))
        )
        reader = Prometheus(opts.load([path]))
        return reader.read(cloud, 1800, time.monotonic() + 60)[0]

    def assert_fails(self, words, kind=Unavailable, **options):
        error = self.assertRaises(kind, self.read, **options)
        self.assertIn(words, str(error))
        self.assertNotIn("hunter2", str(error) + self.log.output)

    def test_names_pair_with_or_without_domain_and_port_but_never_by_guess(
        self,
    ):
        for hosts, labels, found in [
            (["h1"], ["H1.example.org:9100"], ["h1"]),
            (["h1.example.org"], ["h1:9100"], ["h1.example.org"]),
            (["h1.a", "h1.b"], ["h1.b."], ["h1.b"]),
            (["h1.a", "h1.b"], ["h1"], []),
            (["h1.a"], ["h1.b"], []),
            (["h1"], ["h1.a", "h1.b"], []),
            (["h1"], ["h10"], []),
        ]:
            self.body = series(*((label, 4) for label in labels))

            self.assertEqual(found, list(self.read(*hosts)), labels)

    def test_duplicates_widen_the_span_and_are_not_added(self):
        self.body = series(("h1:9100", 4), ("h1:9101", 4.5))

        self.assertEqual((4, 4.5), self.read()["h1"].usage.cpu)

    def test_what_is_no_number_is_no_measurement(self):
        for value in "NaN", "+Inf":
            self.body = series(("h1", 4), ("h1", value))

            self.assertEqual({}, self.read())

    def test_each_bad_answer_is_named(self):
        for self.status, self.body, words in [
            (503, "hunter2", "HTTP 503"),
            (302, "", "HTTP 302"),
            (200, "<p>hunter2", "not JSON"),
            (200, [], "not a list of series"),
            (200, series(("h1", "x")), "not a list of series"),
            (200, series() | {"warnings": ["a store is down"]}, "in part"),
        ]:
            self.assert_fails(words)

    def test_credentials_are_sent_and_never_logged(self):
        self.read(auth_type="http_basic", username="me", password="hunter2")
        self.read(auth_type="admin_token", token="hunter2", endpoint=self.url)

        self.assertEqual(
            "Basic bWU6aHVudGVyMg==", self.headers[0]["Authorization"]
        )
        self.assertEqual("hunter2", self.headers[-1]["X-Auth-Token"])
        self.assertNotIn("hunter2", self.log.output)
        self.assertNotIn("bWU6aHVudGVyMg", self.log.output)

    def test_aetos_gets_a_token_for_the_engines_own_user(self):
        nova = ["[nova]", "auth_type = v3password", f"auth_url = {self.url}"]
        nova += ["user_id = me", "password = hunter2"]

        self.keystone = 201
        self.read(auth_section="nova", more=nova)
        self.assertEqual("issued", self.headers[0]["X-Auth-Token"])
        self.keystone = 401
        self.assert_fails(
            "authentication failed", auth_section="nova", more=nova
        )

    def test_tls_is_verified(self):
        authority = self.useFixture(tls.Authority())
        door = tls.Terminator(self.url, authority.context("127.0.0.1"))
        url = f"https://{self.useFixture(door).address}"
        self.body = series(("h1", 4))

        self.assert_fails("TLS failed", url=url)
        self.assertEqual(
            ["h1"], list(self.read(url=url, cafile=authority.path))
        )

    def test_wrong_options_are_refused_before_any_query(self):
        for words, options in {
            "must not have credentials": {
                "url": self.url.replace("//", "//me:hunter2@")
            },
            "not an http": {"url": self.url.removeprefix("http://")},
            "cafile: cannot read": {"cafile": "absent.pem"},
            "could not be found": {"auth_type": "absent"},
            "timeout must be": {"timeout": 0},
        }.items():
            self.assert_fails(words, InvalidInput, **options)
        self.assertEqual([], self.headers)
