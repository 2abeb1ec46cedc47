"""A preview's verdict on a running stack, beside what stock Heat then does."""

import uuid

from tests.lab.base import LabEngineTest
from tests.support import heat_lab
from tests.support.heat_lab import group, server, template
from tests.unit.service.story import eventually


def web(count, *removed):
    members = group(count, server())
    members["properties"]["removal_policies"] = [{"resource_list": removed}]
    return template(w=members)


class VerdictTest(LabEngineTest):
    def setUp(self):
        super().setUp()
        self.heat = heat_lab.Heat(self.lab.alpha)
        self.name = f"s{uuid.uuid4().hex[:6]}"

    def build(self, resources):
        self.old = resources
        self.stack = self.heat.create(self.name, resources)
        self.addCleanup(self.heat.delete, self.stack)
        status = self.heat.wait(self.stack)["stack_status"]
        self.assertEqual("CREATE_COMPLETE", status)
        eventually(lambda: not self.preview(resources)["warnings"])

    def preview(self, new, **more):
        return self.call(
            "plan_stack",
            stack={"template": new, "validate": True, **more},
            previous={"template": self.old},
            name=self.name,
            project=self.lab.alpha.current_project_id,
        )

    def update(self, new, **more):
        self.assertTrue(self.heat.update(self.stack, new, **more).ok)
        return self.heat.wait(self.stack, "UPDATE")["stack_status_reason"]

    def test_the_members_that_a_preview_keeps_are_those_that_heat_keeps(self):
        self.build(web(2, "0"))
        found = self.preview(web(1, "1"))

        self.update(web(1, "1"))

        left = {
            f"w/{each['resource_name']}": self.nova.get_server(
                each["physical_resource_id"]
            ).compute_host
            for each in self.heat.resources(self.stack)
            if each["resource_type"] == "OS::Nova::Server"
        }
        self.assertEqual({s["id"]: s["host"] for s in found["servers"]}, left)

    def test_heat_fails_the_updates_that_a_preview_refuses(self):
        forbidden = {"resources": {"a": {"restricted_actions": "replace"}}}
        self.build(template(a=server("small")))
        for new, environment, ours, heats in (
            (
                server("small", user_data="new"),
                {"resource_registry": forbidden},
                "restricted_actions forbid",
                "replace is restricted",
            ),
            (server("tiny"), {}, "does not shrink", "disk is smaller"),
        ):
            found = self.preview(template(a=new), environment=environment)

            reason = self.update(template(a=new), environment=environment)

            self.assertIn(ours, found["refusal"]["message"])
            self.assertIn(heats, reason)
