"""Stories of a `scale`, in a deployment whose other groups are in disorder."""

from bayplan.model.deployment import DeploymentKey
from bayplan.model.errors import Conflict
from bayplan.service.deployments import scaling
from tests.unit import builders as b
from tests.unit.executor.test_balancing import site
from tests.unit.service.deployments.test_drift import KEY, DriftCase

APART = b.rule("anti-affinity", "db", name="db-apart")


def cluster(workers=2, *rules, **db):
    return b.manifest(
        *rules,
        w=b.group(workers, "c1", image="one", min=0, max=6),
        db=b.group(3, "thin", **{"image": "one"} | db),
    )


class ScopeTest(DriftCase):
    def others(self):
        summary = self.nova.summary().items()
        return {key: m for key, m in summary if not m[0].startswith("app/w-")}

    def assert_scales_alone(self, *counts):
        self.rig.tracker.sync()
        others = self.others()
        for count in counts:
            manifest = self.manifest | {
                "groups": self.manifest["groups"]
                | {"w": self.manifest["groups"]["w"] | {"count": count}}
            }
            run = self.rig.apply(manifest, scope="w")
            self.assertIsNotNone(run, self.rig.answer)
            self.assert_ends("completed", run)
            self.assertEqual(others, self.others())
            self.assertEqual(len(others) + count, len(self.nova.machines))

    def test_drift_in_other_groups_is_listed_and_left(self):
        self.given(cluster())
        self.server("db-0").flavor = "thick"
        self.server("db-1").state = "error"
        self.server("db-2").state = "stopped"

        self.assert_scales_alone(3, 1)

        self.assertEqual(
            [(f"app/db-{n}", "nothing") for n in range(3)],
            [(d["id"], d["way"]) for d in self.rig.answer["drift"]],
        )

    def test_so_are_servers_that_are_gone_shelved_or_on_a_dead_host(self):
        self.given(cluster(0, APART, disk=1, networks=["net"]))
        gone = self.server("db-0")
        self.project_resources.detach(
            self.project_resources.volumes_of(gone.id)[0]["id"]
        )
        del self.nova.machines[gone.id]
        vars(self.server("db-1")).update(state="shelved_offloaded", host=None)
        self.nova.set_service(self.server("db-2").host, alive=False)
        self.rig.tracker.sync()
        self.rig.reconciler.settle()

        self.assert_scales_alone(2, 1)

        record = self.rig.state.deployments[DeploymentKey("default", "app")]
        self.assertEqual([gone.id], list(record.vanished))
        self.assertEqual(3, len(record.member_records.member_resources))

    def test_and_a_rule_of_theirs_that_is_broken(self):
        self.given(cluster(2, APART))
        self.server("db-0").host = self.server("db-1").host

        self.assert_scales_alone(3)

    def test_and_what_a_cancelled_plan_has_left_which_is_not_forgotten(self):
        self.given(cluster())
        self.rig.begin(cluster(user_data="2"))
        self.rig.finish(until=lambda: "check db-0" in self.rig.done())
        self.rig.run_actions.cancel(self.rig.keyed_call(), self.rig.id)
        self.rig.finish()

        self.assert_scales_alone(3, 1)
        self.apply(cluster(1))

        self.assertEqual(
            self.before.keys() & self.others().keys(), self.others().keys()
        )

    def test_a_shared_rule_is_kept_by_moving_only_the_scaled_group(self):
        self.given(cluster(1, b.rule("apart", "db", "w")))
        self.server("db-0").host = self.server("w-0").host

        self.assert_scales_alone(2)

        self.assertIn("migrate w-0", self.rig.done())

    def test_one_that_only_the_others_could_fix_is_named(self):
        everyone = b.rule("anti-affinity", "db", "w", name="all-apart")
        self.given(cluster(0, everyone))
        self.server("db-0").host = self.server("db-1").host

        answer = self.rig.begin(cluster(1, everyone), scope="w")

        self.assertIn("all-apart is broken", answer["undecided"]["message"])

    def test_its_own_group_only_changes_in_count(self):
        self.given(cluster())
        self.server("w-0").flavor = "c2"
        self.server("w-1").state = "error"

        self.assert_scales_alone(3)
        self.assertEqual(["create w-2"], self.rig.done())
        self.assert_scales_alone(2)
        self.assertEqual(["delete w-1"], self.rig.done())

    def test_the_balancers_in_front_of_it_follow(self):
        self.given(site(2))

        self.rig.apply(site(3), scope="w")

        self.assertEqual(
            ["create w-2", "check w-2", "join w-2"], self.rig.done()
        )

    def test_and_its_rollback_is_no_wider(self):
        self.given(cluster())
        self.server("db-0").state = "stopped"
        self.assert_scales_alone(3)

        self.assert_ends("completed", self.rig.roll_back())

        self.assertEqual(["drain w-2", "delete w-2"], self.rig.done())

    def test_one_fewer_is_counted_from_what_a_cancelled_shrink_left(self):
        self.given(cluster(6))
        rig = self.rig
        rig.begin(cluster(1), skip_drain=True)
        rig.finish(until=lambda: len(rig.done()) >= 2)
        rig.run_actions.cancel(rig.keyed_call(), rig.id)
        rig.finish()
        left = len(self.nova.machines) - 3

        for change in -1, 1:
            scale = scaling.Scale(KEY, "w", change, True)
            self.assertEqual(
                left + change, scaling.scaled(rig.region, scale).count
            )

    def test_a_scale_leaves_a_way_out_of_a_cancelled_replacement(self):
        self.given(cluster(1, disk=1))
        rig, volumes = self.rig, set(self.project_resources.volumes)
        rig.begin(cluster(1, disk=1, user_data="2"))
        rig.finish(until=lambda: "create db-0" in rig.done())
        rig.run_actions.cancel(rig.keyed_call(), rig.id)
        rig.finish()
        (new,) = self.nova.machines.keys() - self.before.keys()
        self.assert_scales_alone(2)

        message = rig.begin(cluster(2, disk=1))["refusal"]["message"]
        self.assertRegex(message, f"{new}.*Delete it")
        self.nova._delete(self.nova.machines[new])
        self.apply(cluster(2, disk=1))

        self.assertLess(self.before.keys(), self.nova.machines.keys())
        self.assertEqual(volumes, set(self.project_resources.volumes))

    def test_one_more_is_counted_from_what_a_cancelled_plan_has_built(self):
        def one_more_after(manifest):
            self.given(cluster(1))
            rig = self.rig
            rig.begin(manifest)
            rig.finish(until=lambda: len(rig.done()) >= 3)
            rig.run_actions.cancel(rig.keyed_call(), rig.id)
            rig.finish()
            scale = scaling.Scale(
                DeploymentKey("default", "app"), "w", 1, True
            )
            return scaling.scaled(rig.region, scale).count

        self.assertEqual(5, one_more_after(cluster(4)))
        larger = cluster(7)
        larger["groups"]["w"]["max"] = 7
        self.assertRaisesRegex(Conflict, "its max", one_more_after, larger)
