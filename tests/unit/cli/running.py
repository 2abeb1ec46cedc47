"""Run the bayplan command as a user would."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import fixtures
import testtools

from tests.support import forking
from tests.support.paths import ROOT

BAYPLAN = Path(sys.executable).parent / "bayplan"
SHOP = ROOT / "doc/examples/shop.yaml"
CLOUD = ROOT / "doc/examples/cloud.yaml"


class CommandTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.folder = Path(self.useFixture(fixtures.TempDir()).path)
        self.environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("OS_")
        } | {"HOME": str(self.folder)}

    def file(self, name, content):
        text = content if isinstance(content, str) else json.dumps(content)
        (self.folder / name).write_text(text)
        return self.folder / name

    def start(self, *words, **streams):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(
            [BAYPLAN, *words],
            cwd=self.folder,
            env=self.environment,
            text=True,
            # A test run in the background would hand down a deafness to it.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            **pipes | streams,
        )
        self.addCleanup(process.__exit__, None, None, None)
        self.addCleanup(process.kill)
        return process

    def bayplan(self, *words, status=0, stdin="", **streams):
        """Return standard output and error, having checked the status."""
        if streams:
            process = self.start(*words, **streams)
            out, err = process.communicate(stdin, timeout=120)
        else:
            where = {"cwd": self.folder, "env": self.environment}
            process = forking.run(BAYPLAN, *words, stdin=stdin, **where)
            out, err = process.stdout, process.stderr
        self.assertNotIn("Traceback", err)
        self.assertEqual(status, process.returncode, err)
        return out, err

    def json(self, *words, **how):
        return json.loads(self.bayplan(*words, "-f", "json", **how)[0])

    def complaint(self, *words, status=2):
        out, err = self.bayplan(*words, status=status)
        self.assertEqual("", out)
        return err
