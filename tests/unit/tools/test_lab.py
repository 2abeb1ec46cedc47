"""Wiping a lab copes with whatever a crash left, and takes nothing else."""

import json
import subprocess
import sys
import unittest
from pathlib import Path

import fixtures
import testtools

from tests.support import lab

# A daemon whose first process has died. Its child waits for standard input.
ORPHAN_MAKER = "import os; os.fork() or os.write(1, os.read(0, 100))"


@unittest.skipUnless(sys.platform == "linux", "the lab runs on Linux only")
class WipeTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.home = Path(self.useFixture(fixtures.TempDir()).path)
        self.state = self.home / "state"
        self.pid_file = self.state / "run/daemon.pid"
        self.pid_file.parent.mkdir(parents=True)
        (self.state / "settings.json").write_text("{}")

    def wipe(self):
        lab.run(self.home, "down", "--wipe")

    def reply_of_an_orphan_after_a_wipe(self, working_in):
        with subprocess.Popen(
            [sys.executable, "-c", ORPHAN_MAKER],
            cwd=working_in,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        ) as daemon:
            daemon.wait()
            record = {"pid": daemon.pid, "birth": "earlier"}
            self.pid_file.write_text(json.dumps(record))
            self.wipe()
            return daemon.communicate(b"alive")[0]

    def test_the_orphans_of_a_killed_daemon_are_stopped(self):
        reply = self.reply_of_an_orphan_after_a_wipe(working_in=self.state)
        self.assertEqual(b"", reply)

    def test_another_process_that_was_given_a_daemons_id_is_spared(self):
        reply = self.reply_of_an_orphan_after_a_wipe(working_in=self.home)
        self.assertEqual(b"alive", reply)

    def test_files_cut_short_or_from_another_version_do_not_matter(self):
        self.pid_file.write_text('{"pid"')
        (self.state / "settings.json").write_text('{"unheard_of": 1}')
        self.wipe()
        self.assertFalse(self.state.exists())

    def test_a_folder_that_is_not_a_labs_is_left_alone(self):
        (self.state / "settings.json").rename(self.state / "thesis.txt")
        self.wipe()
        self.assertTrue((self.state / "thesis.txt").exists())
