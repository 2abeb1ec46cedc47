"""Changes by hand, between and during plans: only what was named is lost."""

import contextlib
import copy
import dataclasses
import itertools
import time
from collections import Counter

import hypothesis
from hypothesis import stateful
from hypothesis import strategies as st

from bayplan.model.errors import Conflict, InvalidInput
from bayplan.model.plan_options import PlanOptions
from bayplan.service.deployments import scaling
from bayplan.service.deployments.apply import ApplyRequest
from bayplan.service.planning.manager import Request
from tests.support.fake_nova import USER
from tests.unit import builders as b
from tests.unit.executor.by_hand import ByHandCase
from tests.unit.service.deployments.test_drift import FLAVORS, KEY

HOSTS = {f"h{n}": b.host(12, capacity={"DISK_GB": 999}) for n in range(1, 5)}
USUAL = {"image": "one", "user_data": "0", "networks": ["net"], "max": 4}
FIRST = b.manifest(
    w=b.group(2, "thin", **USUAL),
    db=b.group(2, "thin", disk=1, **USUAL),
    log=b.group(1, "thin", boot_from_volume=True, **USUAL),
)
GROUPS = st.sampled_from(list(FIRST["groups"]))
PICK = st.integers(0, 11)
# How far a plan gets before the next thing happens.
ALL = 1000
TURNS = st.sampled_from([ALL, ALL, 1, 2, 3, 5, 8])
EDITS = st.sampled_from(
    [
        {},
        {"tags": ["new"]},
        {"count": 1},
        {"count": 3},
        {"flavor": "thick"},
        {"user_data": "1"},
        {"user_data": "2", "update": {"strategy": "delete-first"}},
        {"image": "two"},
    ]
)


def group_of(machine):
    return machine.name.rpartition("-")[0]


def contents(group):
    return group.image, group.user_data_sha256


def facts(machine):
    return machine.state, machine.flavor, machine.image, machine.metadata


