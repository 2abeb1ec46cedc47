"""Updates planned offline, each on the cloud that the last would leave."""

from tests.unit import builders as b
from tests.unit.cli.running import CommandTest
from tests.unit.planner.update.story import app


class WhatIfTest(CommandTest):
    def setUp(self):
        super().setUp()
        self.file("cloud.json", b.snapshot(b.hosts(4, 4)))

    def plan(self, manifest, source, *words, status=0):
        self.file("app.json", manifest)
        return self.bayplan(
            "plan", "app.json", "--snapshot", source, *words, status=status
        )

    def test_plans_chain_through_saved_snapshots(self):
        self.plan(app(4), "cloud.json", "--save-snapshot", "built.yaml")

        out, _ = self.plan(
            app(4, user_data="2"),
            "built.yaml",
            "--save-snapshot",
            "built.yaml",
        )

        self.assertIn("REPLACE app/w-0..3 (4 servers)", out)
        self.assertIn("4 steps cannot be undone", out)
        self.assertIn(
            "unchanged", self.plan(app(4, user_data="2"), "built.yaml")[0]
        )
        self.plan(app(1) | {"name": "other"}, "built.yaml", status=1)
        shown = self.json("show", "app", "--snapshot", "built.yaml")
        self.assertEqual(
            ("healthy", 4), (shown["health"], len(shown["servers"]))
        )

    def test_a_refusal_leaves_the_file_as_it_was(self):
        kept = self.file("next.json", "as it was")

        _, err = self.plan(
            app(5), "cloud.json", "--save-snapshot", kept, status=1
        )

        self.assertEqual("as it was", kept.read_text())
        self.assertIn("is not written", err)

    def test_requests_and_force_are_options(self):
        guarded = app(1, protected=True)
        self.plan(guarded, "cloud.json", "--save-snapshot", "built.json")

        self.plan(guarded, "built.json", "--recreate", "w-0", status=1)
        out, _ = self.plan(
            guarded, "built.json", "--recreate", "w-0", "--force"
        )

        self.assertIn("recreate was asked for", out)

    def test_a_live_cloud_is_not_saved_this_way(self):
        self.file("app.json", app())

        self.assertIn(
            "goes with --snapshot",
            self.complaint("plan", "app.json", "--save-snapshot", "x"),
        )
