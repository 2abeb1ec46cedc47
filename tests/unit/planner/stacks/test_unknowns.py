"""What cannot be known before a stack is built."""

from tests.unit.formats.heat.stacks import attr, group, hot, of_type, ref, rule
from tests.unit.planner.stacks.previews import (
    PreviewTest,
    cloud,
    plan,
    server,
)

UNKNOWN = attr("r", "value")
RANDOM = of_type("OS::Heat::RandomString")


class UnknownTest(PreviewTest):
    def test_a_server_of_unknown_flavor_counts_for_its_server_group(self):
        def template(count):
            member = server(UNKNOWN, scheduler_hints={"group": ref("g")})
            apart = of_type("OS::Nova::ServerGroup")
            return hot(r=RANDOM, g=apart, web=group(count, member))

        self.assert_warns(plan(cloud(), template(3)), "cannot be known")
        self.assert_refused(plan(cloud(), template(4)), "server-group:g")

    def test_and_for_the_quota(self):
        template = hot(r=RANDOM, web=group(3, server(UNKNOWN)))

        self.assert_fits(plan(cloud(quota={"instances": 3}), template))
        self.assert_refused(
            plan(cloud(quota={"instances": 2}), template), "quota"
        )

    def test_it_may_be_a_flavor_that_the_hosts_are_kept_for(self):
        metadata = {"instance_type": "large", "trait:CUSTOM_GPU": "required"}
        where = cloud(
            hosts=1,
            aggregates=[{"name": "k", "hosts": ["h1"], "metadata": metadata}],
            policy={
                "filters": ["AggregateTypeAffinityFilter"],
                "isolated_aggregates": True,
            },
        )

        self.assert_fits(plan(where, hot(r=RANDOM, a=server(UNKNOWN))))

    def test_an_unknown_zone_need_not_be_the_default_one(self):
        where = cloud(room=1, policy={"default_schedule_zone": "az2"})
        anywhere = server(availability_zone=UNKNOWN)

        self.assert_fits(plan(where, hot(r=RANDOM, web=group(2, anywhere))))
        self.assertEqual(
            "refused", plan(where, hot(web=group(2, server()))).outcome
        )

    def test_anti_affinity_binds_the_members_that_are_known(self):
        apart = rule("anti-affinity", ref("web"), UNKNOWN)
        template = hot(r=RANDOM, web=group(2, server()), apart=apart)

        self.assert_warns(plan(cloud(), template), "some of the rule's")
        self.assert_refused(plan(cloud(hosts=1), template), "apart")

    def test_a_stack_of_undefined_types_is_undecided(self):
        custom = of_type("Site::Node")

        found = plan(cloud(), hot(node=custom))

        self.assertEqual("undefined-type", found.undecided.code)
        self.assert_warns(
            plan(cloud(), hot(node=custom, a=server())), "'Site::Node'"
        )

    def test_servers_behind_what_is_unknown_are_not_shown_as_deleted(self):
        old = hot(r=RANDOM, web=group(2, server()))

        found = plan(cloud(), hot(r=RANDOM, web=group(UNKNOWN, server())), old)

        self.assert_warns(found, "web: the number or kind of its members")
        self.assertEqual((), found.changes)
