"""Flavors, aggregates and quotas that a stack makes for itself."""

from tests.unit.formats.heat.stacks import group, hot, of_type, param, ref
from tests.unit.planner.stacks.previews import (
    PreviewTest,
    cloud,
    hosts_in,
    plan,
    server,
    ways,
)


def with_flavor(vcpus, count=1, **more):
    own = of_type("OS::Nova::Flavor", vcpus=vcpus, ram=512, disk=1, **more)
    return hot(f=own, web=group(count, server(ref("f"))))


def aggregate(*hosts, **more):
    return of_type("OS::Nova::HostAggregate", name="a", hosts=[*hosts], **more)


class FlavorTest(PreviewTest):
    def test_its_servers_take_its_size(self):
        self.assert_fits(plan(cloud(), with_flavor(3, count=3)))
        self.assert_refused(plan(cloud(), with_flavor(3, count=4)), "VCPU")

    def test_and_ask_for_its_extra_specs(self):
        template = with_flavor(1, extra_specs={"trait:CUSTOM_X": "required"})

        self.assertEqual("refused", plan(cloud(), template).outcome)

    def test_a_new_size_resizes_them_but_new_extra_specs_do_not(self):
        old = with_flavor(1)

        bigger = plan(cloud(), with_flavor(2), old)
        tuned = plan(cloud(), with_flavor(1, extra_specs={"a:b": "c"}), old)

        self.assertEqual({"web/0": "resize"}, ways(bigger))
        self.assertEqual("unchanged", tuned.outcome)

    def test_its_name_must_be_free_even_of_its_predecessor(self):
        old, new = with_flavor(1, name="own"), with_flavor(2, name="own")

        self.assert_refused(plan(cloud(), new, old), "no second flavor")
        self.assert_fits(plan(cloud(), with_flavor(2, name="next"), old))
        self.assert_refused(
            plan(cloud(), with_flavor(1, name="small")), "that name already"
        )

    def test_but_heat_may_have_failed_to_make_that_predecessor(self):
        old, new = with_flavor(1, name="own"), with_flavor(2, name="own")
        made = cloud(flavors={"own": {"vcpus": 1, "ram_mb": 512}})

        self.assert_fits(plan(cloud(), new, old, validate=False))
        self.assert_refused(plan(made, new, old, validate=False), "no second")

    def test_a_server_cannot_name_it_until_it_exists(self):
        old = with_flavor(1, name="own")
        new = hot(**old["resources"], a=server("own"))

        self.assert_refused(plan(cloud(), new), "Use get_resource of f.")
        self.assertEqual({"a": "create"}, ways(plan(cloud(), new, old)))


class AggregateTest(PreviewTest):
    def test_its_metadata_draws_the_stack_s_servers(self):
        specs = {"aggregate_instance_extra_specs:ssd": "true"}
        template = with_flavor(1, count=2, extra_specs=specs)
        self.assertEqual("refused", plan(cloud(), template).outcome)

        template["resources"]["a"] = aggregate("h2", metadata={"ssd": "true"})

        found = plan(cloud(), template)
        self.assertEqual({"h2"}, set(hosts_in(found).values()))

    def test_it_may_make_the_zone_that_they_ask_for(self):
        template = hot(
            a=aggregate("h2", availability_zone="edge"),
            s=server(availability_zone="edge"),
        )

        self.assertEqual({"s": "h2"}, hosts_in(plan(cloud(), template)))

    def test_its_hosts_exist_and_are_in_no_other_zone(self):
        zone = {"name": "az1", "hosts": ["h1"]}
        where = cloud(
            aggregates=[zone | {"metadata": {"availability_zone": "az1"}}]
        )
        moving = aggregate("h1", availability_zone="edge")

        self.assert_refused(plan(where, hot(a=aggregate("h9"))), "not exist")
        self.assert_refused(plan(where, hot(a=moving)), "another zone")


class QuotaTest(PreviewTest):
    def test_only_one_for_the_stack_s_project_makes_room(self):
        def template(project):
            quota = of_type("OS::Nova::Quota", project=project, instances=2)
            return hot(q=quota, web=group(2, server()))

        where = cloud(quota={"instances": 1})

        self.assert_fits(plan(where, template(param("OS::project_id"))))
        self.assert_refused(plan(where, template("other")), "quota")
