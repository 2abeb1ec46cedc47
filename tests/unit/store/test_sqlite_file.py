"""The default database is a file, and holds tenants' user data."""

import os
import pathlib
import stat

import fixtures
import testtools

from bayplan.conf import opts
from bayplan.model.errors import Unavailable
from bayplan.store import database


class SqliteFileTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.folder = pathlib.Path(self.useFixture(fixtures.TempDir()).path)
        self.addCleanup(os.umask, os.umask(0o022))

    def mode_after_sync(self, file):
        conf = opts.new_conf()
        database.register_options(conf)
        conf(
            [], default_config_files=[], default_config_dirs=[], use_env=False
        )
        conf.set_override("connection", f"sqlite:///{file}", "database")
        made = database.Database(conf)
        self.addCleanup(made.close)
        made.sync()
        return stat.S_IMODE(file.stat().st_mode)

    def test_a_new_one_is_readable_by_its_owner_only(self):
        self.assertEqual(0o600, self.mode_after_sync(self.folder / "db"))

    def test_one_that_exists_keeps_its_mode(self):
        (self.folder / "db").touch(0o640)

        self.assertEqual(0o640, self.mode_after_sync(self.folder / "db"))

    def test_a_missing_folder_is_the_database_s_failure(self):
        self.assertRaises(
            Unavailable, self.mode_after_sync, self.folder / "no" / "db"
        )
