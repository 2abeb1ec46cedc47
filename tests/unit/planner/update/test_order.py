"""The order of an update's steps, and refusals for the lack of one."""

import dataclasses

from bayplan.planner import verify
from tests.unit import builders as b
from tests.unit.planner.update.story import UpdateCase, app

APART = b.rule("anti-affinity", "w", name="apart")
ABSENT = {"name": "app", "state": "absent"}


def replaced(count=2, *rules, **update):
    return app(count, *rules, user_data="2", update=update)


class RoomTest(UpdateCase):
    def test_with_room_the_originals_are_kept_stopped_to_the_end(self):
        self.given(app(2, APART), "h1", "h2")

        self.assertEqual(
            [
                *("create w-0", "stop w-0", "create w-1", "stop w-1"),
                *("[delete w-0]", "[delete w-1]"),
            ],
            self.told(replaced(2, APART)),
        )
        self.assert_before("check w-0", "drain w-0", "stop w-0")
        self.assert_before("stop w-1", "delete w-0")

    def test_only_those_whose_room_is_needed_go_early(self):
        self.given(app(3), "h1", "h2", "h3", hosts=b.hosts(2, 2, 2, 4))

        told = self.told(replaced(3))

        self.assertEqual(
            (1, 2),
            tuple(
                sum(t.startswith(s) for t in told)
                for s in ("delete", "[delete")
            ),
        )

    def test_delete_first_can_be_asked_for(self):
        self.given(app(1), "h1")

        self.assertEqual(
            ["delete w-0", "create w-0"],
            self.told(replaced(1, strategy="delete-first")),
        )

    def test_notice_can_be_skipped(self):
        self.given(app(1), "h1")

        plan = self.plan(replaced(1), skip_drain=True)

        self.assertNotIn("drain", [step.action for step in plan.steps])

    def test_nova_counts_a_replacement_as_a_second_member(self):
        nova = {
            "name": "ha",
            "policy": "anti-affinity",
            "members": ["app/w-0", "app/w-1"],
        }
        self.given(
            app(server_group="ha"),
            "h1",
            "h2",
            hosts=b.hosts(8, 8),
            server_groups=[nova],
        )

        self.assertEqual(
            ["delete w-0", "create w-0", "delete w-1", "create w-1"],
            self.told(app(server_group="ha", user_data="2")),
        )

    def test_two_may_have_to_go_before_either_returns(self):
        hosts = {"h1": b.host(4, zone="z"), "h2": b.host(3, zone="z")}
        old = b.manifest(w=b.group(2, "c2"), x=b.group(1, "c3"))
        self.given(
            old, "h1", "h1", b.server("app/x-0", "h2", "c3"), hosts=hosts
        )
        new = {"user_data": "2"}

        told = self.told(
            b.manifest(w=b.group(2, "c1", **new), x=b.group(1, "c4", **new))
        )

        self.assertEqual("create x-0", told[-1])

    def test_a_project_over_its_quota_may_still_move_and_shrink(self):
        self.given(app(), "h1", "h1", quota={"VCPU": 1})

        self.assertEqual(["migrate w-1"], self.told(app(2, APART)))
        self.assertEqual("planned", self.plan(app(flavor="c1")).outcome)
        self.assertEqual("quota", self.plan(app(flavor="c3")).refusal.code)


class PaceTest(UpdateCase):
    def test_canaries_go_alone_and_then_a_share_at_a_time(self):
        self.given(app(8), *["h1"] * 8, hosts=b.hosts(99))

        self.plan(replaced(8, canaries=1, max_in_flight="50%"))

        self.assert_before("check w-0", "create w-1")
        self.assert_before("check w-0", "create w-4")
        self.assertEqual(4, self.most_at_once("create"))

    def test_no_more_are_down_than_is_allowed(self):
        self.given(app(8), *["h1"] * 8, hosts=b.hosts(99))

        self.plan(
            app(
                8,
                image="two",
                update={"max_in_flight": 8, "max_unavailable": 2},
            )
        )

        self.assertEqual(2, self.most_at_once("rebuild"))

    def test_one_zone_at_a_time(self):
        hosts = {zone: b.host(zone=zone) for zone in "ab"}
        self.given(app(4), "a", "b", "a", "b", hosts=hosts)

        self.plan(replaced(4, canaries=0, max_in_flight=4))

        self.assert_before("stop w-2", "create w-1")
        self.assertEqual(2, self.most_at_once("create"))

    def test_new_things_go_in_dependency_order_and_old_ones_in_reverse(self):
        def tiers(**more):
            return b.manifest(
                web=b.group(depends_on=["db"], **more), db=b.group(**more)
            )

        self.given(
            tiers(), b.server("app/db-0", "h1"), b.server("app/web-0", "h1")
        )

        self.plan(tiers(user_data="2"))
        self.assert_before(
            "check db-0", "create web-0", "delete web-0", "delete db-0"
        )
        self.plan(tiers(state="stopped"))
        self.assert_before("stop web-0", "stop db-0")
        self.plan(ABSENT)
        self.assert_before("delete web-0", "delete db-0")

    def test_also_when_the_old_ones_make_room(self):
        old = b.manifest(web=b.group(depends_on=["db"]), db=b.group(1, "c2"))
        servers = b.server("app/db-0", "h1", "c2"), b.server("app/web-0", "h2")
        self.given(old, *servers, hosts=b.hosts(2, 1))

        self.plan(app(1))

        self.assert_before("delete web-0", "delete db-0", "create w-0")


