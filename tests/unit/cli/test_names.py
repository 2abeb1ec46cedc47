"""What an operator reads: names in place of ids, and true statuses."""

import json

from bayplan.model.errors import Unavailable
from tests.unit import builders as b
from tests.unit.cli.test_run_actions import CommandCase
from tests.unit.formats.test_html import view_of
from tests.unit.service.story import ADMIN, manifest

PAIR = {"id": "1f0c", "name": "af", "policy": "affinity", "project": "p1"}


class LiveTest(CommandCase):
    def setUp(self):
        super().setUp()
        self.nova.project_names = lambda: {"alpha": "sales"}

    def listed(self):
        plans = json.loads(self.bayplan("plan", "list", "-f", "json"))
        return [(plan["purpose"], plan["status"]) for plan in plans]

    def test_every_listing_names_the_project(self):
        self.bayplan("apply", self.shop())
        later = self.file("later.json", json.dumps(manifest("later", 1)))
        self.bayplan("reserve", later)
        server = next(iter(self.nova.machines.values()))

        for words in (
            ["plan", "list"],
            ["deployment", "list"],
            ["show", "shop"],
            ["hold", "list"],
            ["hold", "show", "later"],
            ["host", "show", server.host],
            ["drain", server.host],
        ):
            said = self.bayplan(*words)
            self.assertIn("sales", said, words)
            self.assertNotIn("alpha", said, words)
        self.assertIn(server.id, said)
        shown = json.loads(self.bayplan("show", "shop", "-f", "json"))
        self.assertEqual(
            ("alpha", "sales"), (shown["project"], shown["project_name"])
        )

    def test_a_deployment_s_plan_stays_the_document_that_it_is_offline(self):
        said = self.bayplan("plan", self.shop(), "-f", "json")

        self.assertNotIn("project_name", json.loads(said))

    def test_ids_serve_while_keystone_is_down(self):
        def fail():
            raise Unavailable("cannot reach Keystone")

        self.nova.project_names = fail
        self.bayplan("apply", self.shop())

        self.assertIn("alpha", self.bayplan("plan", "list"))

    def test_or_if_two_domains_have_the_name(self):
        self.nova.project_names = lambda: {"alpha": "sales", "other": "sales"}
        self.bayplan("apply", self.shop())

        self.assertIn("alpha", self.bayplan("plan", "list"))

    def test_the_list_of_plans_shows_which_proposal_awaits_an_answer(self):
        self.bayplan("apply", self.shop())
        host = next(iter(self.nova.machines.values())).host
        for key in ("first", "second"):
            proposal = self.client.drain(ADMIN, [host], key=key)
        self.assertEqual(
            [("drain", "proposed")] * 2 + [("apply", "completed")],
            self.listed(),
        )

        self.bayplan("plan", "apply", proposal["id"])
        self.bayplan("scale", "shop", "web", "+1")

        self.assertEqual(
            [
                ("scale", "completed"),
                ("drain", "completed"),
                ("drain", "stale"),
            ],
            self.listed()[:3],
        )
        self.assertRegex(self.bayplan("plan", "list"), "drain .* stale")

    def test_a_drain_names_the_paused_plan_that_is_in_its_way(self):
        self.bayplan("apply", self.shop())
        host = next(iter(self.nova.machines.values())).host
        self.nova.bad_images.add("bad")
        bad = self.shop(image="bad", user_data="new")
        self.bayplan("apply", bad, "--on-failure", "pause", status=4)
        paused = next(self.client.list_plans(ADMIN))

        said = " ".join(self.bayplan("drain", host, status=1).split())

        self.assertEqual("paused", paused["status"])
        self.assertIn(f"plan {paused['id']} for shop is paused: resume", said)

    def test_a_plan_that_is_wholly_rolled_back_has_changed_nothing(self):
        self.nova.bad_images.add("bad")

        said = self.bayplan("apply", self.shop(image="bad"), status=4)

        self.assertRegex(said, "(?s)rolled back.*changed: false")

    def test_a_completed_plan_accounts_for_its_failed_steps(self):
        self.bayplan("apply", self.shop(min=1))
        (server,) = self.nova.machines.values()
        planned = self.client.drain(ADMIN, [server.host])["steps"][0]["host"]
        self.nova.rejecting.add(planned)

        said = self.bayplan("drain", server.host, "--apply")

        self.assertRegex(said, r"completed \(\d steps done, 1 failed and pla")
        self.assertIn("No valid host was found", said)

    def test_a_page_has_its_region_time_and_projects(self):
        self.bayplan("apply", self.shop())
        host = next(iter(self.nova.machines.values())).host

        self.nova.project = {"sales": "alpha", "alpha": "alpha"}.get
        plan = "plan", self.shop(), "--project", "sales"

        for words in (plan, ["drain", host]):
            self.assertRegex(
                view_of(self.bayplan(*words, "-f", "html"))["origin"],
                f"^Region {self.region}, as of 20.* UTC. Project: sales",
            )


class OfflineTest(CommandCase):
    def offline(self, servers, *words, status=0, **sections):
        doc = b.snapshot(b.hosts(8, 8), servers=servers, **sections)
        file = self.file("cloud.json", json.dumps(doc))
        return self.bayplan(*words, "--snapshot", file, status=status)

    def pair(self, *hosts):
        return [
            b.server("aa", host, "c2", uuid=f"u{n}", project="p1")
            for n, host in enumerate(hosts)
        ]

    def test_servers_of_one_name_are_told_apart(self):
        said = self.offline(self.pair("h1", "h1"), "drain", "h1")

        self.assertRegex(said, "(?s)migrate +aa +p1 +u0.*migrate +aa +p1 +u1")

    def test_so_are_those_that_stay_and_their_group_has_its_name(self):
        groups = [PAIR | {"members": ["u0", "u1"]}]

        said = self.offline(
            self.pair("h1", "h1"),
            "drain",
            "h1",
            status=1,
            server_groups=groups,
        )

        self.assertIn("all of server-group:af", said)
        self.assertIn("It is u1, of project p1.", " ".join(said.split()))
        self.assertNotIn(PAIR["id"], said)

    def test_a_broken_group_is_repaired_by_its_name_or_its_id(self):
        servers = self.pair("h1", "h2")
        cloud = {"server_groups": [PAIR | {"members": ["u0", "u1"]}]}

        said = self.offline(servers, "audit", status=1, **cloud)

        self.assertIn("server-group:af is broken", said)
        for rule in ("server-group:af", "server-group:1f0c"):
            said = self.offline(servers, "repair", "--rule", rule, **cloud)
            self.assertIn("to keep server-group:af", said)

    def test_an_audit_blames_room_only_if_room_is_lacking(self):
        groups = [PAIR | {"members": ["u0", "u1"]}]
        full = [b.server(f"s{n}", f"h{n}", "c8") for n in (1, 2)]
        words = "audit", "-f", "html"

        tied = self.offline(
            self.pair("h1", "h1"), *words, server_groups=groups
        )

        self.assertIn("Nova would not evacuate", tied)
        self.assertNotIn("No headroom", tied)
        self.assertIn("No headroom", self.offline(full, *words))
