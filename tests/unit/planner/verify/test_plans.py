"""Each kind of fault, planted in a sound plan, is caught."""

import dataclasses

import testtools

from bayplan.planner import verify
from tests.unit import builders as b


class PlantedCase(testtools.TestCase):
    """Two servers of db and one of web, which start with no fault."""

    def setUp(self):
        super().setUp()
        self.flavor = {"vcpus": 2, "ram_mb": 1024}
        self.snapshot = b.snapshot(b.racks(2, 2), flavors={"f": self.flavor})
        self.host = self.snapshot["hosts"]["r1-h1"]
        self.manifest = b.manifest(db=b.group(2, "f"), web=b.group())
        layout = {"db": ["r1-h1", "r1-h2"], "web": ["r1-h2"]}
        self.plan = b.plan_to(*b.read(self.snapshot, self.manifest), layout)
        self.assert_faults()

    def assert_faults(self, *expected):
        cloud, deployment = b.read(self.snapshot, self.manifest)
        self.assertEqual(
            list(expected), verify.faults(cloud, deployment, self.plan)
        )

    def alter(self, part, at, **changes):
        items = list(getattr(self.plan, part))
        items[at] = dataclasses.replace(items[at], **changes)
        self.plan = dataclasses.replace(self.plan, **{part: tuple(items)})


class HostsTest(PlantedCase):
    def assert_objection(self, why):
        self.assert_faults(f"app/db-0: r1-h1 {why}")

    def aggregate(self, host, **metadata):
        self.snapshot["aggregates"] = [
            {"name": "special", "hosts": [host], "metadata": metadata}
        ]

    def test_a_host_that_is_not_up(self):
        for state in ("down", "disabled"):
            self.host["state"] = state
            self.assert_objection(f"is {state}")

    def test_another_zone(self):
        self.snapshot["hosts"]["r1-h2"]["topology"]["zone"] = "az1"
        self.manifest["groups"]["db"]["zones"] = ["az1"]
        self.assert_objection("is in another zone")

    def test_a_missing_trait(self):
        self.snapshot["hosts"]["r1-h2"]["traits"] = ["CUSTOM_A"]
        self.flavor["extra_specs"] = {"trait:CUSTOM_A": "required"}
        self.assert_objection("lacks CUSTOM_A")

    def test_a_forbidden_trait(self):
        self.host["traits"] = ["CUSTOM_A"]
        self.flavor["extra_specs"] = {"trait:CUSTOM_A": "forbidden"}
        self.assert_objection("has CUSTOM_A")

    def test_a_unit_limit(self):
        for limit in ({"max_unit": 1}, {"min_unit": 3}, {"step_size": 4}):
            self.host["capacity"]["VCPU"] = {"total": 8} | limit
            self.assert_objection("cannot allocate 2 VCPU at once")

    def test_a_host_of_other_projects(self):
        self.aggregate("r1-h1", filter_tenant_id="alpha")
        self.assert_objection("is kept for other projects")

    def test_an_isolated_aggregate(self):
        self.aggregate("r1-h1", **{"trait:CUSTOM_A": "required"})
        self.snapshot["policy"] = {"isolated_aggregates": True}
        self.assert_objection("is isolated by special")

    def test_an_aggregate_that_the_flavor_needs(self):
        self.aggregate("r1-h2", ssd="true")
        self.flavor["extra_specs"] = {"ssd": "true"}
        self.assert_objection("is in no aggregate with ssd=true")

    def test_too_little_room_for_all_that_arrive(self):
        self.snapshot["hosts"]["r1-h2"]["capacity"]["VCPU"] = 2
        self.assert_faults("r1-h2 would be short of VCPU")

    def test_room_that_a_server_took(self):
        self.snapshot["servers"] = [b.server("late", "r1-h1", "c7")]
        self.assert_faults("r1-h1 would be short of VCPU")

    def test_room_that_a_hold_took(self):
        other = b.manifest(name="other", x=b.group())
        self.snapshot["holds"] = [b.hold(other, b.slot("x", "r1-h1", "c7"))]
        self.assert_faults("r1-h1 would be short of VCPU")

    def test_room_that_is_on_standby(self):
        self.host["capacity"]["VCPU"] = 2
        self.snapshot["policy"] = {"standby": 0.1}
        self.assert_faults("r1-h1 would be short of VCPU")

    def test_a_host_that_is_gone(self):
        del self.snapshot["hosts"]["r1-h1"]
        self.assert_faults("there is no host r1-h1")


