"""Nova moves a server by the image that it was built from."""

from tests.unit import builders as b
from tests.unit.planner.update.story import UpdateCase, app


def needing(name):
    return {"properties": {f"trait:CUSTOM_{name}": "required"}}


def having(*names, zone="b"):
    return b.host(zone=zone, traits=[f"CUSTOM_{name}" for name in names])


class OwnImageTest(UpdateCase):
    def given_members(self, *images, **hosts):
        """The name of the group's image now stands for one that needs NEW."""
        servers = [
            b.server(f"app/w-{n}", "h1", "c2", image=needing(name))
            for n, name in enumerate(images)
        ]
        self.given(
            app(len(servers)),
            *servers,
            hosts={"h1": having(zone="a"), **hosts},
            images={"one": needing("NEW"), "two": needing("TWO")},
        )

    def hosts_after(self, manifest):
        self.told(manifest)
        return [server.host for server in self.found.servers]

    def test_a_resize_or_a_migration_goes_where_its_own_image_may(self):
        for change in {"flavor": "c3"}, {"zones": ["b"]}:
            self.given_members("A", h2=having("NEW"), h3=having("A"))
            self.assertEqual(["h3"], self.hosts_after(app(1, **change)))

            self.given_members("A", h2=having("NEW"))
            refusal = self.plan(app(1, **change)).refusal
            self.assertIn("CUSTOM_A", refusal.message)

    def test_members_of_one_group_may_differ(self):
        hosts = {"h2": having("NEW"), "h3": having("B"), "h4": having("A")}
        self.given_members("A", "B", **hosts)

        found = self.hosts_after(app(3, flavor="c3"))

        self.assertEqual(["h4", "h3", "h2"], found)

    def test_a_host_must_also_suit_the_rebuild_that_follows(self):
        hosts = {"h2": having("A"), "h3": having("TWO")}
        change = app(1, flavor="c3", image="two")
        self.given_members("A", **hosts, h4=having("A", "TWO"))

        self.assertEqual(["h4"], self.hosts_after(change))

    def test_the_one_that_can_move_is_chosen(self):
        apart = app(2, b.rule("anti-affinity", "w"))
        for images, hosts in ("AB", ["h2", "h1"]), ("BA", ["h1", "h2"]):
            self.given_members(*images, h2=having("A"))

            self.assertEqual(hosts, self.hosts_after(apart))
