"""Real engines and their peers, as processes on a private broker."""

import contextlib
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

import fixtures
import oslo_messaging

from bayplan.client import Client
from benchmarks import peer
from benchmarks.rows import require
from tests.functional.engine_process import Bus, EngineProcess
from tests.support import paths, services

OPERATOR = {"roles": ["admin"], "project_id": "bench"}
# In seconds. Only a fault takes this long.
PATIENCE = 1800


class Engine(EngineProcess):
    forked = False

    def wait_for(self, words):
        """Return the log, once it has these words."""
        deadline = time.monotonic() + PATIENCE
        while words not in (said := self.said()):
            require(self.process.poll() is None, f"the engine ended: {said}")
            require(time.monotonic() < deadline, f"no {words!r} in the log")
            time.sleep(0.1)
        return said

    def start(self):
        self.launch()
        self.wait_for("Serving")
        self.wait_for("Ready, with")

    def megabytes(self, measure="VmRSS"):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition(f"{measure}:")[2].split()[0]) * 1024 / 1e6

    def peak_megabytes(self):
        return self.megabytes("VmHWM")


class Rig(fixtures.Fixture):
    """A virtual host, and whatever is started on it."""

    def setUp(self):
        # Not in _setUp, which would turn a skip into an error.
        super().setUp()
        with contextlib.ExitStack() as undo:
            self.broker = undo.enter_context(services.RabbitMQ())
            self.bus = undo.enter_context(Bus(self.broker.transport_url))
            self.folder = Path(undo.enter_context(fixtures.TempDir()).path)
            self.addCleanup(undo.pop_all().close)

    def engine(self, snapshot, region="RegionOne", kind=Engine, **sections):
        """Start an engine on a snapshot. Return it, and its client."""
        path = self.folder / f"{region}.json"
        path.write_text(json.dumps(snapshot))
        engine = kind(
            DEFAULT={
                "transport_url": self.broker.transport_url,
                "region": region,
                "snapshot_file": path,
            },
            database={"connection": self.useFixture(services.MariaDB()).url},
            **sections,
        )
        self.useFixture(engine).start()
        return engine, Client(self.bus.calls, region, PATIENCE)

    def peer(self, listening=False):
        """Start bare oslo.messaging. Return its process, and its client."""
        process = subprocess.Popen(
            [sys.executable, "-m", peer.__name__],
            cwd=paths.ROOT,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.addCleanup(process.communicate)
        self.addCleanup(process.kill)
        settings = [self.broker.transport_url, listening]
        print(json.dumps(settings), file=process.stdin, flush=True)
        require(process.stdout.readline(), "the peer did not start")
        client = oslo_messaging.get_rpc_client(self.bus.calls, peer.TARGET)
        return process, client


def timed(action):
    """Return the seconds that an action takes, and its result."""
    began = time.perf_counter()
    result = action()
    return time.perf_counter() - began, result


def medians(rounds, *trials):
    """Run trials in turn, so that a busy machine slows them all alike.

    Each returns its seconds. A tenth more rounds come first, to warm up.
    """
    warming = 1 + rounds // 10
    times = [[trial() for trial in trials] for _ in range(warming + rounds)]
    return [statistics.median(t) for t in zip(*times[warming:], strict=True)]
