"""Boots on a sharing provider, for which Nova cannot be given a host."""

from tests.unit.service import story
from tests.unit.service.deployments.test_applying import ApplyingCase
from tests.unit.service.story import ADMIN

HOSTS = ["node0", "node1", "node2"]


class SharedStorageTest(ApplyingCase):
    def setUp(self):
        super().setUp()
        pool = {"ceph": {"capacity": {"DISK_GB": 25}}}
        doc = story.cloud_doc(3, sharing_providers=pool)
        for host in doc["hosts"].values():
            host["capacity"] = {"VCPU": 8, "MEMORY_MB": 8192}
            host["shares"] = ["ceph"]
        self.start_acting(doc)

    def schedule(self, choose):
        """Have Nova put each boot on the host chosen from its hints."""

        def scheduler(method, path, body, do):
            if boot := (body or {}).get("server"):
                self.assertNotIn("host", boot)
                boot["host"] = choose(body["os:scheduler_hints"])
            return do()

        self.nova.intercept = scheduler

    def allowed(self, hints=(), project="alpha"):
        answer = self.client.filter_hosts(
            ADMIN,
            server="unseen",
            project=project,
            size={"name": "large", **story.FLAVOR},
            hosts=HOSTS,
            hints={name: [value] for name, value in dict(hints).items()},
        )
        return [HOSTS[at] for at in answer["allowed"]]

    def hosts(self):
        return sorted(each.host for each in self.nova.machines.values())

    def test_the_filter_steers_each_boot_of_the_step_s_own_project(self):
        others = []

        def choose(hints):
            others.append(self.allowed(hints, "beta"))
            (host,) = self.allowed(hints)
            return host

        self.schedule(choose)

        operator = ADMIN | {"project_id": "alpha"}
        plan = self.apply(context=operator, rule="anti-affinity")

        self.assertEqual("completed", self.ended(plan)["status"])
        self.assertEqual(sorted(story.hosts_of(plan)), self.hosts())
        self.assertEqual([], others[0])

    def test_without_the_filter_nova_s_choice_is_kept(self):
        self.schedule(lambda _: "node2")

        self.assertEqual("completed", self.ended(self.apply())["status"])
        self.assertEqual(["node2", "node2"], self.hosts())

    def test_a_choice_that_breaks_a_rule_is_not(self):
        self.schedule(lambda _: "node2")

        run = self.ended(self.apply(rule="anti-affinity"))

        self.assertEqual("rolled-back", run["status"])
        self.assertIn("rules do not allow", run["failure"]["message"])
        self.assertEqual([], self.hosts())

    def test_no_host_of_the_pool_gives_held_room_to_others(self):
        self.assertEqual(HOSTS, self.allowed())

        self.reserve(story.manifest(count=2))

        self.assertEqual([], self.allowed())
