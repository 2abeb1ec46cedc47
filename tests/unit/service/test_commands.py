import io
import json
import pathlib

import fixtures
import testtools

from bayplan.cmd import engine, manage
from bayplan.conf import opts
from bayplan.model.policy import Fill, PlacementPolicy
from bayplan.openstack import connection
from tests.support import paths
from tests.unit.service import story


class CommandTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.folder = pathlib.Path(self.useFixture(fixtures.TempDir()).path)
        self.useFixture(fixtures.FakeLogger())
        self.patch(engine.log, "setup", lambda *_: None)
        (self.folder / "cloud").write_text(json.dumps(story.cloud_doc()))

    def config(self, text):
        path = self.folder / "bayplan.conf"
        path.write_text(
            "[DEFAULT]\ntransport_url = kombu+memory:////\n"
            f"snapshot_file = {self.folder}/cloud\n"
            f"[database]\nconnection = sqlite:///{self.folder}/db\n{text}"
        )
        return str(path)

    def command(self, program, *words, config=""):
        said = io.StringIO()
        with (
            fixtures.MonkeyPatch("sys.stdout", said),
            fixtures.MonkeyPatch("sys.stderr", said),
        ):
            status = program.main(
                ["--config-file", self.config(config), *words]
            )
        return status, said.getvalue()

    def test_the_engine_wants_the_schema_that_db_sync_makes(self):
        self.assertEqual((0, "none\n"), self.command(manage, "db", "version"))
        status, said = self.command(engine)
        self.assertEqual(1, status)
        self.assertIn("run 'bayplan-manage db sync'", said)
        for action in "sync", "sync", "version":
            self.assertEqual((0, "0007\n"), self.command(manage, "db", action))

    def test_purge_keeps_at_least_a_day_and_says_what_it_did(self):
        self.command(manage, "db", "sync")
        for config, days in (
            ("", ["--days", "0"]),
            ("[limits]\nhistory_days = 0", []),
        ):
            status, said = self.command(
                manage, "db", "purge", *days, config=config
            )
            self.assertEqual((2, True), (status, "give --days" in said))
        self.assertEqual(
            (0, "Nothing is old enough.\n"),
            self.command(manage, "db", "purge"),
        )

    def test_a_wrong_option_is_named_and_no_password_is(self):
        for config, words in (
            ("[planning]\nfill = full", "fill"),
            ("[planning]\nstandby_share = nan", "standby_share"),
            ("[planning]\ntime_limit = 500", "above max_time_limit"),
            ("[holds]\nttl = 0", "ttl"),
            ("[tracker]\ntopics =", "[tracker] topics"),
            ("[DEFAULT]\nregion = a#b", "region"),
            ("[DEFAULT]\nsnapshot_file = absent.yaml", "absent.yaml"),
            ("[DEFAULT]\nsnapshot_file =", "[nova]"),
            ("[DEFAULT]\ntransport_url = u:hunter2@h", "transport_url"),
            ("[tracker]\ntransport_url = rabbit://u:hunter2", "[tracker]"),
            ("[database]\nconnection = u:hunter2@h", "[database] connection"),
            ("[database]\nconnection = no://u:hunter2@h", "[database]"),
            ("password hunter2", "bayplan.conf:6"),
        ):
            status, said = self.command(engine, config=config)
            self.assertEqual(2, status, said)
            self.assertIn(words, said)
            self.assertNotIn("hunter2", said)

    def test_the_options_give_the_placement_policy(self):
        def policy(text):
            conf = opts.load([self.config(text)])
            return opts.placement_policy(conf)

        self.assertEqual(PlacementPolicy(), policy(""))
        self.assertEqual(
            PlacementPolicy(Fill.SPREAD, 0.2, isolated_aggregates=True),
            policy(
                "[planning]\nfill = spread\nstandby_share = 0.2\n"
                "aggregate_extra_specs = no\ntenant_isolation = no\n"
                "isolated_aggregates = yes"
            ),
        )

    def test_the_sample_configuration_gives_credentials(self):
        conf = opts.load([paths.ROOT / "etc/bayplan/bayplan.conf"])
        auth = connection.connect(conf).session.auth
        self.assertEqual("http://controller:5000/v3", auth.auth_url)
