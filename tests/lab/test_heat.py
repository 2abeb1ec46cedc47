"""An ordinary project's stacks, through Heat's API, with both plug-ins in."""

import os
import time
import uuid
from collections import Counter
from concurrent import futures

from tests.lab.base import LabEngineTest
from tests.support import heat_lab, lab
from tests.support.heat_lab import group, rule, server, template
from tests.unit.service.story import eventually

# How often the builds are repeated that stock Nova gets right by chance.
ROUNDS = int(os.environ.get("BAYPLAN_LAB_ROUNDS", 1))
# A zone has four hosts of 16 VCPUs, which these fill in one way only.
EXACT_FIT = 12, 4, 11, 5, 10, 6, 9, 7


class HeatTest(LabEngineTest):
    region = f"test-{uuid.uuid4().hex[:8]}"

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cloud = cls.enterClassContext(lab.Lab())
        cls.enterClassContext(heat_lab.PlugIns(cloud, cls.region))
        nova = cloud.admin.compute
        for vcpus in (*EXACT_FIT, 16):
            flavor = nova.create_flavor(
                name=f"v{vcpus}", vcpus=vcpus, ram=512, disk=1
            )
            cls.addClassCleanup(nova.delete_flavor, flavor)

    def setUp(self):
        super().setUp()
        self.heat = heat_lab.Heat(self.lab.alpha)

    def start(self, resources, **more):
        stack = self.heat.create(f"s{uuid.uuid4().hex[:6]}", resources, **more)
        self.addCleanup(self.heat.delete, stack)
        return stack

    def build(self, resources, **more):
        stack = self.start(resources, **more)
        self.assert_ends(stack, "CREATE_COMPLETE")
        return stack

    def assert_ends(self, stack, status):
        shown = self.heat.wait(stack, status.partition("_")[0])
        self.assertEqual(
            status, shown["stack_status"], shown["stack_status_reason"]
        )
        return shown["stack_status_reason"]

    def servers(self, cloud="alpha"):
        project = getattr(self.lab, cloud).current_project_id
        return list(self.nova.servers(all_projects=True, project_id=project))

    def racks(self):
        return Counter(each.compute_host[:6] for each in self.servers())

    def held(self):
        return sum(h["held"]["VCPU"] for h in self.call("list_hosts")["items"])

    def in_az1(self, *sizes):
        return {
            f"s{n}": server(f"v{size}", availability_zone="az1")
            for n, size in enumerate(sizes)
        }

    def test_flavors_that_fit_one_way_only_are_built(self):
        for _ in range(ROUNDS):
            stack = self.build(template(**self.in_az1(*EXACT_FIT)))

            self.assertEqual(
                ["ACTIVE"] * 8, [s.status for s in self.servers()]
            )
            self.heat.delete(stack)
        eventually(lambda: not self.call("list_deployments")["items"])

    def test_three_servers_get_three_racks(self):
        racks = rule("anti-affinity", "db", level="rack")
        for _ in range(ROUNDS):
            stack = self.build(template(db=group(3, server()), racks=racks))

            self.assertEqual([1, 1, 1], list(self.racks().values()))
            self.heat.delete(stack)

    def test_one_that_cannot_fit_is_refused_with_no_resources(self):
        port = {
            "type": "OS::Neutron::Port",
            "properties": {"network": "shared"},
        }

        too_many = template(port=port, **self.in_az1(*[9] * 5))
        self.assertTrue(self.heat.preview(template(**self.in_az1(9))).ok)
        preview = self.heat.preview(too_many)

        stack = self.start(too_many)

        reason = self.assert_ends(stack, "CREATE_FAILED")
        self.assertEqual(
            (400, reason),
            (preview.status_code, preview.json()["error"]["message"]),
        )
        self.assertIn("The stack does not fit.", reason)
        self.assertIn("have room for at most 4", reason)
        self.assertNotIn("az1-r", reason)
        built = [
            r for r in self.heat.resources(stack) if r["physical_resource_id"]
        ]
        self.assertEqual(([], [], 0), (built, self.servers(), self.held()))

    def test_a_refused_update_touches_nothing_and_a_resize_is_steered(
        self,
    ):
        def stack_of(flavor, **more):
            return template(
                port={
                    "type": "OS::Neutron::Port",
                    "properties": {"network": "shared"},
                },
                a=server(
                    flavor,
                    availability_zone="az1",
                    networks=[{"port": {"get_resource": "port"}}],
                    **more,
                ),
                b=server("v4", availability_zone="az1"),
                near=rule("affinity", "a", "b", level="rack"),
                # Whatever alternates Nova picks, these leave `a` a whole rack.
                full=rule("affinity", "s0", "s1", level="rack"),
                **self.in_az1(16, 16),
            )

        def facts():
            ports = self.lab.alpha.network.ports()
            return (
                sorted(
                    (s.id, s.status, s.compute_host) for s in self.servers()
                ),
                sorted((port.id, port.device_id) for port in ports),
            )

        stack = self.build(stack_of("v9"))
        before = facts()
        too_many = stack_of("v9", user_data="2")
        too_many["resources"] |= {
            "more": server("v16", availability_zone="az1")
        }

        for path in (f"{stack}/preview", stack):
            reply = self.heat.update(path, too_many)

            self.assertEqual(400, reply.status_code)
            self.assertIn(
                "The stack does not fit.", reply.json()["error"]["message"]
            )
        fitting = self.heat.update(f"{stack}/preview", stack_of("v10"))
        self.assertEqual(
            (200, 0), (fitting.status_code, self.held()), fitting.text
        )
        self.assertEqual(before, facts())
        self.assertEqual(
            "CREATE_COMPLETE", self.heat.show(stack)["stack_status"]
        )

        self.assertTrue(self.heat.update(stack, stack_of("v10")).ok)
        self.assert_ends(stack, "UPDATE_COMPLETE")
        small = [s for s in self.servers() if s.flavor.vcpus < 16]
        self.assertEqual(
            ({4, 10}, 1),
            (
                {s.flavor.vcpus for s in small},
                len({s.compute_host[:6] for s in small}),
            ),
        )
        eventually(lambda: not self.held())

    def test_a_held_stack_is_built_whole_while_others_race_for_its_room(self):
        hooks = {"resources": {"*": {"hooks": "pre-create"}}}
        stack = self.start(
            template(**self.in_az1(12, 12, 12, 12)),
            environment={"resource_registry": hooks},
        )
        self.assertEqual(48, self.held())
        self.addCleanup(self.remove_racers)

        with futures.ThreadPoolExecutor(5) as pool:
            # Eighteen one by one, and two in one request.
            list(pool.map(self.race, [1] * 18 + [2]))
        eventually(
            lambda: "BUILD" not in {s.status for s in self.servers("beta")},
            180,
        )
        for n in range(4):
            self.heat.api.post(
                f"{stack}/resources/s{n}/signal",
                json={"unset_hook": "pre-create"},
            ).raise_for_status()

        self.assert_ends(stack, "CREATE_COMPLETE")
        racers = Counter(each.status for each in self.servers("beta"))
        self.assertEqual(20, racers.total())
        self.assertIn(racers["ACTIVE"], range(1, 5))

    def test_scaling_out_keeps_the_rules_and_a_rollback_frees_its_room(self):
        settings = {"min_size": 1, "max_size": 9, "desired_capacity": 2}
        resources = template(
            web={
                "type": "OS::Heat::AutoScalingGroup",
                "properties": settings
                | {"resource": server(availability_zone="az1")},
            },
            more={
                "type": "OS::Heat::ScalingPolicy",
                "properties": {
                    "adjustment_type": "change_in_capacity",
                    "auto_scaling_group_id": {"get_resource": "web"},
                    "scaling_adjustment": 2,
                },
            },
            apart=rule("anti-affinity", "web"),
        )
        stack = self.build(resources)

        self.heat.api.post(f"{stack}/resources/more/signal").raise_for_status()
        eventually(
            lambda: [s.status for s in self.servers()] == ["ACTIVE"] * 4, 120
        )
        self.assertEqual(
            4, len({each.compute_host for each in self.servers()})
        )

        broken = {
            "type": "OS::Heat::TestResource",
            "properties": {"fail": True},
        }
        doomed = template(
            broken=broken, a=server("v16") | {"depends_on": "broken"}
        )
        other = self.start(doomed, disable_rollback=False)
        self.assert_ends(other, "ROLLBACK_COMPLETE")
        eventually(lambda: not self.held())

    def test_with_the_engine_silent_only_stacks_with_rules_fail(self):
        exclusive = template(a=server(), alone=rule("exclusive", "a"))
        self.addCleanup(eventually, lambda: not self.mirrored())
        self.build(exclusive)
        (kept,) = eventually(self.mirrored)
        old = template(g=group(2, server(user_data={"get_param": "secret"})))
        old["parameters"] = {"secret": {"type": "string", "hidden": True}}
        secret = {"secret": "password"}
        self.engine.kill()
        try:
            name = self.build(old, parameters=secret).split("/")[2]
            ruled = self.start(exclusive)
            # Not even an admin's other project gets the exclusive host.
            intruder = self.boot_on(kept)

            reason = self.assert_ends(ruled, "CREATE_FAILED")
        finally:
            self.engine.start()
            # Until both plug-ins have found that it is back.
            time.sleep(6)

        self.assertIn(
            "has placement rules, and Bayplan cannot place it", reason
        )
        self.assertEqual((3, "ERROR"), (len(self.servers()), intruder.status))

        # It reads from Heat the stack that it has missed.
        eventually(lambda: len(self.call("list_deployments")["items"]) == 2)
        alpha = {"project": self.lab.alpha.current_project_id}
        shown = self.call("get_deployment", name=f"heat:{name}", **alpha)
        self.assertEqual(
            ("completed", 2), (shown["status"], len(shown["servers"]))
        )
        bundle = {"template": old, "parameters": secret}
        plan = self.call("plan_stack", stack=bundle, name=name, **alpha)
        self.assertEqual("unchanged", plan["outcome"])

    def test_a_host_that_cannot_spawn_fails_no_stack(self):
        # A rack has two hosts, so the other is Nova's one alternate.
        near = rule("affinity", "a", level="rack")
        first = template(a=server(availability_zone="az1"), near=near)
        alpha = {"project": self.lab.alpha.current_project_id}

        def planned():
            plan = self.call("plan_stack", stack={"template": first}, **alpha)
            return plan["servers"][0]["host"]

        self.lab.fault(bad := planned(), build="fail")
        stack = self.build(first)

        (built,) = self.servers()
        self.assertEqual(bad[:6], built.compute_host[:6])
        # Heat did not have to try again.
        self.assertNotIn("FAILED", str(self.heat.events(stack)))
        self.assertNotEqual(bad, planned())

    def test_an_update_and_a_drain_wait_for_each_other(self):
        def stack_of(flavor, seconds):
            slow = {"lab:live-migration": seconds}
            return template(a=server(flavor, metadata=slow))

        def drain():
            (host,) = (each.compute_host for each in self.servers())
            (service,) = self.nova.services(host=host)
            path, back = f"/os-services/{service.id}", {"status": "enabled"}
            self.addCleanup(
                self.nova.put, path, json=back, microversion="2.53"
            )
            return self.call("drain", hosts=[host], apply=True, key=host)["id"]

        def run(plan):
            return self.call("get_run", plan_id=plan)

        stack = self.build(stack_of("tiny", "5"))
        first = drain()
        eventually(lambda: self.servers()[0].status == "MIGRATING")
        hooks = {"resources": {"a": {"hooks": "post-update"}}}
        self.heat.update(
            stack,
            stack_of("v4", "0"),
            environment={"resource_registry": hooks},
        ).raise_for_status()
        eventually(lambda: "post-update" in str(self.heat.events(stack)), 120)
        self.assertEqual("completed", run(first)["status"])

        second = drain()
        (step,) = eventually(lambda: run(second)["waiting_steps"])
        self.assertIn("Heat to update", step["awaits"])
        self.heat.api.post(
            f"{stack}/resources/a/signal", json={"unset_hook": "post-update"}
        ).raise_for_status()

        self.assert_ends(stack, "UPDATE_COMPLETE")
        eventually(lambda: run(second)["status"] == "completed")

    def mirrored(self):
        ours = (
            a for a in self.nova.aggregates() if "bayplan:mirror" in a.metadata
        )
        return [host for aggregate in ours for host in aggregate.hosts]

    def boot_on(self, host):
        reply = self.nova.post(
            "/servers",
            json={"server": self.request(host=host)},
            microversion="2.74",
        )
        booted = self.nova.get_server(reply.json()["server"]["id"])
        self.addCleanup(self.nova.delete_server, booted)
        eventually(lambda: self.nova.get_server(booted).status != "BUILD")
        return self.nova.get_server(booted)

    def request(self, **more):
        return {
            "name": "racer",
            "flavorRef": self.nova.find_flavor("v4").id,
            "imageRef": self.lab.admin.image.find_image("image-a").id,
            "networks": "none",
            **more,
        }

    def race(self, count):
        request = self.request(availability_zone="az1", min_count=count)
        reply = self.lab.beta.compute.post(
            "/servers", json={"server": request}, microversion="2.60"
        )
        reply.raise_for_status()

    def remove_racers(self):
        for racer in self.servers("beta"):
            self.nova.delete_server(racer.id)
        eventually(lambda: not self.servers("beta"), 120)
