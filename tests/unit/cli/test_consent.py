"""At a terminal, loss and downtime are shown and wait for a yes."""

import io
import json
import threading

import fixtures

from bayplan.cmd import cli
from bayplan.model import errors
from tests.support.terminal import Terminal
from tests.unit.cli.test_run_actions import SLOW, CommandCase
from tests.unit.service.story import ADMIN, ALPHA, eventually

END_OF_INPUT = "\x04"


class TerminalCase(CommandCase):
    def setUp(self):
        super().setUp()
        self.terminal = self.useFixture(Terminal())
        self.bayplan("apply", self.shop(count=3))

    def enter(self, *words, **streams):
        """Start a command, with its streams on the terminal unless given."""
        self.status = None
        for name, mode in ("stdin", "r"), ("stdout", "w"), ("stderr", "w"):
            stream = streams.get(name) or self.stream(mode)
            self.useFixture(fixtures.MonkeyPatch(f"sys.{name}", stream))

        def run():
            self.status = cli.main(["--config-file", self.config, *words])

        threading.Thread(target=run, daemon=True).start()

    def stream(self, mode):
        stream = open(self.terminal.device, mode, closefd=False)  # noqa: SIM115
        self.addCleanup(stream.close)
        return stream

    def question(self):
        return self.terminal.question(lambda: self.status is not None)

    def answer(self, text="yes\n", status=0):
        self.terminal.type(text)
        return self.ends(status)

    def ends(self, status=0):
        shown = self.terminal.rest(lambda: self.status is not None)
        self.assertEqual(status, self.status, shown)
        return shown

    def uuid(self, name):
        (machine,) = self.nova.of(f"shop/{name}")
        return machine.id

    def names(self):
        return sorted(m.name for m in self.nova.machines.values())

    def scale_elsewhere(self, **how):
        self.ended(self.client.scale(ALPHA, "shop", "web", key="s", **how))


class ApplyTest(TerminalCase):
    def test_nothing_happens_until_the_answer_is_yes(self):
        before, history = self.nova.summary(), self.history()
        self.enter("apply", self.shop(image="two"))

        shown = self.question()

        self.assertIn("REBUILD shop/web-0..2", shown)
        for uuid in before:
            self.assertRegex(shown, f"(?s)! Rebuilt with an empty.*{uuid}")
        self.assertEqual(
            (before, history), (self.nova.summary(), self.history())
        )
        self.assertNotIn("REBUILD", self.answer())
        self.assertEqual(
            {"two"}, {m.image for m in self.nova.machines.values()}
        )

    def test_any_other_answer_changes_nothing(self):
        before = self.nova.summary(), self.history()
        for answer in "no\n", "\n", "yes please\n", END_OF_INPUT:
            self.enter("apply", self.shop("absent"))
            self.question()

            self.assertIn("nothing was changed", self.answer(answer, 1))

        self.assertEqual(before, (self.nova.summary(), self.history()))

    def test_downtime_is_asked_about_too(self):
        for web, words in (
            ({}, ["--restart", "web-1"]),
            ({"servers": {1: {"state": "stopped"}}}, []),
        ):
            self.enter("apply", self.shop(**web), *words)

            self.assertRegex(
                self.question(),
                f"! Stopped.*\n +shop/web-1 +{self.uuid('web-1')}\n\n",
            )
            self.answer()

    def test_a_harmless_plan_a_check_and_the_flag_ask_nothing(self):
        for web, words in (
            ({"count": 4, "tags": ["new"]}, []),
            ({"image": "two"}, ["--check"]),
            ({"image": "two"}, ["--yes"]),
        ):
            self.enter("apply", self.shop(**web), *words)

            self.assertIn("changed: true", self.ends())

    def test_a_script_is_not_asked_though_its_output_is_on_a_terminal(self):
        self.enter("apply", self.shop("absent"), stdin=io.StringIO())

        self.ends()

        self.assertEqual([], self.names())

    def test_a_manifest_in_a_pipe_does_not_answer_for_the_person(self):
        with open(self.shop("absent")) as pipe:
            self.enter("apply", "-", stdin=pipe)

            self.question()
            self.answer("no\n", 1)

        self.assertEqual(3, len(self.names()))

    def test_redirected_output_hides_no_question_and_json_stays_alone(self):
        out = io.StringIO()
        words = "apply", self.shop("absent"), "-f", "json"
        self.enter(*words, stdout=out, stderr=io.StringIO())

        self.assertIn(self.uuid("web-0"), self.question())
        self.answer()

        self.assertEqual(
            "completed", json.loads(out.getvalue())["run"]["status"]
        )

    def test_a_saved_plan_is_asked_about(self):
        shop = self.shop(count=2)
        saved = self.file("saved", self.bayplan("plan", shop, "-f", "json"))
        self.enter("apply", shop, "--plan", saved)

        self.assertIn(self.uuid("web-2"), self.question())
        self.answer()

        self.assertEqual(["web-0", "web-1"], self.names())

    def test_a_server_that_came_meanwhile_is_asked_about_again(self):
        self.enter("apply", self.shop("absent"))
        self.question()
        self.scale_elsewhere(by=1)

        self.terminal.type("yes\n")

        self.assertRegex(
            self.question(), f"(?s)has changed.*{self.uuid('web-3')}"
        )
        self.answer("no\n", 1)
        self.assertEqual(4, len(self.names()))

    def test_a_plan_that_has_become_milder_goes_ahead(self):
        self.enter("apply", self.shop("absent"))
        self.question()
        self.scale_elsewhere(by=-1)

        self.assertIn("2 to delete", self.answer())

        self.assertEqual([], self.names())


