"""`bayplan maintain --apply`, with the operator's command on this side."""

import itertools
import json
import pathlib
import shlex
import sys

import fixtures

from tests.support.paths import ROOT
from tests.unit.cli.test_run_actions import CommandCase


class CampaignTest(CommandCase):
    def setUp(self):
        super().setUp()
        beats = itertools.count()
        self.nova.heartbeat = lambda host: next(beats)
        self.useFixture(fixtures.EnvironmentVariable("HERE", self.folder))
        self.useFixture(fixtures.EnvironmentVariable("HOME", self.folder))

    def marks(self):
        return sorted(p.stem for p in pathlib.Path(self.folder).glob("*.done"))

    def plan_id(self):
        return json.loads(self.bayplan("plan", "list", "-f", "json"))[0]["id"]

    def test_a_waves_commands_run_side_by_side(self):
        self.bayplan("apply", self.shop())
        meet = (
            'touch "$HERE/$BAYPLAN_HOST.done"; for n in $(seq 500); do '
            '[ "$(ls "$HERE"/*.done | wc -l)" = 2 ] && exit; sleep 0.02; '
            "done; exit 1"
        )

        said = self.bayplan(
            "maintain", "--level", "rack", "cabinet0", "--apply", "--run", meet
        )

        self.assertEqual(["node0", "node1"], self.marks())
        self.assertIn("1 of 1 wave and 2 of 2 hosts done", said)

    def test_a_failed_command_pauses_it_and_another_takes_over(self):
        said = self.bayplan(
            "maintain", "node0", "--apply", "--run", "exit 7", status=4
        )

        self.assertIn(
            "maintain node0: the command exited with status 7, so it stays",
            " ".join(said.split()),
        )
        self.bayplan("resume", self.plan_id(), "--no-wait")
        self.bayplan("wait", self.plan_id(), "--run", 'touch "$HERE/$1.done"')
        self.assertEqual(["node0"], self.marks())
        self.assertFalse(self.nova.compute["node0"].disabled)

    def test_it_can_be_paused_while_it_waits_for_its_window(self):
        words = "--apply", "--window", "22:00-23:00", "--no-wait"
        self.bayplan("maintain", "--all", *words)

        self.assertIn("paused", self.bayplan("pause", self.plan_id()))
        self.assertIn("Not maintained", self.bayplan("cancel", self.plan_id()))

    def test_options_that_would_do_nothing_are_refused(self):
        for words, why in (
            (["--run", "true"], "--apply"),
            (["--notice", "60"], "--apply"),
            (["--apply", "--run", "true", "--no-wait"], "--no-wait"),
            (["--apply", "--window", "soon"], "22:00-05:00"),
        ):
            said = self.bayplan("maintain", "node0", *words, status=2)
            self.assertIn(why, said)
        blank = "maintain", "node0", "--apply", "--run", " "
        self.assertRaises(SystemExit, self.bayplan, *blank)

    def test_the_manuals_playbook_maintains_only_the_empty_host(self):
        # These keep the playbook from changing the machine that runs the test.
        harmless = {
            "upgrade_command": [
                "touch",
                f"{self.folder}/{{{{ inventory_hostname }}}}.done",
            ],
            "reboot_host": False,
            "ansible_become": False,
            "ansible_connection": "local",
            "ansible_python_interpreter": sys.executable,
        }
        playbook = shlex.join(
            [
                str(pathlib.Path(sys.executable).parent / "ansible-playbook"),
                str(ROOT / "doc/examples/ansible/patch-host.yml"),
                "--inventory=node0,node1",
                "--extra-vars=@"
                + self.file("vars.json", json.dumps(harmless)),
            ]
        )
        command = f'{playbook} --limit "$BAYPLAN_HOST" >"$HERE/log" 2>&1'

        self.bayplan("maintain", "node1", "--apply", "--run", command)

        self.assertEqual(["node1"], self.marks())
