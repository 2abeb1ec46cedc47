"""The default queries and the engine, against the real Prometheus."""

import math
import socket
import subprocess
import time
from pathlib import Path

import fixtures
import requests

from bayplan.formats import move_plan, snapshot
from bayplan.model.errors import Unavailable
from bayplan.model.moves import RebalanceGoal
from bayplan.openstack.driver.dispatch import OpenStackDriver
from bayplan.planner import moves
from tests.support import services
from tests.support.fake_nova import FakeNova
from tests.unit import builders as b
from tests.unit.executor import rig
from tests.unit.service import story

MIB = 2**20


class History:
    """The last hour. Each load is a number, or a function of minutes ago."""

    def __init__(self):
        self._now, self.lines = int(time.time()), []

    def host(self, name, cpu, job="node", **when):
        labels = f'instance="{name}.example.org:9100",job="{job}"'
        busy = cpu if callable(cpu) else lambda _: cpu
        for n in range(8):
            idle = f'node_cpu_seconds_total{{{labels},cpu="{n}",mode="idle"}}'
            self._counter(idle, lambda ago: 1 - busy(ago) / 8, **when)
        for kind, mib in ("Total", 16384), ("Available", 12288):
            gauge = f"node_memory_Mem{kind}_bytes{{{labels}}}"
            self._gauge(gauge, mib * MIB, **when)

    def server(self, key, cpu, memory=512, **when):
        labels = f'{{resource="{key}"}}'
        when |= {"every": 5}
        self._counter(f"ceilometer_cpu{labels}", lambda _: cpu * 1e9, **when)
        self._gauge(f"ceilometer_memory_usage{labels}", memory, **when)

    def _counter(self, series, rate, reset=None, every=1, **when):
        total = 0
        for ago in range(60, -1, -every):
            total = (0 if ago == reset else total) + rate(ago) * 60 * every
            self._add(series, total, ago, **when)

    def _gauge(self, series, value, reset=None, every=1, **when):
        for ago in range(60, -1, -every):
            self._add(series, value, ago, **when)

    def _add(self, series, value, ago, absent=()):
        if ago not in absent:
            self.lines.append(f"{series} {value} {self._now - 60 * ago}")


class Server(fixtures.Fixture):
    """A Prometheus on loopback, which has a history and scrapes nothing."""

    def __init__(self, history):
        self._history = history
        self._program = services.program("prometheus")
        self._tool = Path(self._program).with_name("promtool")

    def _setUp(self):
        home = Path(self.useFixture(fixtures.TempDir()).path)
        (home / "history").write_text(
            "\n".join([*self._history.lines, "# EOF\n"])
        )
        (home / "empty.yml").write_text("scrape_configs: []\n")
        backfill = "tsdb create-blocks-from openmetrics history data"
        subprocess.run(
            [self._tool, *backfill.split()],
            cwd=home,
            check=True,
            capture_output=True,
        )
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        self.url = f"http://{address}"
        self._process = subprocess.Popen(
            [
                self._program,
                "--config.file=empty.yml",
                "--storage.tsdb.path=data",
                f"--web.listen-address={address}",
                "--log.level=error",
            ],
            cwd=home,
        )
        self.addCleanup(self.stop)
        story.eventually(self._is_ready, 20)

    def stop(self):
        self._process.kill()
        self._process.wait()

    def _is_ready(self):
        try:
            return requests.get(f"{self.url}/-/ready", timeout=5).ok
        except requests.ConnectionError:
            return False


class RealPrometheusTest(story.EngineTest):
    def setUp(self):
        super().setUp()
        history = History()
        history.host("busy", 7)
        history.host("idle", 1)
        history.host("idle", 1, job="twice")
        history.host("spiky", lambda ago: 8 if ago < 12 else 2)
        history.host("reset", 4, reset=12)
        history.host("silent", 0, absent=range(7))
        history.host("gappy", 0, absent=range(8, 22))
        history.server("steady", 3, reset=15)
        history.server("new", 2, absent=range(15, 61))
        history.server("stopped", 2, absent=range(10))
        history.server("nan", 2, memory=math.nan)
        history.server("jumped", 500)
        self.prometheus = self.useFixture(Server(history))
        hosts = "busy", "idle", "spiky", "reset", "silent", "gappy", "absent"
        servers = "steady", "new", "stopped", "nan", "jumped"
        self.doc = b.snapshot(
            dict.fromkeys(hosts, b.host(32)),
            servers=[b.server(name, "busy", "c4") for name in servers],
        )

    def start(self, live=None, **options):
        super().start(
            self.doc, live, prometheus={"url": self.prometheus.url} | options
        )

    def snapshot(self):
        return self.client.get_snapshot(story.ADMIN, load=True)

    def rebalance(self):
        return self.client.rebalance(story.ADMIN, aim="real-load")

    def test_only_complete_and_current_load_is_read(self):
        self.start()

        load = snapshot.read(self.snapshot()).load

        self.assertEqual(
            {"busy": (7, 7), "idle": (1, 1), "spiky": (2, 8), "reset": (4, 4)},
            {n: tuple(map(round, h.usage.cpu)) for n, h in load.hosts.items()},
        )
        self.assertEqual((8, 16384), load.hosts["idle"].size)
        self.assertEqual((4096, 4096), load.hosts["idle"].usage.memory)
        self.assertEqual(["steady"], list(load.servers))
        self.assertEqual((3, 3), tuple(map(round, load.servers["steady"].cpu)))

    def test_the_engine_and_its_snapshot_make_the_same_move(self):
        self.start()

        steps = self.rebalance()["steps"]
        saved = snapshot.read(self.snapshot())
        offline = moves.rebalance(
            saved, RebalanceGoal.REAL_LOAD, 10, b.endless()
        )

        for made in steps, move_plan.write(offline)["steps"]:
            self.assertEqual(
                [("steady", "idle", "busy CPU 88% to 50%, idle 12% to 50%")],
                [(s["server"], s["host"], s["reason"]) for s in made],
            )

    def test_an_engine_proposes_it_unasked_and_then_leaves_both_hosts(self):
        nova = FakeNova(snapshot.read(self.doc))
        self.start((nova, OpenStackDriver(nova.clients, rig.LIMITS)))

        story.eventually(lambda: "plan.proposed" in self.history())
        (plan,) = self.client.list_plans(story.ADMIN)
        self.client.apply_plan(story.ADMIN, plan["id"], key="once")
        story.eventually(lambda: "plan.completed" in self.history())

        self.assertEqual("idle", nova.machines["steady"].host)
        self.assertIn(
            "Left out for a move within the window: busy and idle.",
            self.rebalance()["warnings"],
        )

    def test_a_bad_query_or_a_dead_server_stops_only_this_aim(self):
        self.start(server_cpu_query="rate(")

        error = self.assertRaises(Unavailable, self.rebalance)
        self.assertIn("rejects [prometheus] server_cpu_query", str(error))
        self.prometheus.stop()
        error = self.assertRaises(Unavailable, self.rebalance)

        self.assertIn("the connection failed", str(error))
        self.assertEqual(str(error), self.snapshot()["x-load-error"])
        self.assertNotIn("x-load-error", self.client.get_snapshot(story.ADMIN))
        self.assertTrue(
            self.client.rebalance(story.ADMIN, aim="even-load")["moves"]
        )
