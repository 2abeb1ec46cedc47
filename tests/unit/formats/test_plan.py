import dataclasses
import json

import testtools

from bayplan.formats import hold, plan
from bayplan.formats.text import layout, plans
from bayplan.model.deployment import Deployment, Group
from bayplan.model.ledger import Hold, Slot
from bayplan.model.plan import (
    Fix,
    Funnel,
    Outcome,
    Plan,
    PlannedServer,
    Refusal,
    ServerChange,
    Shortfall,
    Status,
    UndecidedReason,
    Way,
)
from bayplan.model.step import Action, Step

REFUSED = Plan(
    Outcome.REFUSED,
    "shop",
    "p",
    refusal=Refusal(
        "rule",
        "secret-r1 is full.",
        "db-racks cannot be kept.",
        ("db-racks", "VCPU"),
        (Fix("relax-rule", "Allow 2."), Fix("free-room", "Free secret", True)),
        (Funnel("db", 12, (("secret", 10),)),),
        minimal=True,
    ),
)


def planned(count):
    servers = [
        PlannedServer(
            f"shop/db-{n}",
            "large",
            f"secret-{n}",
            {"rack": f"secret-r{n % 3}"},
        )
        for n in range(count)
    ]
    steps = [
        Step(n, Action.CREATE, server.id, server.host, (), "new server")
        for n, server in enumerate(servers, 1)
    ]
    return Plan(
        Outcome.PLANNED,
        "shop",
        "p",
        tuple(servers),
        tuple(steps),
        changes=tuple(
            ServerChange(server.id, Status.NEW, Way.CREATE)
            for server in servers
        ),
        fingerprint="b",
    )


def shown(doc):
    return "\n".join(plans.plan(doc)) + "\n"


class AsJson(testtools.TestCase):
    def test_a_plan_has_the_keys_of_the_contract(self):
        server = {"id": "shop/db-0", "flavor": "large", "host": "secret-0"}
        self.assertEqual(
            {
                "version": 1,
                "outcome": "planned",
                "deployment": "shop",
                "project": "p",
                "servers": [server | {"topology": {"rack": "secret-r0"}}],
                "changes": [
                    {
                        "id": "shop/db-0",
                        "status": "new",
                        "way": "create",
                        "uuid": None,
                        "name": None,
                        "host": None,
                        "differences": [],
                    }
                ],
                "steps": [
                    {
                        "id": 1,
                        "action": "create",
                        "server": "shop/db-0",
                        "host": "secret-0",
                        "after": [],
                        "reason": "new server",
                        "reversible": True,
                        "uuid": None,
                        "source": None,
                        "keeps": False,
                        "final": False,
                    }
                ],
                "reservations": [],
                "volumes": [],
                "attachments": [],
                "reach": [],
                "drift": [],
                "claimants": [],
                "refusal": None,
                "undecided": None,
                "shortfalls": [],
                "warnings": [],
                "basis": "b",
            },
            plan.write(planned(1)),
        )

    def test_a_tenant_sees_no_host_nor_any_key_that_is_added_later(self):
        shop = Deployment("shop", "p", {"db": Group("db", "large")})
        held = Hold("1", shop, (Slot("db", "secret-0", "large", {}, {}),))
        for each in (planned(2), REFUSED):
            doc = plan.write(each) | {"id": "7", "hold": hold.write(held)}
            for part in (doc, doc["hold"], *doc["steps"], *doc["servers"]):
                part["later"] = "secret"
            for step in doc["steps"]:
                step["source"] = "secret"
            seen = plan.for_tenant(doc)
            self.assertNotIn("secret", json.dumps(seen) + shown(seen))
            self.assertEqual(("7", "1"), (seen["id"], seen["hold"]["id"]))
            self.assertEqual(len(each.servers), len(seen["servers"]))

    def test_a_tenant_still_learns_why_and_what_to_change(self):
        refusal = plan.for_tenant(plan.write(REFUSED))["refusal"]
        self.assertEqual("db-racks cannot be kept.", refusal["message"])
        self.assertEqual(["db-racks", "VCPU"], refusal["conflict"])
        self.assertEqual(["relax-rule"], [f["code"] for f in refusal["fixes"]])


class AsText(testtools.TestCase):
    def test_a_small_plan_lists_its_servers(self):
        two = planned(2)
        half_built = dataclasses.replace(
            two,
            steps=two.steps[1:],
            changes=two.changes[1:],
            shortfalls=(Shortfall("r", 1, "r is 1 short."),),
            warnings=("NUMA fit is not checked.",),
        )
        self.assertEqual(
            "shop: planned\n\n"
            "ACTION  SERVER     FLAVOR  RACK       HOST\n"
            "keep    shop/db-0  large   secret-r0  secret-0\n"
            "create  shop/db-1  large   secret-r1  secret-1\n\n"
            "Short: r is 1 short.\n\n"
            "Warning: NUMA fit is not checked.\n\n"
            "1 to create, 1 to keep, on 2 hosts.\n",
            shown(plan.write(half_built)),
        )

    def test_a_large_plan_is_summed_up_by_group(self):
        self.assertEqual(
            "shop: planned\n\n"
            "GROUP  SERVERS  FLAVOR  RACKS             HOSTS\n"
            "db     1000     large   3 (333-334 each)  1000 (1 each)\n\n"
            "1,000 to create, on 1,000 hosts.\n",
            shown(plan.write(planned(1000))),
        )

    def test_a_refusal_gives_the_cause_and_the_fixes(self):
        self.assertEqual(
            "shop: refused\n\n"
            "secret-r1 is full.\n\n"
            "Hosts for db:\n"
            "      12  in the cloud\n"
            "     -10  secret\n"
            "       2  left\n\n"
            "Conflict: db-racks, VCPU\n"
            "Fix: Allow 2.\n"
            "Fix: Free secret\n",
            shown(plan.write(REFUSED)),
        )

    def test_undecided_reason_is_explained(self):
        undecided = UndecidedReason("time-limit", "Out of time.")
        doc = plan.write(
            Plan(Outcome.UNDECIDED, "shop", "p", undecided=undecided)
        )
        self.assertEqual("time-limit", doc["undecided"]["code"])
        self.assertEqual("shop: undecided\n\nOut of time.\n", shown(doc))

    def test_users_text_cannot_drive_the_terminal(self):
        for each in (planned(2), planned(100), REFUSED):
            text = json.dumps(plan.write(each))
            for word in ("shop", "db", "rack", "large", "secret"):
                text = text.replace(word, word + r"\u001b[2J\n\u202e")
            lines = list(plans.plan(json.loads(text)))
            self.assertTrue(all(map(str.isprintable, lines)))
            self.assertIn(r"shop\x1b[2J\n\u202e: ", lines[0])

    def test_wide_characters_keep_columns_straight(self):
        self.assertEqual(
            ["東京   1", "paris  2"],
            list(layout.table((), [("東京", 1), ("paris", 2)])),
        )
