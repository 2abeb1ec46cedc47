"""The check before a move, on a cloud that has changed since the plan."""

from bayplan.planner.verify import preconditions
from tests.unit import builders as b
from tests.unit.planner.moves.story import (
    MovesTest,
    cloud,
    drain,
    nova_group,
    pair,
)

FLAVORS = {
    "special": {
        "vcpus": 1,
        "ram_mb": 1024,
        "extra_specs": {"trait:CUSTOM_X": "required"},
    }
}


def faults(changed, move, *under_way):
    return list(preconditions.move_faults(changed, move, under_way))


class FitTest(MovesTest):
    def setUp(self):
        super().setUp()
        self.hosts = {
            name: b.host(zone="a", traits=["CUSTOM_X"])
            for name in ("h1", "h2")
        }
        (self.move,) = drain(self.cloud(), "h1").moves
        self.assertEqual([], faults(self.cloud(), self.move))

    def cloud(self, **sections):
        return cloud(
            self.hosts,
            ("app/w-0", "h1", "special"),
            apps=[b.manifest(w=b.group(1, "special", zones=["a"]))],
            flavors=FLAVORS,
            **sections,
        )

    def assert_stopped(self, why, **sections):
        self.assertEqual([why], faults(self.cloud(**sections), self.move))

    def test_a_target_that_has_lost_a_required_trait(self):
        self.hosts["h2"]["traits"] = []
        self.assert_stopped("h2 lacks CUSTOM_X")

    def test_a_target_that_is_now_in_another_zone(self):
        self.hosts["h2"]["topology"]["zone"] = "b"
        self.assert_stopped("h2 is in another zone")

    def test_a_target_that_is_now_kept_for_other_projects(self):
        tenant = {"filter_tenant_id": "alpha"}
        self.assert_stopped(
            "h2 is kept for other projects",
            aggregates=[{"name": "a", "hosts": ["h2"], "metadata": tenant}],
        )

    def test_a_target_that_is_disabled(self):
        self.hosts["h2"]["state"] = "disabled"
        self.assert_stopped("h2 is disabled")


class RulesTest(MovesTest):
    def move(self, name, source="h1"):
        """Return a move to h2."""
        hosts = {source: b.host(), "h2": b.host()}
        return drain(cloud(hosts, (name, source)), source).moves[0]

    def test_a_member_that_has_come_to_the_target(self):
        servers = ("app/w-0", "h1"), ("app/w-1", "h2")
        found = cloud(b.hosts(8, 8), *servers, apps=[pair("anti-affinity")])

        self.assertEqual(
            ["app/kept would be broken on h2"],
            faults(found, self.move("app/w-0")),
        )

    def test_a_member_that_is_on_its_way_to_the_target(self):
        found = cloud(
            b.hosts(8, 8, 8),
            ("a", "h1"),
            ("b", "h3"),
            server_groups=[nova_group("anti-affinity", "a", "b")],
        )

        self.assertEqual([], faults(found, self.move("a")))
        self.assertEqual(
            ["server-group:g would be broken on h2"],
            faults(found, self.move("a"), self.move("b", "h3")),
        )

    def test_a_target_that_another_deployment_now_has_to_itself(self):
        servers = ("a", "h1"), ("app/w-0", "h2")
        found = cloud(b.hosts(8, 8), *servers, apps=[pair("exclusive")])

        self.assertEqual(
            ["app/kept would be broken on h2"], faults(found, self.move("a"))
        )

    def test_a_move_inside_a_domain_makes_nothing_worse(self):
        hosts = {name: b.host(rack="r1") for name in ("h1", "h2")}
        servers = ("app/w-0", "h1"), ("app/w-1", "h2")
        apps = [pair("anti-affinity", level="rack")]

        self.assertEqual(
            [], faults(cloud(hosts, *servers, apps=apps), self.move("app/w-0"))
        )
