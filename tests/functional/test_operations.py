"""What an operator sees of bayplan-engine, and what its signals do."""

import signal
from concurrent import futures

import requests
from prometheus_client.parser import text_string_to_metric_families

from bayplan.model import errors
from tests.functional.engine_process import (
    EngineProcess,
    Proxy,
    free_port,
    write_conf,
)
from tests.functional.test_engine import EngineTest
from tests.unit.service.story import ALPHA, eventually, manifest


class OperationsTest(EngineTest):
    def watched(self, **sections):
        self.port = free_port()
        self.start(monitoring={"port": self.port}, **sections)

    def get(self, path):
        with requests.Session() as session:
            session.trust_env = False
            url = f"http://127.0.0.1:{self.port}{path}"
            return session.get(url, timeout=60)

    def metric(self, name, **labels):
        (value,) = (
            sample.value
            for family in text_string_to_metric_families(
                self.get("/metrics").text
            )
            for sample in family.samples
            if sample.name == f"bayplan_{name}"
            and sample.labels == {"region": "RegionOne", **labels}
        )
        return value

    def troubles(self):
        reply = self.get("/healthcheck/RegionOne")
        found = reply.json()["regions"]["RegionOne"]["troubles"]
        self.assertEqual(503 if found else 200, reply.status_code)
        return found

    def test_metrics_follow_calls_holds_and_the_outbox(self):
        proxy = self.useFixture(Proxy(self.rabbit.transport_url))
        self.watched(oslo_messaging_notifications={"transport_url": proxy.url})
        proxy.cut()
        self.reserve()
        self.assertRaises(errors.InvalidInput, self.reserve, {"name": 1})
        for outcome in "ok", "InvalidInput":
            labels = {"method": "reserve", "outcome": outcome}
            self.assertEqual(1, self.metric("call_seconds_count", **labels))
        self.assertEqual(
            [1, 4, 1, 2, 0],
            [
                self.metric(name)
                for name in ("leader", "hosts", "holds", "outbox_backlog")
            ]
            + [self.metric("tracker_drift_total", kind="hosts")],
        )
        self.assertGreaterEqual(self.metric("tracker_age_seconds"), 0)
        proxy.restore()
        eventually(lambda: self.metric("outbox_backlog") == 0)
        self.assertEqual(404, self.get("/healthcheck/other").status_code)

    def test_health_names_what_cannot_be_reached(self):
        database = self.useFixture(Proxy(self.mariadb.url))
        broker = self.useFixture(Proxy(self.rabbit.transport_url))
        self.watched(
            transport_url=broker.url,
            database={"connection": database.url},
            coordination={"lease": 5},
        )
        eventually(lambda: self.troubles() == [])
        database.cut()
        broker.cut()
        eventually(lambda: self.troubles() == ["database", "broker"])
        database.restore()
        broker.restore()
        eventually(lambda: self.troubles() == [])

    def test_sigusr2_reports_and_sighup_rereads_policy_and_logging(self):
        self.start()
        engine = self.engine
        self.reserve()
        engine.process.send_signal(signal.SIGUSR2)
        engine.wait_for("Options of RegionOne")
        self.assertRegex(engine.said(), r"(?s)Region RegionOne.*holds = 1")
        self.assertIn("transport_url = ***", engine.said())
        self.assertNotIn(self.mariadb.url, engine.said())

        def may_plan():
            try:
                return self.client.plan(ALPHA, manifest("other"))
            except errors.Forbidden:
                return False

        self.assertTrue(may_plan())
        policy = engine.config.with_name("policy.yaml")
        policy.write_text('"bayplan:plan": "role:admin"')
        engine.sections["DEFAULT"]["debug"] = True
        write_conf(engine.config, **engine.sections)
        engine.process.send_signal(signal.SIGHUP)
        eventually(lambda: not may_plan())
        engine.wait_for("DEFAULT.debug changed")

    def test_sigterm_answers_the_call_under_way_and_sends_its_events(self):
        self.patch(EngineProcess, "forked", False)
        self.start()
        self.sql(
            "CREATE TRIGGER slow BEFORE INSERT ON holds FOR EACH ROW "
            "DO SLEEP(3)"
        )
        with futures.ThreadPoolExecutor() as pool:
            answer = pool.submit(self.reserve)
            eventually(self.is_committing)
            self.assertEqual(0, self.engine.terminate())
            self.assertEqual("planned", answer.result()["outcome"])
        self.assertEqual(2, self.sql("SELECT sent FROM regions"))
        self.assertEqual(0, self.sql("SELECT COUNT(*) FROM engines"))
