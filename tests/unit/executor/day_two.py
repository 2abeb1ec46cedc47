"""The rig, with all that watches and acts by itself."""

import time

from bayplan.model.errand import Errand
from bayplan.model.moves import Purpose, Terms
from bayplan.service import options
from bayplan.service.reviver import Reviver
from bayplan.service.sentry import Sentry
from bayplan.service.steward import Steward
from bayplan.service.waiting_room import WaitingRoom
from tests.unit import builders as b
from tests.unit.executor.rig import Rig
from tests.unit.executor.test_runs import RunCase


class WatchfulRig(Rig):
    def __init__(self, snapshot, **automation):
        self.conf = options.new_conf()
        self.conf(
            [], default_config_files=[], default_config_dirs=[], use_env=False
        )
        self.configure(**{"delay": 0} | automation)
        super().__init__(snapshot)

    def configure(self, **automation):
        for name, value in automation.items():
            self.conf.set_override(name, value, "automation")

    def restart(self):
        super().restart()
        recorder, adviser, tracker = self.recorder, self.adviser, self.tracker
        callers = self.committer, self.applier
        self.reviver = Reviver(self.books, adviser, *callers, 60)
        self.sentry = Sentry(recorder, adviser, tracker)
        self.steward = Steward(
            self.conf, recorder, tracker, self.mover, self.reviver
        )
        self.waiting_room = WaitingRoom(recorder, adviser, *callers)

    def notice(self):
        """Hear of what has happened, and take one turn of each loop."""
        self.tracker.sync()
        self.keeper.settle()
        self.sentry.look()
        self.steward.tend()
        self.waiting_room.serve()

    def settle(self):
        """Go on until nothing more happens by itself."""
        while True:
            sequence = self.books.sequence
            self.notice()
            while self._turn():
                pass
            if sequence == self.books.sequence:
                return

    def begin_drain(self, *hosts, act=True, **terms):
        errand = Errand(Purpose.DRAIN, Terms(**terms), hosts)
        return self.begin_errand(errand, act)

    def begin_errand(self, errand, act=True):
        self.answer = self.mover.decide(
            self.ticket(), errand, time.monotonic() + 60, act
        )
        self.id = self.answer["id"]
        return self.answer


class DayTwoCase(RunCase):
    def start(self, manifest=None, hosts=None, automation=(), **sections):
        snapshot = b.snapshot(hosts or b.hosts(8, 8, 8, 8), **sections)
        self.rig = WatchfulRig(snapshot, **dict(automation))
        self.nova = self.rig.nova
        if manifest:
            self.assert_ends("completed", self.rig.apply(manifest))
        self.rig.settle()
        self._heard = self.rig.books.sequence
        return self.rig

    def heard(self, *kinds):
        """Return the events of some kinds since the last call."""
        self.assertNotIn("Traceback", self.log.output)
        since, self._heard = self._heard, self.rig.books.sequence
        new = [e for e in self.rig.events(kinds) if e[1]["sequence"] > since]
        self.told = dict(new)
        return [name for name, _ in new]

    def machine(self, name):
        return next(m for m in self.nova.machines.values() if m.name == name)

    def places(self):
        return {m.name: m.host for m in self.nova.machines.values()}
