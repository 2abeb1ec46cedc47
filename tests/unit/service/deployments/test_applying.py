"""The calls that carry plans out, over the bus, and who may make them."""

import json

from bayplan.formats import snapshot
from bayplan.model import errors
from bayplan.openstack.driver.dispatch import OpenStackDriver
from bayplan.openstack.driver.job import StepLimits
from bayplan.service.rpc.endpoints import runs
from tests.support.fake_nova import FakeNova
from tests.unit.service import story
from tests.unit.service.story import ADMIN, ALPHA, BETA, eventually, manifest

READER = {"roles": ["reader"], "project_id": "alpha"}


class ApplyingCase(story.EngineTest):
    def start_acting(self, doc=None):
        self.nova = FakeNova(
            snapshot.read(doc or story.cloud_doc()), instant=True
        )
        self.nova.bad_images.add("bad")
        self.start(
            live=(
                self.nova,
                OpenStackDriver(self.nova.clients, StepLimits(60, 0)),
            )
        )

    def apply(self, key="k", context=ALPHA, **group):
        doc = manifest(**{"image": "one", "count": 2} | group)
        return self.client.apply(context, doc, key=key)

    def ended(self, answer, context=ALPHA):
        def run():
            found = self.client.get_run(context, answer["id"])
            return (
                found
                if found["ended"] or found["status"] == "paused"
                else None
            )

        return eventually(run)


class ApplyingTest(ApplyingCase):
    def test_a_repeated_call_takes_effect_once_and_tells_how_far_it_is(self):
        self.start_acting()
        first = self.apply()
        self.ended(first)

        again = self.apply()

        self.assertEqual(
            (first["id"], "completed"), (again["id"], again["run"]["status"])
        )
        self.assertEqual(2, len(self.nova.machines))
        self.assertRaises(errors.Conflict, self.apply, count=3)

    def test_a_snapshot_knows_which_addresses_are_taken(self):
        self.start_acting()
        self.nova.project_resources.add_network(
            "net", "192.0.2.0/29", owner="alpha"
        )
        self.nova.project_resources.add_port("beta", "net")

        saved = self.client.get_snapshot(ADMIN, project="alpha")

        (network,) = snapshot.read(saved).project_resources.networks
        self.assertEqual(["192.0.2.2"], list(map(str, network.taken)))

    def test_only_a_check_needs_no_key(self):
        self.start_acting()

        self.assertTrue(
            self.client.apply(ALPHA, manifest(image="one"), check=True)[
                "changed"
            ]
        )
        self.assertRaises(errors.InvalidInput, self.apply, key=None)

    def test_progress_comes_in_pages_and_from_where_one_left_off(self):
        self.patch(runs, "STEPS_PER_PAGE", 2)
        self.start_acting()

        run = self.ended(answer := self.apply(count=5))

        self.assertEqual(
            ["done"] * 5, [step["status"] for step in run["steps"]]
        )
        self.assertEqual(
            [],
            self.client.get_run(ALPHA, answer["id"], after=run["revision"])[
                "steps"
            ],
        )

    def test_a_tenant_hears_of_no_host_even_in_a_failure(self):
        self.start_acting()
        self.nova.rejecting.update(f"node{n}" for n in range(4))
        answer = self.apply(count=1)

        seen = [
            answer,
            self.ended(answer),
            self.client.get_deployment(ALPHA, "shop"),
            list(self.client.list_events(ALPHA)),
        ]

        self.assertEqual("rolled-back", seen[2]["status"])
        for secret in ("node", "cabinet", "No valid host"):
            self.assertNotIn(secret, json.dumps(seen))
        self.assertIn(
            "No valid host", self.ended(answer, ADMIN)["failure"]["detail"]
        )

    def test_a_tenant_cannot_choose_hosts_through_a_saved_plan(self):
        self.start_acting()
        doc = manifest(image="one")
        plan = self.client.plan(ALPHA, doc)
        plan["steps"][0]["host"] = plan["servers"][0]["host"] = "node3"

        self.ended(self.client.apply(ALPHA, doc, key="k", plan=plan))

        self.assertEqual("node0", self.nova.of("shop/db-0")[0].host)

    def test_others_can_neither_see_nor_steer_a_run(self):
        self.start_acting()
        plan_id = self.apply()["id"]

        self.assertRaises(errors.NotFound, self.client.get_run, BETA, plan_id)
        self.assertEqual(plan_id, self.client.get_run(READER, plan_id)["id"])
        self.assertRaises(errors.Forbidden, self.apply, "other", READER)
        for call in (
            self.client.cancel,
            self.client.resume,
            self.client.rollback,
        ):
            self.assertRaises(errors.NotFound, call, BETA, plan_id, key="x")
            self.assertRaises(errors.Forbidden, call, READER, plan_id, key="x")

    def test_the_last_failure_outlasts_a_later_success(self):
        self.start_acting()
        self.ended(failed := self.apply(image="bad"))
        self.ended(self.apply("again"))

        shown = self.client.get_deployment(ALPHA, "shop")

        self.assertEqual(
            ("completed", "healthy"), (shown["status"], shown["health"])
        )
        self.assertEqual(failed["id"], shown["last_failure"]["plan_id"])

    def test_room_is_reserved_only_for_new_servers(self):
        self.start_acting()
        self.ended(self.apply())

        decision = self.reserve(manifest(count=2, image="two"), ALPHA)

        self.assertEqual(
            ("existing-servers", None),
            (decision["undecided"]["code"], decision["hold"]),
        )

    def test_the_filter_admits_a_plan_s_boots_and_steers_its_resizes(self):
        small = {"vcpus": 2, "ram_mb": 2048, "disk_gb": 10}
        self.start_acting(
            story.cloud_doc(flavors={"large": story.FLAVOR, "small": small})
        )
        allowed = []

        def scheduler(method, path, body, do):
            if boot := (body or {}).get("server"):
                ask("unseen", [boot["host"]], named=True)
                ask("a-stranger", [boot["host"], "node3"])
            elif "resize" in (body or {}):
                ask(path.split("/")[2], ["node1", "node2", "node3"])
            return do()

        def ask(server, hosts, **more):
            size = {"name": "large", **story.FLAVOR}
            answer = self.client.filter_hosts(
                ADMIN,
                server=server,
                project="alpha",
                size=size,
                hosts=hosts,
                **more,
            )
            allowed.append([hosts[at] for at in answer["allowed"]])

        self.nova.intercept = scheduler
        self.ended(self.apply(count=1, flavor="small"))
        self.ended(
            resized := self.apply(
                "resize", ADMIN | {"project_id": "alpha"}, count=1
            )
        )

        self.assertEqual(
            [["node0"], ["node3"], story.hosts_of(resized)], allowed
        )

    def test_an_engine_over_a_snapshot_only_plans(self):
        self.start()

        error = self.assertRaises(errors.InvalidInput, self.apply)

        self.assertIn("can only plan", str(error))
