"""A tenant is shown only those keys of a run that are listed as open."""

import json

from bayplan.formats import deployment as deployment_format
from bayplan.formats import plan as plan_format
from bayplan.formats import run as run_format
from bayplan.model.deployment import DeploymentKey
from bayplan.service.notifications import events
from tests.unit import builders as b
from tests.unit.service.maintenance.story import DayTwoCase
from tests.unit.service.runs.test_runs import app

SECRET = {"added_later": "rack-7"}


def with_new_keys(run):
    steps = [step | SECRET for step in run.get("steps", ())]
    failure = run["failure"] and run["failure"] | SECRET
    more = {"failure": failure, "steps": steps, "waiting_steps": steps}
    return run | SECRET | more


class RedactionTest(DayTwoCase):
    def setUp(self):
        super().setUp()
        rig = self.start()
        self.nova.bad_images.add("bad")
        self.doc = rig.apply(app(1, image="bad"))
        self.doc["steps"] = list(map(run_format.write_entry, rig.steps()))

    def assert_withheld(self, shown):
        self.assertNotRegex(json.dumps(shown), r"added_later|\bh[1-4]\b")

    def test_a_new_key_of_a_run_its_failure_or_its_steps_is_withheld(self):
        self.assert_withheld(run_format.for_tenant(with_new_keys(self.doc)))

    def test_of_the_keys_of_today_only_hosts_and_details_are(self):
        shown = run_format.for_tenant(self.doc)

        self.assertEqual(self.doc.keys(), shown.keys())
        self.assertEqual(
            {"detail"}, self.doc["failure"].keys() - shown["failure"].keys()
        )
        self.assertEqual(
            {"host", "source", "detail"},
            self.doc["steps"][0].keys() - shown["steps"][0].keys(),
        )

    def test_nor_does_it_show_in_a_plan_or_a_deployment(self):
        run, key = with_new_keys(self.doc), DeploymentKey("default", "app")
        cloud = self.rig.tracker.snapshot()
        deployment = deployment_format.write(cloud, key, run, run)

        self.assert_withheld(deployment_format.for_tenant(deployment))
        self.assert_withheld(
            plan_format.for_tenant(self.rig.answer | {"run": run})
        )

    def test_nor_in_an_event_which_keeps_all_else(self):
        found, _ = self.rig.store.events(0, "default", 100, 2**30)
        self.assertLess(5, len(found))
        for event in found:
            data = event["payload"][events.DATA]
            keys = set(data)
            data |= SECRET
            if "run" in data:
                data["run"] = with_new_keys(data["run"])
            if "step" in data:
                data["step"] |= SECRET

            shown = events.for_tenant(event)

            self.assert_withheld(shown)
            self.assertEqual(keys, shown["payload"][events.DATA].keys())

    def test_who_may_not_see_hosts_learns_none_from_a_drain(self):
        servers = [b.server("small", "h1"), b.server("big", "h1", "c6")]
        rig = self.start(hosts=b.hosts(8, 4), servers=servers)
        self.nova.rejecting.add("h2")
        rig.begin_drain("h1")

        shown = run_format.for_tenant(rig.finish())

        self.assertNotRegex(json.dumps(shown), r"\b(h1|h2|big|small)\b")
