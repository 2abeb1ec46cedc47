"""At a terminal, `apply` and `scale` delete a server only after a yes."""

import subprocess

from tests.lab.applying import ABSENT, ApplyCase
from tests.support.terminal import Terminal

WEB = {"flavor": "tiny", "image": "image-a", "min": 1, "max": 3, "count": 3}


class ConsentTest(ApplyCase):
    def enter(self, *words):
        command = self.engine.command("bayplan", *words, "--project", "alpha")
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self.tty.device)
        self.process = subprocess.Popen(command, **streams)
        self.addCleanup(self.process.wait)
        self.addCleanup(self.process.kill)

    def ended(self):
        return self.process.poll() is not None

    def answer(self, text, status):
        self.tty.type(text)
        shown = self.tty.rest(self.ended)
        self.assertEqual(status, self.process.returncode, shown)

    def test_it_asks_and_asks_again_if_the_victim_has_changed(self):
        self.tty = self.useFixture(Terminal())
        self.apply({"name": "shop", "groups": {"web": WEB}})
        uuids = {name: server.id for name, server in self.servers().items()}

        self.enter("apply", self.write(ABSENT))
        self.assertIn(uuids["web-0"], self.tty.question(self.ended))
        self.answer("no\n", 1)
        self.assertEqual(list(uuids), list(self.servers()))

        self.enter("scale", "shop", "web", "-1")
        self.assertIn(uuids["web-2"], self.tty.question(self.ended))
        self.run_command("scale", "shop", "web", "2")
        self.tty.type("yes\n")
        self.assertIn(uuids["web-1"], self.tty.question(self.ended))
        self.assertEqual(["web-0", "web-1"], list(self.servers()))
        self.answer("yes\n", 0)
        self.assertEqual(["web-0"], list(self.servers()))

        self.enter("apply", self.write(ABSENT), "--yes")
        self.answer("", 0)
        self.assert_nothing_is_left()
