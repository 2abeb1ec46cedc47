"""`bayplan maintain --apply`, with the operator's command on this side."""

import itertools
import json
import pathlib
import shlex
import sys
import unittest.mock

import fixtures

from bayplan.cli import hooks
from tests.support.paths import ROOT
from tests.unit.cli.test_run_actions import CommandCase


class CampaignTest(CommandCase):
    def setUp(self):
        super().setUp()
        beats = itertools.count()
        self.nova.heartbeat = lambda host: next(beats)
        self.useFixture(fixtures.EnvironmentVariable("HERE", self.folder))
        self.useFixture(fixtures.EnvironmentVariable("HOME", self.folder))
        self.useFixture(fixtures.EnvironmentVariable("XDG_CACHE_HOME"))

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

    def test_it_goes_on_without_a_host_by_the_command_that_it_shows(self):
        words = "node0", "--apply", "--notice", "0", "--run", "false"
        said = self.bayplan("maintain", *words, status=4)
        command = said.partition("without that host: bayplan ")[2]

        said = self.bayplan(*command.splitlines()[0].split(), status=1)

        self.assertIn("node0 was taken out", said)
        self.bayplan("undrain", "node0", "--apply")
        self.assertFalse(self.nova.compute["node0"].disabled)
        offline = "undrain", "node0", "--snapshot", "any"
        self.assertRaises(SystemExit, self.bayplan, *offline)

    def test_two_commands_never_work_on_one_host_or_repeat_an_answer(self):
        step = {"id": 3, "action": "maintain", "host": "h", "deadline": "soon"}
        run, engine = {"waiting_steps": [step]}, unittest.mock.Mock()
        engine.client.get_run.return_value = run
        first, second = (
            hooks.Hooks(unittest.mock.MagicMock(), engine, "plan", command)
            for command in ('touch "$HERE/1.done"', 'touch "$HERE/2.done"')
        )

        first.serve(run)
        second.serve(run)
        first.finish()
        engine.client.get_run.return_value = {"waiting_steps": []}
        second.serve(run)
        second.finish()

        self.assertEqual(["1"], self.marks())
        later = {"waiting_steps": [step | {"id": 5}]}
        engine.client.get_run.return_value = later
        second.serve(later)
        second.finish()
        self.assertEqual(["1", "2"], self.marks())

    def test_locks_that_cannot_be_kept_are_refused_before_it_starts(self):
        taken = self.file("cache", "")
        self.useFixture(fixtures.EnvironmentVariable("XDG_CACHE_HOME", taken))
        words = "maintain", "node0", "--apply", "--run", "true"

        self.assertIn("XDG_CACHE_HOME", self.bayplan(*words, status=2))

        self.assertEqual([], self.nova.calls)

    def test_a_repeat_is_answered_though_what_it_names_is_gone(self):
        self.bayplan("apply", self.shop())
        server = next(iter(self.nova.machines.values()))
        more = "--awkward", f"{server.id}=cold", "--apply", "--no-wait"
        maintain = "maintain", server.host, *more, "--window", "22:00-23:00"
        drain = "drain", server.host, *more

        def plan(words):
            said = self.bayplan(*words, "--key", words[0], "-f", "json")
            return json.loads(said)["id"]

        first = [plan(maintain)]
        self.bayplan("cancel", first[0])
        first.append(plan(drain))
        self.bayplan("wait", first[1])
        self.bayplan("apply", self.shop("absent"), "--yes")

        self.assertEqual(first, [plan(maintain), plan(drain)])
        self.assertIn(server.id, self.bayplan(*drain, status=2))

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
