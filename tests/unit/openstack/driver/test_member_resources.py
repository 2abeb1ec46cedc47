"""Random lives of a deployment with addresses and disks, full of mishaps."""

import ipaddress
import itertools
import re
from typing import NamedTuple

import hypothesis
from hypothesis import given
from hypothesis import strategies as st

from bayplan.executor.haproxy import refresh
from bayplan.openstack.api import Refused
from bayplan.openstack.driver.resources.ports import KEPT
from tests.unit import builders as b
from tests.unit.executor.rig import Crash
from tests.unit.executor.with_resources import V4, V6, FurnishedCase, on
from tests.unit.service.runs.test_faults import Fault
from tests.unit.service.runs.test_runs import ABSENT

LOW, HIGH, SIX = "192.0.2.8/31", "192.0.2.12/31", "2001:db8::a/127"
SETTINGS = {
    "name": ["w", "z"],
    "count": [1, 2],
    "networks": [
        on([LOW]),
        on([HIGH]),
        on([LOW, SIX]),
        on([HIGH, SIX]),
        on("reserved"),
        ["net"],
        ["other", *on([LOW])],
    ],
    "disk": [5, None],
    "user_data": [None, "a", "b"],
    "image": ["one", "two"],
    "flavor": ["c2", "c3"],
    "state": ["started", "stopped", "detached"],
    "boot_from_volume": [False, True],
    "update": [{}, {"strategy": "delete-first"}],
    "balanced": [False, True],
}
MISHAPS = ["server deleted", "port deleted", "error", "host down"]
KILLINGS = ["killed at a call", "killed at a commit"]
FAULTS = [
    "refused",
    "cancelled",
    "cancelled and rolled back",
    "turned down",
    *KILLINGS,
]
# In the latter, two servers leave no room for a third.
CLOUDS = [(8, 8, 8), (3, 3, 1)]


class Turn(NamedTuple):
    """One apply: what is edited, and what goes wrong before it and in it."""

    edits: tuple = ()
    mishap: str | None = None
    fault: str | None = None
    when: int = 1
    remove_storage: bool = False


_settings = st.fixed_dictionaries(
    {key: st.sampled_from(values) for key, values in SETTINGS.items()}
)
_turns = st.builds(
    Turn,
    st.lists(
        st.sampled_from([(k, v) for k in SETTINGS for v in SETTINGS[k]]),
        min_size=2,
        max_size=5,
    ),
    st.sampled_from([None] * 8 + MISHAPS),
    st.sampled_from([None, *FAULTS]),
    st.integers(1, 10),
    st.sampled_from([False] * 4 + [True]),
)


def manifest_of(settings):
    group = {key: value for key, value in settings.items() if value}
    name, balanced = group.pop("name"), group.pop("balanced", False)
    manifest = b.manifest(**{name: group})
    if balanced:
        listeners = [{"port": 80, "members": [name]}]
        front = {"flavor": "c1", "image": "one", "networks": ["net"]}
        manifest["balancers"] = {"front": front | {"listeners": listeners}}
    return manifest