class LivedInCloud(stateful.RuleBasedStateMachine):
    """What a request names is worked out from its manifest, not its plan."""

    def __init__(self, case):
        super().__init__()
        self.case = case
        case.log.reset_output()
        self.rig = case.start(FIRST, HOSTS, flavors=FLAVORS)
        self.nova, self.project_resources = case.nova, case.project_resources
        self.nova.intercept = self.watched
        self.manifest, self.numbers = FIRST, itertools.count()
        self.copies, self.theirs = {}, set()
        # By UUID: each image and user data that a server may have been given.
        self.given, self.asked = {}, [self.run.deployment]
        self.note_contents()
        self.name(self.run.deployment)

    @property
    def run(self):
        return self.rig.region.run(self.rig.id)

    def ours(self):
        return [m for m in self.nova.machines.values() if m.user == USER]

    def touch(self, pick):
        """Return a server that Nova would let its owner change."""
        idle = [
            m
            for m in self.ours()
            if m.state in ("active", "stopped")
            and not m.task
            and self.nova.compute[m.host].state == "up"
        ]
        if not idle:
            hypothesis.reject()
        return idle[pick % len(idle)]

    # By hand.

    @stateful.rule(pick=PICK, flavor=st.sampled_from(["wide", "thickest"]))
    def resize(self, pick, flavor):
        machine = self.touch(pick)
        if FLAVORS[flavor]["disk_gb"] >= FLAVORS[machine.flavor]["disk_gb"]:
            machine.flavor = flavor

    @stateful.rule(pick=PICK)
    def rebuild(self, pick):
        machine = self.touch(pick)
        machine.image = machine.image and "mine"
        request = f"by-hand-{next(self.numbers)}"
        machine.actions.append({"action": "rebuild", "request_id": request})

    @stateful.rule(pick=PICK, state=st.sampled_from(["error", "stopped"]))
    def stop_or_break(self, pick, state):
        self.touch(pick).state = state

    @stateful.rule(pick=PICK, vacant=st.booleans())
    def restore_a_copy(self, pick, vacant):
        key = f"{next(self.numbers)}-copy"
        made = dataclasses.replace(
            copy.deepcopy(self.touch(pick)),
            id=key,
            user="a tenant",
            volume=None,
            own_ports=set(),
            interfaces=set(),
            doomed=set(),
        )
        if vacant:
            # A backup of a member that the group has since dropped.
            made.metadata["bayplan:server"] = f"app/{group_of(made)}-3"
        self.nova.machines[key] = made
        self.copies[key] = copy.deepcopy(facts(made))

    @stateful.rule(pick=PICK, doomed=st.booleans())
    def attach_a_volume(self, pick, doomed):
        machine = self.touch(pick)
        volume = self.project_resources.add_volume("default")["id"]
        self.project_resources.attach(machine, volume)
        if doomed:
            machine.doomed.add(volume)
        self.theirs.add(volume)

    @stateful.rule(pick=PICK, made_by_nova=st.booleans())
    def attach_a_port(self, pick, made_by_nova):
        machine = self.touch(pick)
        if made_by_nova:
            self.project_resources.plug(machine, network="back")
        else:
            port = self.project_resources.add_port("default", "back")
            self.project_resources.plug(machine, port["id"])
        self.theirs.add(list(self.project_resources.ports)[-1])

    @stateful.rule(pick=PICK, fenced=st.booleans())
    def lose_a_host(self, pick, fenced):
        host = self.touch(pick).host
        self.nova.set_service(host, alive=False, forced_down=fenced)

    @stateful.rule()
    def fix_the_hosts(self):
        for host in HOSTS:
            self.nova.set_service(host, alive=True, forced_down=False)

    # Requests.

    @stateful.rule(group=GROUPS, edit=EDITS, turns=TURNS)
    def apply(self, group, edit, turns):
        self.go_on(ALL)
        self.manifest = copy.deepcopy(self.manifest)
        self.manifest["groups"][group] |= edit
        self.begin(self.rig.request(self.manifest), turns)

    @stateful.rule(group=GROUPS, count=st.integers(0, 4), turns=TURNS)
    def scale(self, group, count, turns):
        self.go_on(ALL)
        scale = scaling.Scale(KEY, group, count, False)
        scaled = scaling.scaled(self.rig.region, scale)
        options = PlanOptions(scope=group)
        self.begin(Request(scaled.deployment, deadline(), options), turns)

    @stateful.rule(planned=st.booleans())
    def drop_the_disks_as_a_host_falls_silent(self, planned):
        self.go_on(ALL)
        hosts = [m.host for m in self.ours() if group_of(m) == "db" and m.host]
        if not hosts:
            hypothesis.reject()
        if planned:
            self.scale("db", 0, 0)
        self.nova.set_service(hosts[0], alive=False, forced_down=False)
        self.scale("db", 0, ALL)
        self.fix_the_hosts()

    @stateful.precondition(lambda self: not self.run.ended)
    @stateful.rule()
    def cancel(self):
        self.rig.run_actions.cancel(self.rig.keyed_call(), self.rig.id)
        self.go_on(ALL)

    @stateful.precondition(lambda self: self.run.previous)
    @stateful.rule()
    def roll_back(self):
        rig, run = self.rig, self.run
        rig.tracker.sync()
        with contextlib.suppress(Conflict):
            answer = rig.run_actions.rollback(
                rig.keyed_call(), run.id, deadline(), PlanOptions()
            )
            if answer["run"] and answer["id"] != run.id:
                rig.id = answer["id"]
                self.name(run.previous, run.options.scope)
        self.go_on(ALL)

    def begin(self, request, turns):
        self.rig.tracker.sync()
        with contextlib.suppress(InvalidInput):
            answer = self.rig.apply_manager.apply(
                self.rig.keyed_call(), ApplyRequest(request)
            )
            if answer["run"]:
                self.rig.id = answer["id"]
                self.name(request.deployment, request.options.scope)
                self.go_on(turns)

    def go_on(self, turns):
        self.rig.tracker.sync()
        taken = itertools.count()
        while not self.run.ended and next(taken) < turns:
            once = iter([False, True])
            self.rig.finish(until=once.__next__)
            self.rig.wait(5)
        assert self.run.ended or turns < ALL, "the plan never ends"
        self.note_contents()

    # What may be lost.

    def name(self, deployment, scope=None):
        """Note the servers that a request asks to be made again or dropped."""
        self.asked = [deployment, *filter(None, [self.run.previous])]
        self.scope = scope
        self.before = {m.id: group_of(m) for m in self.ours()}
        self.named, self.surplus = set(), Counter(self.before.values())
        for name, group in deployment.groups.items():
            self.surplus[name] -= group.count
            if scope not in (None, name):
                self.surplus[name] = 0
        for key, name in self.before.items():
            wanted = contents(deployment.groups[name])
            if not scope and self.given[key] != {wanted}:
                self.named.add(key)

    def note_contents(self):
        for machine in self.ours():
            if machine.id not in self.given:
                whole = self.run.status == "completed"
                self.given[machine.id] = {
                    contents(each.groups[group_of(machine)])
                    for each in self.asked[: 1 if whole else 2]
                }

    def watched(self, method, path, body, do):
        key = [*path.split("/"), None][2]
        if self.scope and key in self.before:
            assert self.before[key] == self.scope, f"{key} is out of scope"
        if "rebuild" in (body or ()) and key in self.before:
            assert key in self.named, f"{key} is rebuilt unasked"
            group = self.run.deployment.groups[self.before[key]]
            self.given[key].add(contents(group))
        if method == "DELETE" and path == f"/servers/{key}":
            self.require_fence(self.nova.machines.get(key))
        return do()

    def require_fence(self, machine):
        service = machine and self.nova.compute.get(machine.host)
        if service and service.state == "down" and not service.forced_down:
            assert not self.project_resources.volumes_of(machine.id)

    @stateful.invariant()
    def only_servers_that_were_named_are_gone(self):
        gone = self.before.keys() - self.nova.machines.keys() - self.named
        lost = Counter(self.before[key] for key in gone)
        assert not lost - +self.surplus, self.rig.done()

    @stateful.invariant()
    def copies_are_untouched(self):
        for key, was in self.copies.items():
            assert facts(self.nova.machines[key]) == was

    @stateful.invariant()
    def no_disk_is_gone_nor_anything_that_was_made_by_hand(self):
        assert not self.project_resources.erased
        assert self.theirs <= {
            *self.project_resources.ports,
            *self.project_resources.volumes,
        }

    @stateful.invariant()
    def the_engine_has_not_broken(self):
        assert "Traceback" not in self.case.log.output, self.case.log.output


def deadline():
    return time.monotonic() + 600


class NothingIsLostTest(ByHandCase):
    def test_whatever_people_do_meanwhile(self):
        stateful.run_state_machine_as_test(
            lambda: LivedInCloud(self),
            settings=hypothesis.settings(stateful_step_count=14),
        )

    def test_each_kind_of_loss_is_tried_whatever_the_seed(self):
        cloud = LivedInCloud(self)

        def pick(group):
            return next(
                n for n in range(5) if group_of(cloud.touch(n)) == group
            )

        cloud.restore_a_copy(pick("w"), vacant=True)
        cloud.rebuild(pick("w"))
        cloud.attach_a_volume(pick("log"), doomed=True)
        cloud.stop_or_break(pick("db"), "stopped")
        for request in (
            lambda: cloud.scale("log", 0, ALL),
            lambda: cloud.apply("w", {}, ALL),
            lambda: cloud.drop_the_disks_as_a_host_falls_silent(planned=True),
        ):
            request()

            cloud.only_servers_that_were_named_are_gone()
            cloud.copies_are_untouched()
            cloud.no_disk_is_gone_nor_anything_that_was_made_by_hand()
            cloud.the_engine_has_not_broken()
