"""The rig, with all that watches and acts by itself."""

import time

from bayplan.conf import opts
from bayplan.model.move_request import MoveRequest
from bayplan.model.moves import MoveOptions, Purpose
from bayplan.service.deployments.delegations import Delegations
from bayplan.service.deployments.pending_queue import PendingQueue
from bayplan.service.maintenance.automation import AutomationManager
from bayplan.service.maintenance.recreation import RecreateManager
from bayplan.service.maintenance.rule_monitor import RuleMonitor
from tests.unit import builders as b
from tests.unit.executor.rig import Rig
from tests.unit.service.runs.test_runs import RunCase


class WatchfulRig(Rig):
    def __init__(self, snapshot, **automation):
        self.conf = opts.new_conf()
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
        region, planner, tracker = self.region, self.planner, self.tracker
        self.delegations = Delegations(region, None)
        self.recreate_manager = RecreateManager(
            region, planner, self.apply_manager, self.delegations, 60
        )
        self.rule_monitor = RuleMonitor(region, planner, tracker)
        self.automation_manager = AutomationManager(
            self.conf,
            region,
            tracker,
            self.move_manager,
            self.recreate_manager,
        )
        self.pending_queue = PendingQueue(
            region, planner, self.holds, self.apply_manager, self.delegations
        )

    def notice(self):
        """Hear of what has happened, and take one turn of each loop."""
        self.tracker.sync()
        self.reconciler.settle()
        self.rule_monitor.check()
        self.automation_manager.check()
        self.pending_queue.serve()

    def settle(self):
        """Go on until nothing more happens by itself."""
        while True:
            sequence = self.state.sequence
            self.notice()
            while self._turn():
                pass
            if sequence == self.state.sequence:
                return

    def begin_drain(self, *hosts, act=True, **options):
        move_request = MoveRequest(
            Purpose.DRAIN, MoveOptions(**options), hosts
        )
        return self.begin_move_request(move_request, act)

    def begin_move_request(self, move_request, act=True):
        self.answer = self.move_manager.decide(
            self.keyed_call(), move_request, time.monotonic() + 60, act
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
        self._heard = self.rig.state.sequence
        return self.rig

    def heard(self, *kinds):
        """Return the events of some kinds since the last call."""
        self.assertNotIn("Traceback", self.log.output)
        since, self._heard = self._heard, self.rig.state.sequence
        new = [e for e in self.rig.events(kinds) if e[1]["sequence"] > since]
        self.told = dict(new)
        return [name for name, _ in new]

    def machine(self, name):
        return next(m for m in self.nova.machines.values() if m.name == name)

    def places(self):
        return {m.name: m.host for m in self.nova.machines.values()}
