"""Each kind of fault, put into a sound plan of moves, is caught."""

import dataclasses

from bayplan.model.ledger import MemberRecords
from bayplan.model.moves import MoveOptions, RuleKey
from bayplan.model.project_resources import MemberResources, Volume
from bayplan.planner.verify import moves as verify
from tests.unit import builders as b
from tests.unit.planner.moves.story import (
    MovesTest,
    cloud,
    drain,
    nova_group,
    pair,
)


def _unordered(plan):
    steps = tuple(dataclasses.replace(step, after=()) for step in plan.steps)
    return dataclasses.replace(plan, steps=steps)


class VerifierTest(MovesTest):
    def assert_fault(self, words, cloud, plan):
        self.assertIn(words, "; ".join(verify.faults(cloud, plan)))

    def test_an_arrival_must_wait_for_its_room(self):
        found = cloud(b.hosts(4, 4, 2), ("a", "h1", "c4"), ("b", "h2", "c2"))

        plan = _unordered(drain(found, "h1"))

        self.assert_fault("h2 would be short of VCPU", found, plan)

    def test_an_arrival_must_wait_for_a_conflicting_server_to_leave(self):
        groups = {"big": b.group(1, "c4"), "small": b.group()}
        servers = ("app/big-0", "h1", "c4"), ("app/small-0", "h2")
        for rule in (
            b.rule("anti-affinity", "big", "small", name="kept"),
            b.rule("apart", "big", "small", name="kept"),
            b.rule("exclusive", "big", name="kept"),
            b.rule("exclusive", "small", name="kept"),
        ):
            apps = [b.manifest(rule, **groups)]
            found = cloud(b.hosts(4, 8, 1), *servers, apps=apps)

            plan = _unordered(drain(found, "h1"))

            self.assert_fault(
                "app/kept could be broken on the way", found, plan
            )

    def test_a_disk_may_tie_its_server_to_a_zone(self):
        zones = {"h1": "a", "h2": "b", "h3": "a"}
        hosts = {name: b.host(zone=zone) for name, zone in zones.items()}
        free = cloud(hosts, ("app/w-0", "h1"), apps=[b.manifest(w=b.group())])
        (server,) = free.servers.values()
        disk = MemberResources(volume=Volume(server.member, 5, zone="a"))
        tied = dataclasses.replace(
            free,
            policy=dataclasses.replace(free.policy, cross_az_attach=False),
            ledger=free.ledger.with_member_records(
                server.deployment,
                MemberRecords(member_resources={server.member: disk}),
            ),
        )

        self.assert_moves(drain(tied, "h1"), "app/w-0 h1>h3")
        (stays,) = drain(tied, "h1", "h3").stranded
        self.assertIn("outside its disk's zone, a", stays.message)
        self.assert_fault("server's volume", tied, drain(free, "h1", "h3"))

    def test_moves_in_flight_are_counted(self):
        found = cloud(b.hosts(4, 4), *((name, "h1") for name in "abc"))

        plan = _unordered(drain(found, "h1"))

        self.assert_fault("h1 could have over 2 moves in flight", found, plan)

    def test_a_plan_is_checked_against_the_cloud_as_it_has_become(self):
        hosts, servers = (
            b.hosts(4, 4, 4),
            [("app/w-0", "h1"), ("app/w-1", "h3")],
        )
        plan = drain(cloud(hosts | {"h3": b.host(1)}, *servers), "h1")
        down = b.host(state="down")
        beside = servers[0], ("app/w-1", "h1")
        for words, changed in {
            "app/w-0 is not on h1": cloud(hosts, ("app/w-0", "h3")),
            "h2 is down": cloud(hosts | {"h2": down}, *servers),
            "are evacuated": cloud(hosts | {"h1": down}, *servers),
            "other servers stay behind": cloud(hosts, *beside),
            "kept would be broken": cloud(
                hosts, *beside, apps=[pair("affinity")]
            ),
        }.items():
            self.assert_fault(words, changed, plan)

    def test_what_the_operator_has_not_allowed_is_a_fault(self):
        app = b.manifest(w=b.group(1, "c2", protected=True))
        servers = ("a", "h1", "c4"), ("app/w-0", "h2", "c2")
        group = nova_group("affinity", "a")
        found = cloud(
            b.hosts(4, 4, 2), *servers, apps=[app], server_groups=[group]
        )
        plan = drain(found, "h1", allow_downtime=True, move_protected=True)

        unasked = dataclasses.replace(plan, options=MoveOptions())

        self.assert_fault("it is protected", found, unasked)
        self.assert_fault("downtime is not allowed", found, unasked)

    def test_a_nova_affinity_group_cannot_be_migrated_live(self):
        servers = ("a", "h1"), ("b", "h1")
        plan = drain(cloud(b.hosts(4, 4), *servers), "h1")
        group = nova_group("affinity", "a", "b")

        grouped = cloud(b.hosts(4, 4), *servers, server_groups=[group])

        self.assert_fault("Nova would not move server-group:g", grouped, plan)

    def test_a_rule_that_is_said_to_be_repaired_must_hold(self):
        servers = ("app/w-0", "h1"), ("app/w-1", "h1")
        found = cloud(b.hosts(4, 4), *servers, apps=[pair("anti-affinity")])
        repaired = (RuleKey("default", "app", "kept"),)

        plan = dataclasses.replace(drain(found, "h2"), repaired=repaired)

        self.assert_fault("app/kept would not be repaired", found, plan)
