"""A bayplan-engine that is started again when it ends, as systemd would."""

import configparser
import contextlib
import re
import signal
import subprocess
import sys
import threading

import fixtures

from tests.faults import waiting
from tests.faults.proxies import Link
from tests.support import paths


class Engine(fixtures.Fixture):
    """It has links of its own to the `broker` and the `database`."""

    def __init__(self, stem, stores, sections, history, bug=None):
        self.name = stem.name
        self._config = stem.with_suffix(".conf")
        self._log = stem.with_suffix(".log")
        self._stores, self._sections = stores, sections
        self._history, self._bug = history, bug
        self._lock = threading.Lock()

    def _setUp(self):
        self.broker = self.useFixture(Link(self._stores.transport_url))
        self.database = self.useFixture(Link(self._stores.database_url))
        parser = configparser.RawConfigParser()
        parser.read_dict(self._sections)
        parser["DEFAULT"] = {"transport_url": self.broker.url}
        parser["database"] = {"connection": self.database.url}
        with self._config.open("w") as file:
            parser.write(file)
        self.addCleanup(self._config.unlink)  # it has passwords
        self._log.write_text("")

    def make_tables(self):
        command = self._command("bayplan.cmd.manage", "db", "sync")
        subprocess.run(command, check=True, capture_output=True)

    def start(self):
        self._spawn()
        self.addCleanup(self._end, signal.SIGKILL)
        self.useFixture(waiting.Repeating(self._revive, 1))

    @property
    def epoch(self):
        """The last in which this process has led, or 0."""
        found = re.findall(r"Serving \S+ in epoch (\d+)", self._said())
        return int(found[-1]) if found else 0

    @property
    def is_up(self):
        return bool(re.search("Standing by for|Serving", self._said()))

    @contextlib.contextmanager
    def ended(self, how):
        with self._lock:
            self._end(how)
            try:
                yield
            finally:
                self._spawn()

    @contextlib.contextmanager
    def frozen(self):
        process = self._process
        process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            process.send_signal(signal.SIGCONT)

    def _command(self, module, *words):
        return [
            *(sys.executable, "-m", module),
            *("--config-file", self._config, *words),
        ]

    def _spawn(self):
        command = self._command("bayplan.cmd.engine")
        if self._bug:
            command = self._command("tests.faults.planted", self._bug)
        with self._log.open("a") as log:
            self._since = log.tell()
            self._process = subprocess.Popen(
                command,
                cwd=paths.ROOT,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def _end(self, how):
        self._process.send_signal(how)
        self._process.wait()

    def _revive(self):
        with self._lock:
            if (status := self._process.poll()) is not None:
                self._history.add("exit", engine=self.name, status=status)
                self._spawn()

    def _said(self):
        with self._log.open("rb") as log:
            log.seek(self._since)
            return log.read().decode(errors="replace")
