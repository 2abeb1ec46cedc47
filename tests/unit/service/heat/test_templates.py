"""Templates that would hold the engine up, and what Heat's plug-in sends."""

import json

from bayplan.model import errors
from tests.unit.service.heat.test_stacks import (
    StackCase,
    scaling,
    server,
    template,
)
from tests.unit.service.story import ALPHA


def computed(expression):
    return template(
        a=server(flavor={"yaql": {"expression": expression, "data": 1}})
    )


class TemplatesTest(StackCase):
    def test_yaql_is_worked_out_away_from_the_engine_and_not_for_ever(self):
        self.start()
        endless = computed("regex('(a+)+b').matches('%s')" % ("a" * 60))

        error = self.assertRaises(
            errors.InvalidInput,
            self.client.plan_stack,
            ALPHA,
            endless,
            time_limit=1,
        )
        plan = self.client.plan_stack(
            ALPHA, computed("'large'"), time_limit=100
        )

        self.assertIn("could not be read within 1 s", str(error))
        self.assertEqual([{"id": "a", "flavor": "large"}], plan["servers"])

    def test_a_scaling_member_s_own_server_group_is_no_change(self):
        group = {
            "type": "OS::Nova::ServerGroup",
            "properties": {"policies": ["anti-affinity"]},
        }
        member = server(scheduler_hints={"group": {"get_resource": "ha"}})
        web = scaling(1)
        web["properties"]["resource"] = {"type": "member.yaml"}
        nested = json.dumps(template(ha=group, a=member)["template"])
        bundle = template(web=web) | {"files": {"member.yaml": nested}}
        self.start()
        self.begin(bundle)
        self.build("web/x7/a")
        self.end()

        self.assertEqual(
            "unchanged", self.begin(bundle, previous=bundle)["outcome"]
        )
