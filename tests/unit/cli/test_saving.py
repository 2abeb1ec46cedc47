import os
from pathlib import Path

import fixtures
import testtools

from bayplan.cli.commands import snapshots


class Saving(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.folder = Path(self.useFixture(fixtures.TempDir()).path)
        self.path = self.folder / "cloud.json"

    def test_a_new_file_is_private(self):
        snapshots.save(self.path, ["a", "b"])
        self.assertEqual("ab", self.path.read_text())
        self.assertEqual(0o600, self.path.stat().st_mode & 0o777)

    def test_an_interruption_leaves_the_old_file_and_no_other(self):
        def pieces():
            yield "new"
            raise KeyboardInterrupt

        self.path.write_text("old")
        self.assertRaises(
            KeyboardInterrupt, snapshots.save, self.path, pieces()
        )
        self.assertEqual("old", self.path.read_text())
        self.assertEqual([self.path], list(self.folder.iterdir()))

    def test_a_link_and_a_mode_are_kept(self):
        self.path.touch()
        self.path.chmod(0o640)
        (self.folder / "link").symlink_to(self.path)
        snapshots.save(self.folder / "link", ["new"])
        self.assertEqual("new", self.path.read_text())
        self.assertEqual(0o640, self.path.stat().st_mode & 0o777)

    def test_a_pipe_is_written_to_and_not_replaced(self):
        os.mkfifo(self.path)
        reader = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK)
        self.addCleanup(os.close, reader)
        snapshots.save(self.path, ["new"])
        self.assertEqual(b"new", os.read(reader, 9))
