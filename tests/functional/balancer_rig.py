"""A balancer's guest, its members and Nova's metadata, all on loopback."""

import base64
import contextlib
import gzip
import http.client
import json
import os
import random
import re
import socket
import socketserver
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import fixtures
import yaml
from testtools import content

from bayplan.executor.haproxy import guest
from tests.support import processes

PATIENCE = 60


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise AssertionError(f"gave up waiting for {condition}")
        time.sleep(0.01)


def own_address():
    """A loopback address whose ports no other test is using."""
    return "127." + ".".join(str(random.randint(1, 254)) for _ in range(3))


def free_ports(address, count):
    with contextlib.ExitStack() as stack:
        probes = [socket.socket() for _ in range(count)]
        for probe in probes:
            stack.enter_context(probe).bind((address, 0))
        return [probe.getsockname()[1] for probe in probes]


def connect(address, port, source=None):
    return http.client.HTTPConnection(
        address, port, PATIENCE, source and (source, 0)
    )


def ask(connection, path="/"):
    """The body of a good answer, else its status or "refused"."""
    try:
        connection.request("GET", path)
        reply = connection.getresponse()
        body = reply.read().decode()
    except ConnectionError:
        connection.close()
        return "refused"
    return body if reply.status == 200 else reply.status


def ask_once(address, port, source=None, path="/"):
    with contextlib.closing(connect(address, port, source)) as connection:
        return ask(connection, path)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, body = self.server.site.answer(self.path)
        with contextlib.suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Length", len(body.encode()))
            self.end_headers()
            self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def handle_error(self, *_):
        """HAProxy ends a TCP check with a reset."""


class _Site(fixtures.Fixture):
    port = 0

    def _setUp(self):
        self.address = own_address()
        self._server = _Server((self.address, self.port), _Handler)
        self._server.site = self
        self.port = self._server.server_address[1]
        serve = self._server.serve_forever
        threading.Thread(target=serve, args=(0.02,), daemon=True).start()
        self.addCleanup(self.stop)

    def stop(self):
        self._server.shutdown()
        self._server.server_close()


class Member(_Site):
    """Answers with its name: at /slow, only once `proceed` is set."""

    def __init__(self, name, port=0):
        self.name, self.port = name, port
        self.paths = []
        self.proceed = threading.Event()

    def answer(self, path):
        self.paths.append(path)
        if path == "/slow":
            self.proceed.wait(PATIENCE)
        return 200, self.name


class Metadata(_Site):
    """Stands in for Nova's metadata service."""

    def __init__(self):
        self.keys, self.status, self.polls = {}, 200, 0

    def answer(self, path):
        self.polls += 1
        # Nova leaves "meta" out when there is none.
        doc = {"meta": self.keys} if self.keys else {}
        return self.status, json.dumps(doc)

    def wait_until_handled(self):
        """The second poll from now starts when the first is dealt with."""
        target = self.polls + 2
        wait_until(lambda: self.polls >= target)


def files_of(user_data):
    """What cloud-init would write, by path."""
    return {
        each["path"]: gzip.decompress(base64.b64decode(each["content"]))
        if each.get("encoding") == "gz+b64"
        else each["content"].encode()
        for each in yaml.safe_load(user_data)["write_files"]
    }


class Guest(fixtures.Fixture):
    """HAProxy as Debian's unit runs it, from the files in the user data."""

    def __init__(self, haproxy, config):
        self._haproxy = haproxy
        self._files = files_of(guest.user_data(config))

    def _setUp(self):
        self._home = Path(self.useFixture(fixtures.TempDir()).path)
        self.file = self._home / "haproxy.cfg"
        self.file.write_bytes(self._files[guest.FIRST_CONFIG])
        self._log = self._home / "log"
        self._log.touch()
        self.addDetail("log", content.content_from_file(self._log))
        self._master = self._start(self._haproxy, "-W", "-f", self.file).pid
        wait_until(lambda: self.loads() == 1)

    def _start(self, *argv):
        folder = os.path.dirname(self._haproxy)
        with self._log.open("a") as log:
            process = subprocess.Popen(
                argv,
                stdout=log,
                stderr=log,
                env={"PATH": f"{folder}:{os.defpath}"},
                start_new_session=True,
            )
        self.addCleanup(process.wait)
        self.addCleanup(os.killpg, process.pid, 9)
        return process

    def follow(self, metadata, reload=None):
        """Start the refresh script, with only the standard library."""
        script = self._home / "refresh"
        script.write_bytes(self._files[guest.SCRIPT])
        signal = f"sh -c 'kill -USR2 {self._master}'"
        self._start(
            sys.executable,
            "-IS",
            script,
            f"--url=http://{metadata.address}:{metadata.port}/meta_data.json",
            f"--file={self.file}",
            f"--reload={reload or signal}",
            "--interval=0.02",
        )

    def said(self):
        return self._log.read_text()

    def loads(self):
        return self.said().count("Loading success")

    def workers(self):
        forked = re.findall(r"New worker \((\d+)\) forked", self.said())
        return list(filter(processes.is_running, forked))