class ScaleTest(TerminalCase):
    def test_a_relative_scale_counts_once_also_when_it_is_repeated(self):
        self.scale_elsewhere(count=4)
        words = "scale", "shop", "web", "-1", "--key", "once"
        self.enter(*words)
        self.assertIn(self.uuid("web-3"), self.question())
        self.answer()

        self.enter(*words)
        self.ends()

        self.assertEqual(["web-0", "web-1", "web-2"], self.names())

    def test_a_yes_for_one_server_does_not_delete_another(self):
        self.bayplan("scale", "shop", "web", "4")
        self.enter("scale", "shop", "web", "-1")
        self.question()
        self.scale_elsewhere(by=-1)

        self.terminal.type("yes\n")

        self.assertIn(self.uuid("web-2"), self.question())
        self.answer("no\n", 1)
        self.assertEqual(["web-0", "web-1", "web-2"], self.names())


class SteeringTest(TerminalCase):
    def test_the_rollback_of_a_completed_plan_is_asked_about(self):
        self.bayplan("scale", "shop", "web", "+1")
        self.enter("rollback", "shop")

        self.assertIn(self.uuid("web-3"), self.question())
        self.answer()

        self.assertEqual(3, len(self.names()))

    def test_so_is_undoing_what_a_plan_has_built_so_far(self):
        shop = self.shop(count=4, image="two", update=SLOW)
        self.bayplan("apply", shop, "--no-wait")
        eventually(lambda: "step.drain" in self.history())
        self.bayplan("cancel", "shop")
        built = self.uuid("web-3")

        for answer, status, left in ("no\n", 1, 4), ("yes\n", 0, 3):
            self.enter("rollback", "shop", "--skip-drain")
            self.assertIn(built, self.question())
            self.answer(answer, status)
            self.assertEqual(left, len(self.names()))

    def test_and_so_is_the_rest_of_a_paused_plan(self):
        shop = self.shop(user_data="new", image="bad")
        self.bayplan("apply", shop, "--on-failure", "pause", status=4)
        self.nova.bad_images.clear()
        self.enter("resume", "shop")

        self.assertIn(self.uuid("web-2"), self.question())

        self.assertIn("completed", self.answer())


class MovesTest(TerminalCase):
    def fence(self):
        host = self.nova.machines[self.uuid("web-0")].host
        self.nova.set_service(host, forced_down=True)
        self.engine.tracker.sync()
        return host

    def test_live_migrations_are_not_asked_about(self):
        host = self.nova.machines[self.uuid("web-0")].host
        self.enter("drain", host, "--apply")

        self.assertIn("drain: completed", self.ends())

    def test_an_evacuation_is(self):
        host = self.fence()
        self.enter("repair", "--apply")

        self.assertIn(self.uuid("web-0"), self.question())
        self.answer()

        self.assertNotIn(host, {m.host for m in self.nova.machines.values()})

    def test_also_when_it_was_proposed_earlier(self):
        self.fence()
        before = self.nova.summary()
        proposal = self.client.repair(ADMIN, key="later")
        self.enter("plan", "apply", proposal["id"])

        self.assertIn(self.uuid("web-0"), self.question())
        self.answer("no\n", 1)

        self.assertEqual(before, self.nova.summary())


class VolumesTest(TerminalCase):
    def setUp(self):
        super().setUp()
        self.bayplan("apply", self.shop(count=3, disk=5))
        (self.volume,) = self.nova.project_resources.volumes_of(
            self.uuid("web-2")
        )

    def test_removing_storage_names_the_volume(self):
        self.enter("scale", "shop", "web", "2", "--remove-storage")

        self.assertRegex(
            self.question(), f"volume is deleted.*\n.*{self.volume['id']}"
        )
        self.answer("no\n", 1)

    def test_a_purge_waits_for_a_yes(self):
        self.bayplan("scale", "shop", "web", "2")
        uuid = self.volume["id"]

        for answer, status, kept in ("no\n", 1, True), ("y\n", 0, False):
            self.enter("orphan", "purge", uuid)
            self.assertIn(f"{uuid}  5 GB, of shop/web-2", self.question())
            self.answer(answer, status)
            self.assertEqual(kept, uuid in self.nova.project_resources.volumes)


class CallerTest(TerminalCase):
    def test_a_tenant_who_asks_for_consent_is_shown_no_host(self):
        absent = {"name": "shop", "state": "absent"}

        needed = self.assertRaises(
            errors.ConsentRequired,
            lambda: self.client.apply(ALPHA, absent, key="k", consent=[]),
        )

        self.assertNotIn("node", json.dumps([needed.plan, needed.impacts]))
        ids = [each["id"] for each in needed.impacts]
        self.ended(self.client.apply(ALPHA, absent, key="k", consent=ids))
        self.assertEqual([], self.names())

    def test_consent_is_a_list_of_ids(self):
        error = self.assertRaises(
            errors.InvalidInput,
            lambda: self.client.scale(
                ALPHA, "shop", "web", by=-1, key="k", consent="yes"
            ),
        )

        self.assertIn("consent: expected a list", str(error))
