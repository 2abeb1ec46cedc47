"""What an update does to the servers that stay."""

import testtools

from bayplan.model.stack import UpdateAction
from bayplan.planner.stacks.changes import Change, server_changes
from tests.unit.formats.heat.stacks import (
    attr,
    hot,
    of_type,
    read,
    ref,
    server,
)


def update(before, after):
    stack = read(before)
    return server_changes(
        stack, read(after, [each.path for each in stack.servers])
    )


def aws_group(flavor, **more):
    members = of_type(
        "OS::Heat::InstanceGroup", Size=1, LaunchConfigurationName=ref("c")
    )
    launch = of_type(
        "AWS::AutoScaling::LaunchConfiguration", InstanceType=flavor
    )
    return hot(c=launch, g=members | more)


class Fates(testtools.TestCase):
    def test_each_property_has_its_effect_and_the_dearest_wins(self):
        for properties, fate in (
            (
                {"metadata": {}, "flavor_update_policy": "RESIZE"},
                UpdateAction.NOTHING,
            ),
            ({"name": "b"}, UpdateAction.IN_PLACE),
            ({"flavor": "large", "name": "b"}, UpdateAction.RESIZE),
            (
                {"flavor": "large", "flavor_update_policy": "REPLACE"},
                UpdateAction.REPLACE,
            ),
            ({"image": "b"}, UpdateAction.REBUILD),
            (
                {"image": "b", "image_update_policy": "REPLACE"},
                UpdateAction.REPLACE,
            ),
            ({"user_data": "b"}, UpdateAction.REPLACE),
            (
                {"user_data": "b", "user_data_update_policy": "IGNORE"},
                UpdateAction.IN_PLACE,
            ),
            (
                {"availability_zone": "b", "flavor": "large"},
                UpdateAction.REPLACE,
            ),
        ):
            found = update(hot(s=server()), hot(s=server(**properties)))
            self.assertEqual(fate, found["s"].fate, properties)

    def test_a_rebuilt_server_may_be_resized_too(self):
        self.assertEqual(
            {"s": Change(UpdateAction.REBUILD, True, ("flavor", "image"))},
            update(hot(s=server()), hot(s=server("large", image="b"))),
        )

    def test_a_new_server_group_replaces_members_and_their_dependents(self):
        def template(policy):
            return hot(
                a=server(metadata={"web": ref("web")}),
                web=server(user_data=attr("db", "first_address")),
                db=server(scheduler_hints={"group": ref("g")}),
                g=of_type("OS::Nova::ServerGroup", policies=[policy]),
            )

        self.assertEqual(
            {
                "a": Change(UpdateAction.IN_PLACE, False, ("metadata",)),
                "web": Change(UpdateAction.REPLACE, False, ("user_data",)),
                "db": Change(
                    UpdateAction.REPLACE, False, ("scheduler_hints",)
                ),
            },
            update(template("affinity"), template("anti-affinity")),
        )

    def test_an_edited_software_config_replaces_the_server_that_boots_it(self):
        def template(script):
            config = of_type("OS::Heat::SoftwareConfig", config=script)
            return hot(c=config, s=server(user_data=ref("c")))

        for script, fate in (
            ("a", UpdateAction.NOTHING),
            ("b", UpdateAction.REPLACE),
        ):
            self.assertEqual(
                fate, update(template("a"), template(script))["s"].fate
            )

    def test_a_server_s_name_attribute_follows_its_property_alone(self):
        def template(**properties):
            named = server(user_data=attr("db", "name"))
            return hot(db=server(**properties), web=named)

        for before, after, fate in (
            ({"name": "a"}, {"name": "b"}, UpdateAction.REPLACE),
            (
                {"name": "a"},
                {"name": "a", "user_data": "2"},
                UpdateAction.NOTHING,
            ),
            ({}, {"user_data": "2"}, UpdateAction.REPLACE),
        ):
            found = update(template(**before), template(**after))
            self.assertEqual(fate, found["web"].fate, after)

    def test_a_chain_s_new_properties_replace_it_whole(self):
        def chain(name):
            return of_type(
                "OS::Heat::ResourceChain",
                resources=["OS::Nova::Server"],
                resource_properties=server(name=name)["properties"],
            )

        self.assertEqual(
            {"c/0": Change(UpdateAction.REPLACE, False, ("parent",))},
            update(hot(c=chain("a")), hot(c=chain("b"))),
        )

    def test_another_template_behind_a_resource_replaces_nothing(self):
        files = dict.fromkeys(("a.yaml", "b.yaml"), hot(s=server()))
        stacks = [read(hot(n=of_type(name)), files=files) for name in files]

        self.assertEqual(
            {"n/s": Change(UpdateAction.NOTHING)}, server_changes(*stacks)
        )

    def test_an_aws_group_changes_members_only_in_a_rolling_update(self):
        rolling = {"update_policy": {"RollingUpdate": {}}}
        for more, fate in (
            ({}, UpdateAction.NOTHING),
            (rolling, UpdateAction.RESIZE),
        ):
            found = update(aws_group("small"), aws_group("large", **more))
            self.assertEqual(fate, found["g/*0"].fate)
