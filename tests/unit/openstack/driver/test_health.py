"""Health checks, against a server of our own on loopback."""

import http.server
import ipaddress
import threading

from bayplan.model.errors import InvalidInput
from tests.unit import builders as b
from tests.unit.executor.rig import LIMITS, Rig
from tests.unit.service.runs.test_runs import RunCase, app


class _Guest(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        self.send_response(
            self.server.answers.pop(0) if self.server.answers else 200
        )
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def log_message(self, *words):
        pass


class HealthTest(RunCase):
    def setUp(self):
        super().setUp()
        self.guest = http.server.HTTPServer(("127.0.0.1", 0), _Guest)
        self.guest.asked, self.guest.answers = [], []
        threading.Thread(
            target=self.guest.serve_forever, args=[0.01], daemon=True
        ).start()
        self.addCleanup(self.guest.server_close)
        self.addCleanup(self.guest.shutdown)

    def probed(self, probe="http", **health):
        port = self.guest.server_address[1]
        return app(1, health={"probe": probe, "port": port, **health})

    def failure(self, manifest):
        run = self.rig.apply(manifest)
        self.assert_ends("rolled-back", run)
        return run["failure"]["message"]

    def test_a_server_has_time_to_come_up_and_is_then_watched(self):
        self.guest.answers = [503, 503]

        self.start(self.probed(path="/healthz", watch=3))

        self.assertEqual(["/healthz"] * 6, self.guest.asked)

    def test_one_that_never_comes_up_fails(self):
        self.start()
        self.guest.answers = [503] * 9

        self.assertEqual(
            "it was not healthy within 5 s: 127.0.0.1 answered HTTP 503",
            self.failure(self.probed(timeout=5)),
        )

    def test_so_does_one_that_falls_over_while_it_is_watched(self):
        self.start()
        self.guest.answers = [200, 200, 500]

        self.assertIn(
            "healthy for only 2 s", self.failure(self.probed(watch=30))
        )

    def test_a_rollback_asks_what_the_old_manifest_asked(self):
        self.start(self.probed(path="/old"))
        self.guest.answers = [404, 404]
        resized = self.probed(path="/new", timeout=1)
        resized["groups"]["w"]["flavor"] = "c3"

        self.failure(resized)

        self.assertEqual(["/old", "/new", "/new", "/old"], self.guest.asked)

    def test_a_redirect_is_an_answer_and_is_not_followed(self):
        self.guest.answers = [302]

        self.start(self.probed())

        self.assertEqual(["/"], self.guest.asked)

    def test_a_tcp_probe_needs_an_open_port(self):
        self.start(self.probed("tcp"))
        self.rig.apply(app(0))
        manifest = self.probed("tcp", timeout=1)
        self.guest.shutdown()
        self.guest.server_close()

        self.assertIn("Connection refused", self.failure(manifest))

    def test_only_the_operator_s_networks_are_probed(self):
        elsewhere = [ipaddress.ip_network("127.9.0.0/16")]
        snapshot = b.snapshot(b.hosts(8))
        self.rig = Rig(
            snapshot, limits=LIMITS._replace(probe_networks=elsewhere)
        )
        self.assertIn(
            "no address that Bayplan may probe", self.failure(self.probed())
        )

        closed = Rig(snapshot, limits=LIMITS._replace(probe_networks=[]))
        error = self.assertRaises(InvalidInput, closed.begin, self.probed())

        self.assertIn("[executor] probe_networks", str(error))
        self.assertEqual([], self.guest.asked)

    def test_a_cancel_does_not_wait_for_the_watch_to_end(self):
        rig = self.start()
        rig.begin(app(1, health={"watch": 3600}))
        rig.finish(until=lambda: rig.done())
        began = rig.time
        rig.on_pause = lambda: rig.run_actions.cancel(rig.keyed_call(), rig.id)

        self.assert_ends("cancelled", rig.finish())

        self.assertLess((rig.time - began).total_seconds(), 5)
