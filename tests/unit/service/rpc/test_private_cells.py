"""A tenant is told nothing of any host's cells, pins or devices."""

import json
import pathlib

from bayplan.formats import run as run_format
from bayplan.formats.html import plans as pages
from bayplan.formats.text import plans as text
from bayplan.service.notifications import events
from tests.unit import builders as b
from tests.unit.formats.test_html import view_of
from tests.unit.planner import cells
from tests.unit.plugins import test_heat
from tests.unit.service.heat.test_stacks import server, template
from tests.unit.service.maintenance.story import DayTwoCase
from tests.unit.service.story import ADMIN, ALPHA

PRIVATE = r"(?i)\bh\d|cell|numa|pci|pinned|guest|claim\b|10de|`gpu`"


def app(count, name="app"):
    return b.manifest(name=name, a=b.group(count, "g5", image="one"))


def with_disks(*hosts):
    """Heat is refused a flavor that has no root disk."""
    doc = cells.snapshot(*hosts)
    for host in doc["hosts"].values():
        host["capacity"]["DISK_GB"] = 100
    flavors = {n: f | {"disk_gb": 1} for n, f in doc["flavors"].items()}
    return doc | {"flavors": flavors}


class Replies(test_heat.HeatCase):
    def assert_private(self, ask):
        self.assertRegex(json.dumps(ask(ADMIN)), '"cells"|pinned|`gpu`')
        self.assertNotRegex(json.dumps(ask(ALPHA)), PRIVATE)

    def test_plans_refusals_holds_events_and_pages(self):
        self.start(with_disks(cells.host(8, 8, gpus=[0, 1])))
        client, own = self.client, {"project": "alpha"}
        held = client.reserve(ALPHA, app(1), key="k")

        def planned(caller, count=1):
            return client.plan(caller, app(count, "next"), **own)

        self.assertNotRegex(json.dumps(held), PRIVATE)
        self.assertNotRegex("\n".join(text.plan(planned(ALPHA))), PRIVATE)
        for ask in (
            planned,
            lambda caller: planned(caller, 2),
            lambda caller: client.get_plan(caller, held["id"]),
            lambda caller: client.get_hold(caller, held["hold"]["id"]),
            lambda caller: list(client.list_events(caller, **own)),
        ):
            self.assert_private(ask)
        page = view_of(pages.write(planned(ALPHA)))
        self.assertNotRegex(json.dumps(page), PRIVATE)

    def test_a_count_for_a_member_who_is_let_in(self):
        path = pathlib.Path(self.folder, "policy.yaml")
        path.write_text('"bayplan:capacity": "rule:project_member"')
        cloud = with_disks(cells.host(8, 8, gpus=[0]))
        self.start(cloud, oslo_policy={"policy_file": str(path)})

        answer = self.client.capacity(ALPHA, flavor="g2")

        self.assertEqual(["hardware"], answer["limits"])
        self.assertNotRegex(json.dumps(answer), PRIVATE)

    def test_the_reason_that_heat_gives(self):
        self.start(with_disks(cells.host(8, 8)))
        three = template(**{name: server(flavor="p5") for name in "abc"})

        why = self.create(test_heat.a_stack(three))

        self.assertIn("does not fit", why)
        self.assertNotRegex(why, PRIVATE)

    def test_heat_is_stopped_from_deleting_before_an_unchecked_boot(self):
        self.start(with_disks(cells.unknown(16)))
        self.begin(template(a=server(flavor="c1")), "shop")
        self.census.ids = self.ids["shop"]
        self.census.ids["a"] = self.boot("h1")
        self.end()
        old = test_heat.a_stack(template(a=server(flavor="c1")))
        old.id = "id-shop"

        def refusal(**resources):
            new = test_heat.a_stack(template(**resources))
            return self.calls.Operation(old, "UPDATE", new.t, 60).refusal()

        self.assertIn("not safe", refusal(z=server(flavor="p4")))
        self.assertEqual([], self.holds())
        self.assertEqual(
            "", refusal(a=server(flavor="c1"), z=server(flavor="p4"))
        )


class Runs(DayTwoCase):
    def test_a_run_and_its_events(self):
        doc = cells.snapshot(cells.host(8, 8, gpus=[0, 1]))
        rig = self.start(**doc)
        run = rig.apply(app(2))
        run["steps"] = list(map(run_format.write_entry, rig.steps()))
        found, _ = rig.store.events(0, "default", 100, 2**30)

        shown = [run_format.for_tenant(run), *map(events.for_tenant, found)]

        self.assertEqual("completed", run["status"])
        self.assertRegex(json.dumps(found), '"cells"')
        self.assertNotRegex(json.dumps(shown), PRIVATE)