class RefusalsTest(UpdateCase):
    def refusal(self, manifest):
        refusal = self.plan(manifest).refusal
        self.assertNotIn("h1", refusal.tenant_message)
        return (
            refusal.code,
            refusal.conflict,
            [fix.message for fix in refusal.fixes],
        )

    def test_no_spare_room_and_none_may_be_down(self):
        self.given(app(), "h1", "h2", hosts=b.hosts(2, 2))

        self.assertEqual(
            (
                "availability",
                ("w.update.max_unavailable", "VCPU", "MEMORY_MB"),
                ["Set w.update.max_unavailable to 1.", "Add 1 host like h1."],
            ),
            self.refusal(replaced(max_unavailable=0)),
        )

    def test_it_is_proved_for_a_large_group_too(self):
        hosts = b.hosts(*[2] * 200)
        self.given(app(200), *hosts, hosts=hosts)

        self.assertEqual(
            "refused", self.plan(replaced(200, strategy="surge")).outcome
        )

    def test_no_spare_quota_to_surge_in(self):
        self.given(app(), "h1", "h2", quota={"VCPU": 4})

        self.assertEqual(
            [
                "Set w.update.strategy to auto.",
                "Raise the project's VCPU quota to 6.",
            ],
            self.refusal(replaced(strategy="surge"))[2],
        )

    def test_a_resize_takes_a_server_down(self):
        self.given(app(), "h1", "h2")

        code, conflict, fixes = self.refusal(
            app(flavor="c3", update={"max_unavailable": 0})
        )

        self.assertEqual(
            ("availability", ("w.update.max_unavailable",)), (code, conflict)
        )
        self.assertEqual(
            ["Set w.update.max_unavailable", "Set w.update.replace"],
            [f.split(" to")[0] for f in fixes],
        )

    def test_a_resize_needs_another_host(self):
        self.given(app(1), "h1", hosts=b.hosts(8))

        (fix,) = self.refusal(app(1, flavor="c3"))[2]

        self.assertIn("w.update.replace", fix)

    def test_two_resizes_cannot_swap_full_hosts(self):
        self.given(app(), "h1", "h2", hosts=b.hosts(3, 3))

        self.assertEqual("capacity", self.refusal(app(flavor="c3"))[0])
        self.assertIn("needs room on another host", self.found.refusal.message)

    def test_a_new_rule_that_no_moves_can_keep(self):
        self.given(app(3), "h1", "h1", "h2", hosts=b.hosts(8, 8))

        self.assertEqual(("rule", ("apart",)), self.refusal(app(3, APART))[:2])


class VerifierTest(UpdateCase):
    """A link that is cut, or a step that is changed, is caught."""

    def faults(self, manifest, name, **changes):
        plan = self.plan(manifest)
        wrong = dataclasses.replace(self.step(name), **changes)
        steps = tuple(wrong if s.id == wrong.id else s for s in plan.steps)
        plan = dataclasses.replace(plan, steps=steps)
        return verify.faults(*b.read(self.snapshot, manifest), plan)

    def test_room_or_quota_that_is_not_yet_freed(self):
        self.given(app(1), "h1", hosts=b.hosts(2), quota={"VCPU": 2})

        faults = self.faults(replaced(1), "create w-0", after=())

        self.assertIn("h1 would be short of VCPU", faults)
        self.assertIn("the quota of VCPU would be exceeded", faults)

    def test_a_rule_that_is_broken_only_on_the_way(self):
        self.given(app(2, APART), "h1", "h2", hosts=b.hosts(8, 8, 8))
        manifest = app(
            2,
            APART,
            flavor="c3",
            update={"max_in_flight": 2, "max_unavailable": 2},
        )

        self.assertIn(
            "apart is broken on the way",
            self.faults(manifest, "resize w-1", after=()),
        )

    def test_an_exclusive_host_that_is_not_yet_empty(self):
        self.given(
            b.manifest(x=b.group()),
            b.server("app/x-0", "h1"),
            hosts=b.hosts(8),
        )
        manifest = app(1, b.rule("exclusive", "w", name="alone"))

        self.assertEqual(
            ["alone is broken on the way"],
            self.faults(manifest, "create w-0", after=()),
        )

    def test_too_many_down(self):
        self.given(app(), "h1", "h2")

        self.assertIn(
            "too many of w would be down",
            self.faults(app(image="two"), "drain w-1", after=()),
        )

    def test_an_original_deleted_before_the_end(self):
        self.given(app(), "h1", "h2")
        self.plan(replaced())

        faults = self.faults(
            replaced(), "delete w-0", after=(self.step("stop w-0").id,)
        )

        self.assertEqual(1, sum("is final" in fault for fault in faults))

    def test_a_resize_to_its_own_host(self):
        self.given(app(1), "h1")

        self.assertIn(
            "app/w-0 is on h1 already",
            self.faults(app(1, flavor="c3"), "resize w-0", host="h1"),
        )

    def test_a_step_on_somebody_else_s_server(self):
        self.given(app(1), "h1", b.server("theirs", "h2"))

        self.assertEqual(
            ["step 2 acts on no app/w-0"],
            self.faults(ABSENT, "delete w-0", key="theirs"),
        )

    def test_a_protected_server_without_force(self):
        self.given(app(1, protected=True), "h1")
        plan = self.plan(ABSENT, force=True)

        self.assertEqual(
            ["app/w-0 is protected"],
            verify.faults(*b.read(self.snapshot, ABSENT), plan),
        )
