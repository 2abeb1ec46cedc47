"""The commands, run in this process to spare each the time to start."""

import contextlib
import io
import json
import re
import textwrap
from pathlib import Path

import fixtures
import testtools

from bayplan.cli import app
from tests.support.paths import ROOT
from tests.unit import builders as b
from tests.unit.planner.moves.story import nova_group, pair

CROWDED = b.snapshot(
    b.hosts(4, 4),
    servers=[b.server("app/w-0", "h1"), b.server("app/w-1", "h1")],
    deployments=[pair("anti-affinity")],
)


class CommandsTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.folder = Path(self.useFixture(fixtures.TempDir()).path)
        self.patch(app.Bayplan, "configure_logging", lambda _: None)

    def bayplan(self, line, status=0, **files):
        for name, doc in files.items():
            (self.folder / name).write_text(json.dumps(doc))
        said = io.StringIO()
        with (
            contextlib.chdir(self.folder),
            contextlib.redirect_stdout(said),
            contextlib.redirect_stderr(said),
        ):
            ended = app.Bayplan().run(line.split())
        self.assertEqual(status, ended, said.getvalue())
        return said.getvalue()

    def test_the_examples_print_what_the_manual_shows(self):
        for name in ("shop.yaml", "cloud.yaml"):
            (self.folder / name).symlink_to(ROOT / "doc/examples" / name)
        (build, _), *examples = re.findall(
            r"^   \$ bayplan (.*)\n((?:\n*   (?!\$).*\n)*)",
            (ROOT / "doc/source/admin/moves.rst").read_text(),
            re.MULTILINE,
        )
        self.bayplan(build)

        self.assertEqual(2, len(examples))
        for line, shown in examples:
            said = self.bayplan(line, status=int(": partial" in shown))
            self.assertEqual(textwrap.dedent(shown), said)

    def test_a_campaign_prints_what_the_manual_shows(self):
        (self.folder / "cloud.yaml").symlink_to(
            ROOT / "doc/examples/cloud.yaml"
        )
        ((line, shown),) = re.findall(
            r"^   \$ bayplan (.*)\n((?:\n*   (?!\$).*\n)*)",
            (ROOT / "doc/source/admin/maintenance.rst").read_text(),
            re.MULTILINE,
        )

        self.assertEqual(textwrap.dedent(shown), self.bayplan(line))

    def test_a_campaign_says_what_is_wrong_with_its_arguments(self):
        for words, why in {
            "": "or else give --all",
            "h1 --all": "or else give --all",
            "--all --level rack": "--max-per rack=N",
            "--all --max-per host=1 --max-per host=2": "host twice",
            "--all --max-per row=1": "no host has a 'row' label",
            "h3": "no host 'h3'",
        }.items():
            said = self.bayplan(f"maintain {words} --snapshot c", 2, c=CROWDED)
            self.assertIn(why, said)

    def test_so_does_the_example_of_real_load(self):
        page = (ROOT / "doc/source/admin/load.rst").read_text()
        found = re.search(r"   \$ bayplan (.*)\n((?:\n*   .*\n)*)", page)
        (self.folder / "measured.yaml").symlink_to(
            ROOT / "doc/examples/measured.yaml"
        )

        self.assertEqual(textwrap.dedent(found[2]), self.bayplan(found[1]))

    def test_room_is_made_as_the_manual_shows(self):
        cloud, line, shown = re.search(
            r"(   version: 1\n(?:   .*\n)*)\n.*\n\n"
            r"   \$ bayplan (.*)\n((?:\n*   .*\n)*)",
            (ROOT / "doc/source/admin/rebalancing.rst").read_text(),
        ).groups()
        (self.folder / "cloud.yaml").write_text(textwrap.dedent(cloud))

        self.assertEqual(textwrap.dedent(shown), self.bayplan(line))

    def test_the_aim_room_and_a_known_flavor_go_together(self):
        for options, cause in (
            ("--aim room", "needs a flavor"),
            ("--aim free-hosts --flavor c1", "goes with the aim room"),
            ("--project p", "goes with --aim room"),
            ("--aim room --flavor c11", "did you mean 'c1'?"),
        ):
            line = f"rebalance {options} --snapshot c"
            self.assertIn(cause, self.bayplan(line, 2, c=CROWDED))

    def test_a_rule_that_the_audit_names_can_be_repaired(self):
        said = self.bayplan("audit --snapshot c -f json", 1, c=CROWDED)
        (broken,) = json.loads(said)["violations"]

        said = self.bayplan(f"repair --rule {broken['rule']} --snapshot c")

        self.assertRegex(said, "migrate +app/w-0 +h1 +h2 +- +to keep app/kept")
        said = self.bayplan("repair --rule app/kep --snapshot c", 2)
        self.assertIn("did you mean 'app/kept'?", said)

    def test_downtime_is_stated(self):
        cloud = b.snapshot(
            b.hosts(4, 4),
            servers=[b.server("a", "h1")],
            server_groups=[nova_group("affinity", "a")],
        )

        refused = self.bayplan("drain h1 --snapshot c", 1, c=cloud)
        allowed = self.bayplan("drain h1 --snapshot c --allow-downtime")

        self.assertIn("needs --allow-downtime", refused)
        self.assertRegex(allowed, r"(?s)shelve .* unshelve .*\n! Downtime: ")

    def test_room_that_is_made_is_in_the_saved_snapshot(self):
        servers = [b.server("a", "h1", "c2"), b.server("b", "h2", "c2")]

        said = self.bayplan(
            "plan m --make-room --snapshot c --save-snapshot after",
            m=b.manifest(w=b.group(1, "c4")),
            c=b.snapshot(b.hosts(4, 4), servers=servers),
        )

        self.assertIn("1 move, the fewest possible.", said)
        saved = json.loads((self.folder / "after").read_text())
        self.assertEqual(
            {"a": "h2", "b": "h2", "w-0": "h1"},
            {server["name"]: server["host"] for server in saved["servers"]},
        )
