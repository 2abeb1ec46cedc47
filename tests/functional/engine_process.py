"""A real bayplan-engine, and what stands around it."""

import configparser
import contextlib
import pathlib
import queue
import signal
import socket
import sys
import threading
import urllib.parse

import fixtures
import oslo_messaging
from oslo_config import cfg
from testtools import content

from bayplan.client import Client
from tests.support import forking
from tests.unit.service import story

BIN = pathlib.Path(sys.executable).parent


def write_conf(path, **sections):
    parser = configparser.RawConfigParser()
    parser.read_dict(sections)
    with open(path, "w") as file:
        parser.write(file)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class EngineProcess(fixtures.Fixture):
    """`sections` are those of its bayplan.conf."""

    # False where a new interpreter's start, exit or size is the subject.
    forked = True

    def __init__(self, **sections):
        self.sections = sections

    def _setUp(self):
        folder = pathlib.Path(self.useFixture(fixtures.TempDir()).path)
        self.config, self.log = folder / "bayplan.conf", folder / "log"
        write_conf(self.config, **self.sections)
        self.log.touch()
        self.addDetail("engine", content.content_from_file(str(self.log)))
        self.process = None
        self.addCleanup(self.kill)
        forking.run(
            "bayplan-manage", "--config-file", self.config, "db", "sync"
        ).check_returncode()

    def command(self, program, *words):
        return [BIN / program, "--config-file", self.config, *words]

    def run(self, program, *words):
        return forking.run(*self.command(program, *words))

    def launch(self):
        self._earlier = self.log.stat().st_size
        command, log = self.command("bayplan-engine"), self.log
        self.process = forking.start(command, log, log, fork=self.forked)

    def said(self):
        """What it has logged since it was last launched."""
        return self.log.read_bytes()[self._earlier :].decode()

    def wait_for(self, words, times=1):
        def logged():
            assert self.process.poll() is None, self.said()
            return self.said().count(words) >= times

        story.eventually(logged, 120)

    def start(self):
        """Start it, and wait until it serves and has read its cloud."""
        self.launch()
        self.wait_for("Ready, with")

    def stand_by(self):
        self.launch()
        self.wait_for("Standing by")

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def terminate(self):
        self.process.terminate()
        return self.process.wait(120)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()


class Bus(fixtures.Fixture):
    """Another program on the broker."""

    def __init__(self, url, exchange="openstack"):
        self.url = url
        self.conf = cfg.ConfigOpts()
        oslo_messaging.TransportURL(self.conf)
        self.conf.set_override("control_exchange", exchange)

    def _setUp(self):
        self.calls = oslo_messaging.get_rpc_transport(self.conf, self.url)
        self.addCleanup(self.calls.cleanup)
        self.notifications = oslo_messaging.get_notification_transport(
            self.conf, self.url
        )
        self.addCleanup(self.notifications.cleanup)

    def client(self, region="RegionOne"):
        return Client(self.calls, region, timeout=60)

    def listen(self, exchange, topic):
        """Return a queue of (event type, payload, metadata)."""
        received = queue.SimpleQueue()

        class Endpoint:
            def info(self, context, publisher, event_type, payload, metadata):
                received.put((event_type, payload, metadata))

        target = oslo_messaging.Target(exchange=exchange, topic=topic)
        listener = oslo_messaging.get_notification_listener(
            self.notifications, [target], [Endpoint()]
        )
        listener.start(override_pool_size=1)
        self.addCleanup(listener.wait)
        self.addCleanup(listener.stop)
        return received


class Proxy(fixtures.Fixture):
    """A way to a loopback server that can be cut. `url` leads through it."""

    def __init__(self, url):
        self._real = urllib.parse.urlsplit(url)

    def _setUp(self):
        self._door = socket.create_server(("127.0.0.1", 0))
        self._sockets, self._open = [], True
        account = self._real.netloc.rpartition("@")[0]
        address = f"{account}@127.0.0.1:{self._door.getsockname()[1]}"
        self.url = self._real._replace(netloc=address).geturl()
        threading.Thread(target=self._serve, daemon=True).start()
        self.addCleanup(self.cut)
        self.addCleanup(_close, self._door)

    def cut(self):
        self._open = False
        while self._sockets:
            _close(self._sockets.pop())

    def restore(self):
        self._open = True

    def _serve(self):
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._door.accept()
                if not self._open:
                    _close(near)
                    continue
                far = socket.create_connection(("127.0.0.1", self._real.port))
                self._sockets += [near, far]
                for ends in (near, far), (far, near):
                    threading.Thread(
                        target=_pump, args=ends, daemon=True
                    ).start()


def _pump(source, sink):
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
    _close(sink)


def _close(connection):
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
    connection.close()
