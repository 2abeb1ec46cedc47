"""An update, told from the previous template and the running servers."""

from tests.unit.formats.heat.stacks import (
    group,
    hot,
    of_type,
    param,
    ref,
    scaling,
)
from tests.unit.planner.stacks.previews import (
    PreviewTest,
    cloud,
    hosts_in,
    plan,
    running,
    server,
    ways,
)

RANDOM = "abcdefgh2345"


def web(count, *removed, **more):
    policies = [{"resource_list": list(removed)}]
    return hot(w=group(count, server(), removal_policies=policies, **more))


def apart(count):
    member = server(scheduler_hints={"group": ref("g")})
    return hot(
        g=of_type("OS::Nova::ServerGroup"),
        db=group(count, member),
    )


class RemovalTest(PreviewTest):
    def test_a_group_remembers_the_members_that_were_removed(self):
        found = plan(cloud(), web(2, "2"), web(3, "1"))

        self.assertEqual(["w/0", "w/3"], list(hosts_in(found)))
        self.assertEqual({"w/2": "delete"}, ways(found))

    def test_unless_it_is_told_to_forget(self):
        new = web(2, "2", removal_policies_mode="update")

        self.assertEqual(
            {"w/1": "create", "w/2": "delete", "w/3": "delete"},
            ways(plan(cloud(), new, web(3, "1"))),
        )

    def test_or_is_replaced(self):
        found = plan(cloud(), web(2, index_var="%N%"), web(2, "0"))

        self.assertEqual(["w/0", "w/1"], list(hosts_in(found)))

    def test_a_rolling_update_s_extra_member_displaces_the_oldest(self):
        old, new = (
            hot(
                w=scaling(
                    2, server(name=n), rolling_updates={"min_in_service": 2}
                )
            )
            for n in "ab"
        )

        self.assertEqual(
            {"w/*0": "delete", "w/*1": "in-place", "w/*2": "create"},
            ways(plan(cloud(), new, old)),
        )

    def test_a_retained_server_is_never_deleted(self):
        kept = {"deletion_policy": "Retain"}
        old = hot(a=server() | kept, b=server() | kept)

        found = plan(cloud(), hot(a=server(user_data="new")), old)

        self.assertEqual(["create"], [step.action for step in found.steps])
        self.assert_warns(found, "a and b: by the deletion_policy Retain")


class RunningTest(PreviewTest):
    def full(self, *names, **sections):
        servers = [running(n, f"h{at}") for at, n in enumerate(names, 1)]
        return cloud(room=1, servers=servers, **sections)

    def test_servers_are_found_by_the_names_that_heat_gives(self):
        where = self.full(*(f"shop-w-{RANDOM}-{n}-{RANDOM}" for n in (1, 0)))

        found = plan(where, web(3), web(2))

        self.assertEqual(
            {"w/0": "h2", "w/1": "h1", "w/2": "h3"}, hosts_in(found)
        )
        self.assertEqual(
            ({"w/2": "create"}, ()), (ways(found), found.warnings)
        )

    def test_even_if_heat_has_shortened_them(self):
        name = "x" * 50
        where = self.full(f"sh-{name[:37]}-{RANDOM}", "b", "c")
        template = hot(**{name: server()})

        self.assertEqual("unchanged", plan(where, template, template).outcome)

    def test_their_server_group_is_the_one_that_nova_has(self):
        names = [f"shop-db-{RANDOM}-{n}-{RANDOM}" for n in (0, 1)]
        where = cloud(
            servers=[running(names[0], "h3"), running(names[1], "h1")],
            server_groups=[
                {"name": "x", "policy": "anti-affinity", "members": names}
            ],
        )

        self.assertEqual(
            "h2", hosts_in(plan(where, apart(3), apart(2)))["db/2"]
        )

    def test_those_that_are_missing_are_placed_and_that_is_said(self):
        template = hot(a=server(name="a"), b=server(name="b"))

        found = plan(self.full("a"), template, template)

        self.assert_warns(found, "has 1 of the previous template's 2")

    def test_another_project_s_server_is_not_taken_for_one(self):
        others = [running("a", "h1", project="other")]
        template = hot(a=server(name="a"))

        found = plan(cloud(room=1, servers=others), template, template)

        self.assertEqual({"a": "h2"}, hosts_in(found))


class FixTest(PreviewTest):
    def fixes(self, found):
        return [f.message for f in found.refusal.fixes if "Lower" in f.message]

    def test_a_count_includes_the_members_that_exist(self):
        found = plan(cloud(hosts=8), apart(9), apart(4))

        self.assertEqual(["Lower db.count to 8."], self.fixes(found))
        self.assertNotIn("#", repr(found.refusal))
        self.assert_fits(plan(cloud(hosts=8), apart(8), apart(4)))

    def test_it_names_the_parameter_that_gives_it(self):
        declared = {"size": {"type": "number", "default": 5}}
        pair = of_type("pair.yaml")
        template = hot(parameters=declared, w=group(param("size"), pair))
        files = {"pair.yaml": hot(a=server(), b=server("large"))}

        found = plan(cloud(room=3), template, files=files)

        self.assertEqual(
            ["Lower w.count to 3 (the parameter size)."], self.fixes(found)
        )

    def test_it_never_empties_a_group_or_deletes_a_member(self):
        where = cloud(hosts=2, room=1)
        new = web(2)
        new["resources"]["extra"] = group(2, server())

        self.assertEqual([], self.fixes(plan(where, new, web(2))))