class LifeTest(FurnishedCase):
    @hypothesis.settings(
        max_examples=hypothesis.settings().max_examples // 3,
        # To shrink a life takes minutes, and each turn is noted as it is.
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @given(
        st.sampled_from(CLOUDS),
        _settings,
        st.lists(_turns, min_size=1, max_size=4),
    )
    def test_no_disk_or_address_is_lost_or_left_behind(
        self, sizes, settings, turns
    ):
        self.live(sizes, settings, turns)

    def live(self, sizes, settings, turns):
        self.start(None, b.hosts(*sizes), cidrs=(V4, V6))
        self.project_resources.add_network("other", "198.51.100.0/28")
        # The networks as last applied, and the addresses that they gave.
        self.promised = None, {}
        for turn in [Turn(), *turns]:
            settings = settings | dict(turn.edits)
            self.take(turn, settings)

        if self.rig.begin(ABSENT)["run"]:
            self.assert_ends("completed", self.rig.finish())

        self.assertEqual(
            ({}, {}, {}),
            (
                self.nova.machines,
                self.project_resources.ports,
                self.rig.state.deployments,
            ),
        )
        self.assertEqual(
            len(self.project_resources.volumes), len(self.orphans())
        )

    def take(self, turn, settings):
        rig, manifest = self.rig, manifest_of(settings)
        self.suffer(turn.mishap)
        disks, reserved, owners = self.disks(), self.reserved(), self.owners()

        answer = rig.begin(manifest, remove_storage=turn.remove_storage)
        run = self.struggle(turn) if answer["run"] else None

        status = run["status"] if run else answer["outcome"]
        self.tell(turn, status, run)
        self.assertNotIn("Traceback", self.log.output)
        self.assert_no_disk_is_lost(owners, turn, settings)
        if run and turn.fault in (None, *KILLINGS):
            self.assertEqual("completed", status)
        if status == "rolled-back" and not run["not_undone"]:
            self.assertEqual(
                (disks, reserved), (self.disks(), self.reserved())
            )
        if self.promised[0] != (settings["name"], settings["networks"]):
            self.promised = None, {}
        if status in ("completed", "unchanged"):
            self.assert_furnished(settings)
            self.assert_addresses_are_kept(settings)
            self.assertFalse(rig.begin(manifest)["changed"])
        elif settings["count"] < len(self.promised[1]):
            self.promised = None, {}
        for host in self.nova.compute:
            self.nova.set_service(host, alive=True)
        rig.tracker.sync()

    def tell(self, turn, status, run):
        hypothesis.note(f"{turn}: {status} {run and self.rig.done()}")

    def suffer(self, mishap):
        machines = sorted(self.nova.machines.values(), key=lambda m: m.name)
        if not (mishap and machines):
            return
        machine = machines[-1]
        ports = self.project_resources.ports_of(machine.id)
        if mishap == "server deleted":
            nova = self.nova.clients("default").nova
            nova.send("DELETE", f"/servers/{machine.id}")
            nova.get(f"/servers/{machine.id}")
            # As the manual says, these are for whoever deleted it to remove.
            for port in (p for p in ports if p["description"] == KEPT):
                self.project_resources.ports.pop(port["id"], None)
        elif mishap == "port deleted":
            for port in (p for p in ports if p["name"]):
                del self.project_resources.ports[port["id"]]
        elif mishap == "error":
            machine.state = "error"
        else:
            self.nova.set_service(machine.host, alive=False)
        self.rig.tracker.sync()

    def struggle(self, turn):
        rig = self.rig
        if turn.fault == "refused":
            error = Refused("", 403, "Policy forbids it")
            self.nova.intercept = Fault(turn.when, error, False)
        elif turn.fault == "killed at a call":
            self.nova.intercept = Fault(turn.when, Crash(), True)
        elif turn.fault == "killed at a commit":
            rig.on_commit = Fault(turn.when * 3 // 2, Crash(), turn.when > 5)
        elif turn.fault == "turned down":
            self.nova.rejecting.add(f"h{turn.when % 3 + 1}")
        elif turn.fault:
            steps = itertools.count(1)
            rig.finish(until=lambda: next(steps) > turn.when)
            rig.run_actions.cancel(rig.keyed_call(), rig.id)
        run = rig.finish()
        self.relent()
        rig.on_commit = lambda commit: commit()
        self.nova.rejecting.clear()
        late = any(e.step.final and e.started_at for e in rig.steps())
        if turn.fault == "cancelled and rolled back" and not late:
            return rig.roll_back() if run["status"] == "cancelled" else run
        return run

    def owners(self):
        volumes = self.rig.driver.volumes("default")
        return {volume.id: volume.owner for volume in volumes}

    def reserved(self):
        found = {}
        for port in self.rig.driver.ports("default"):
            if port.owner:
                found.setdefault(port.owner.name, set()).update(port.addresses)
        return found

    def assert_no_disk_is_lost(self, before, turn, settings):
        """A member has one for life, so it never has to choose."""
        now = self.owners()
        self.assertEqual(len(now), len(set(now.values())))
        for uuid in before.keys() - now.keys():
            self.assertTrue(turn.remove_storage)
            if settings["disk"] and before[uuid].group == settings["name"]:
                self.assertNotIn(before[uuid], now.values())

    def assert_addresses_are_kept(self, settings):
        now = self.reserved()
        for name in now.keys() & self.promised[1].keys() - {"front-0"}:
            self.assertEqual(self.promised[1][name], now[name])
        now.pop("front-0", None)
        if settings["state"] != "detached":
            self.promised = (settings["name"], settings["networks"]), now

    def assert_furnished(self, settings):
        """Each server has its own, and nothing else is in the cloud."""
        machines = self.nova.machines.values()
        group = [m for m in machines if m.name[0] == settings["name"]]
        for front in self.nova.of("app/front-0"):
            text = refresh.assemble(front.metadata).decode()
            served = re.findall(r"server ([\w-]+):(\S+)", text)
            running = [m.name for m in group if m.state == "active"]
            self.assertCountEqual(running, [name for name, _ in served])
            for name, address in served:
                self.assertIn(address, self.addresses()[name])
        if settings["state"] == "detached":
            self.assertEqual([], group)
            return
        self.assertEqual(settings["count"], len(group))
        for machine in group:
            self.assert_equipped(machine, settings)
        for port in self.project_resources.ports.values():
            self.assertIn(port["device_id"], self.nova.machines)
        for volume in self.rig.driver.volumes("default"):
            self.assertEqual(volume.server is None, volume.orphan)

    def assert_equipped(self, machine, settings):
        networks = settings["networks"]
        ports = self.project_resources.ports_of(machine.id)
        listed = isinstance(networks[-1], dict) and networks[-1]["addresses"]
        self.assertEqual(len(networks), len(ports))
        self.assertEqual(
            [machine.member] * bool(listed),
            [port["name"] for port in ports if port["name"]],
        )
        own = set(map(ipaddress.ip_address, self.addresses()[machine.name]))
        for block in listed if isinstance(listed, list) else ():
            self.assertTrue(own.intersection(ipaddress.ip_network(block)))
        self.assertEqual(
            [machine.member] * bool(settings["disk"]),
            [str(self.owners()[uuid]) for uuid in self.disks()[machine.name]],
        )
