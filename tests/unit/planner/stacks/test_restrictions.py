"""Updates that Heat forbids, however much room there is."""

from tests.unit.formats.heat.stacks import group, hot, of_type, ref
from tests.unit.planner.stacks.previews import PreviewTest, cloud, plan, server

ID = "11111111-2222-3333-4444-555555555555"


def restricted(**resources):
    return {"environment": {"resource_registry": {"resources": resources}}}


def no(*actions):
    return {"restricted_actions": list(actions)}


class RestrictedActionsTest(PreviewTest):
    def test_each_forbids_only_its_own_action(self):
        for change, forbidden in (
            ({}, None),
            ({"name": "new"}, "update"),
            ({"flavor": "large"}, "update"),
            ({"user_data": "new"}, "replace"),
        ):
            for action in "update", "replace":
                found = plan(
                    cloud(),
                    hot(db1=server(**change)),
                    hot(db1=server()),
                    **restricted(**{"db*": no(action)}),
                )

                if action == forbidden:
                    self.assert_refused(found, f"db1: Heat would {action} it")
                else:
                    self.assert_fits(found)

    def test_they_reach_into_a_group(self):
        found = plan(
            cloud(),
            hot(web=group(2, server(user_data="new"))),
            hot(web=group(2, server())),
            **restricted(web={"1": no("replace")}),
        )

        self.assertEqual(("web/1",), found.refusal.conflict)

    def test_a_replaced_resource_replaces_the_server_that_refers_to_it(self):
        def template(name, project):
            net = of_type("OS::Neutron::Net", name=name, tenant_id=project)
            return hot(net=net, a=server(user_data=ref("net")))

        old, guarded = template("a", 1), restricted(a=no("replace"))

        self.assert_fits(plan(cloud(), template("b", 1), old, **guarded))
        self.assert_refused(
            plan(cloud(), template("a", 2), old, **guarded), "its user_data"
        )

    def test_an_image_s_id_may_be_the_image_that_was_named(self):
        found = plan(
            cloud(),
            hot(a=server(image=ID)),
            hot(a=server()),
            **restricted(a=no("update")),
        )

        self.assert_warns(found, "restricted_actions forbid")


class ImmutableTest(PreviewTest):
    def test_an_immutable_parameter_keeps_its_value(self):
        def template(value):
            declared = {"type": "string", "immutable": True, "default": value}
            return hot(parameters={"secret": declared}, a=server())

        self.assert_fits(plan(cloud(), template("one"), template("one")))
        found = plan(cloud(), template("two"), template("one"))

        self.assert_refused(found, "secret: the parameter is immutable")
        self.assertEqual("not-allowed", found.refusal.code)

    def test_so_does_an_immutable_property(self):
        old, new = (
            hot(v=of_type("AWS::EC2::Volume", Size=n, AvailabilityZone="az1"))
            for n in (1, 2)
        )

        self.assert_fits(plan(cloud(), old, old))
        self.assert_refused(plan(cloud(), new, old), "cannot change its Size")

    def test_an_external_id_is_neither_added_nor_removed(self):
        own, adopted = hot(a=server()), hot(a=server() | {"external_id": ID})

        for old, new in (own, adopted), (adopted, own):
            self.assert_refused(plan(cloud(), new, old), "external_id")
