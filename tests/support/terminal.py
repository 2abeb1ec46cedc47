"""A pseudo-terminal, and the person who sits at it."""

import os
import select
import termios

import fixtures

QUESTION = "Type yes to agree: "
_PATIENCE = 60


class Terminal(fixtures.Fixture):
    """`device` is the descriptor to give to a program."""

    def _setUp(self):
        self._keyboard, self.device = os.openpty()
        self.addCleanup(os.close, self._keyboard)
        self.addCleanup(os.close, self.device)
        modes = termios.tcgetattr(self.device)
        modes[1] &= ~termios.ONLCR
        termios.tcsetattr(self.device, termios.TCSANOW, modes)

    def type(self, text):
        os.write(self._keyboard, text.encode())

    def question(self, ended):
        """Return all that is shown up to the next question."""
        shown = self._read(lambda text: text.endswith(QUESTION) or ended())
        assert shown.endswith(QUESTION), f"nothing was asked: {shown}"
        return shown

    def rest(self, ended):
        """Return all that is shown until it ends, having asked nothing."""
        shown = self._read(lambda text: QUESTION in text or ended())
        assert QUESTION not in shown, f"it asked: {shown}"
        return shown

    def _read(self, enough):
        shown = ""
        for _ in range(_PATIENCE * 20):
            done = enough(shown)
            while select.select([self._keyboard], [], [], 0.05)[0]:
                shown += os.read(self._keyboard, 65536).decode()
            if done:
                return shown
        raise AssertionError(f"it has stalled: {shown}")
