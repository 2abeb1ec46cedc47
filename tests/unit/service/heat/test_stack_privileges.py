"""No verdict tells a tenant what a host or a private flavor is called."""

from tests.unit.service.heat.test_stacks import StackCase, server, template
from tests.unit.service.story import ADMIN, ALPHA, cloud_doc


def on(host, **more):
    return template(a=server(availability_zone=f":{host}", **more))


def making(sort, **properties):
    return template(a={"type": f"OS::Nova::{sort}", "properties": properties})


class PrivilegeTest(StackCase):
    def setUp(self):
        super().setUp()
        doc = cloud_doc()
        doc["flavors"]["wide"] = {"vcpus": 2, "ram_mb": 512, "disk_gb": 20}
        self.start(doc)
        self.host = next(iter(self.cloud["hosts"]))

    def assert_tells_nothing(self, ask, real, guess, rule):
        first, second = (ask(name) for name in (real, guess))

        self.assertEqual(first, second)
        self.assertIn(f"bayplan:{rule}", first["refusal"]["message"])

    def test_a_tenant_gets_one_answer_for_any_host(self):
        def ask(host):
            return self.client.plan_stack(ALPHA, on(host))

        def as_previous(host):
            new = template(a=server())
            return self.client.plan_stack(ALPHA, new, previous=on(host))

        self.assert_tells_nothing(ask, self.host, "guess", "name_hosts")
        self.assert_tells_nothing(as_previous, self.host, "x", "name_hosts")

    def test_and_for_any_aggregate_or_flavor(self):
        def aggregate(host):
            made = making("HostAggregate", name="a", hosts=[host])
            return self.client.plan_stack(ALPHA, made)

        def flavor(name):
            made = making("Flavor", name=name, vcpus=1, ram=1)
            return self.client.plan_stack(ALPHA, made | {"validate": True})

        rule = "use_admin_resources"
        self.assert_tells_nothing(aggregate, self.host, "guess", rule)
        self.assert_tells_nothing(flavor, "large", "guess", rule)

    def test_an_admin_may_name_a_host(self):
        plan = self.client.plan_stack(ADMIN, on(self.host))

        self.assertEqual([self.host], [s["host"] for s in plan["servers"]])

    def test_heat_says_which_roles_its_user_has(self):
        def ask(host):
            plan = self.begin(on(host), roles=["member"], check=True)
            return {"refusal": plan["refusal"]}

        self.assert_tells_nothing(ask, self.host, "guess", "name_hosts")
        self.begin(on(self.host), roles=["admin"])
        self.assertEqual({"a": self.host}, self.planned)

    def test_a_tenant_may_resize_a_server_that_an_admin_placed(self):
        self.create(on(self.host))

        plan = self.begin(on(self.host, flavor="wide"), roles=["member"])

        self.assertEqual(["resize"], [s["action"] for s in plan["steps"]])