class RulesTest(PlantedCase):
    def test_each_type(self):
        for rule in (
            b.rule("affinity", "db"),
            b.rule("anti-affinity", "db", level="rack"),
            b.rule("quorum", "db", "web"),
            b.rule("spread", "db", level="rack"),
            b.rule("exclusive", "web"),
            b.rule("apart", "db", "web"),
            b.rule("affinity", "web", level="zone"),
        ):
            self.manifest["rules"] = [rule | {"name": "it"}]
            self.assert_faults("it is broken")
            self.manifest["rules"] = [rule | {"soft": True}]
            self.assert_faults()

    def test_a_non_member_in_an_exclusive_domain(self):
        self.manifest["rules"] = [b.rule("exclusive", "db", "web", name="it")]
        self.assert_faults()
        self.snapshot["allocations"] = {"r1-h1": {"unknown": {"VCPU": 1}}}
        self.assert_faults("it is broken")

    def test_another_deployment_s_exclusive_domain(self):
        rule = b.rule("exclusive", "x", name="alone")
        self.snapshot["deployments"] = [
            b.manifest(rule, name="bank", x=b.group())
        ]
        self.snapshot["servers"] = [b.server("bank/x-0", "r1-h1")]
        self.assert_faults("alone of bank would be broken")

    def test_a_nova_server_group(self):
        self.manifest["groups"]["db"]["server_group"] = "ha"
        self.assert_faults("there is no one server group ha")
        self.snapshot["servers"] = [b.server("old", "r1-h1")]
        for policy in ("affinity", "anti-affinity"):
            self.snapshot["server_groups"] = [
                {"name": "ha", "policy": policy, "members": ["old"]}
            ]
            self.assert_faults("server-group:ha is broken")

    def test_a_member_that_began_to_move_here(self):
        old = b.server("app/db-0", "r2-h1", "f")
        self.snapshot["servers"] = [old]
        self.manifest["rules"] = [b.rule("anti-affinity", "db", name="it")]
        layout = {"db": ["r1-h1"], "web": ["r1-h2"]}
        self.plan = b.plan_to(*b.read(self.snapshot, self.manifest), layout)
        self.assert_faults()
        old["also_on"] = ["r1-h1"]
        self.assert_faults("it may be broken by a server that is moving")

    def test_quota(self):
        self.snapshot["quota"] = {"VCPU": 5, "instances": 2}
        self.assert_faults("the quota of instances would be exceeded")


class ServersTest(PlantedCase):
    def test_too_few_or_too_many(self):
        for count in (1, 3):
            self.manifest["groups"]["db"]["count"] = count
            self.assert_faults("db would have 2 servers")

    def test_one_that_exists_already(self):
        self.snapshot["servers"] = [b.server("app/web-0", "r1-h2")]
        self.assert_faults(
            "a server would exist twice", "web would have 2 servers"
        )

    def test_one_of_another_deployment(self):
        self.alter("steps", 0, server="shop/db-0")
        self.assert_faults("shop/db-0 is not of this deployment")

    def test_one_listed_on_another_host(self):
        self.alter("servers", 0, host="r2-h1")
        self.assert_faults(
            "the steps do not lead to the servers that the plan lists"
        )

    def test_one_listed_with_another_flavor(self):
        self.alter("servers", 0, flavor="c8")
        self.assert_faults("app/db-0 is listed with another flavor")

    def test_a_flavor_that_can_no_longer_be_used(self):
        for change in ({"projects": ["alpha"]}, {"disabled": True}):
            self.snapshot["flavors"]["f"] = self.flavor | change
            self.assert_faults("there is no flavor f")


class OrderTest(PlantedCase):
    def test_a_step_that_waits_for_only_part_of_a_group(self):
        self.manifest["groups"]["web"]["depends_on"] = ["db"]
        self.alter("steps", 2, after=(2,))
        self.assert_faults("step 3 does not wait for all that web needs")
        self.alter("steps", 1, after=(1,))
        self.assert_faults()

    def test_a_need_through_a_group_with_no_steps(self):
        self.manifest["groups"]["api"] = b.group(0, depends_on=["db"])
        self.manifest["groups"]["web"]["depends_on"] = ["api"]
        self.assert_faults("step 3 does not wait for all that web needs")

    def test_a_step_that_could_never_start(self):
        for after in (1, 9):
            self.alter("steps", 0, after=(after,))
            self.assert_faults("step 1 waits for one that does not precede it")

    def test_two_steps_with_one_id(self):
        self.alter("steps", 1, id=1)
        self.assert_faults("two steps have the id 1")
