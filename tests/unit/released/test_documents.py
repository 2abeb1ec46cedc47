"""Earlier releases' files, each beside what that release made of it."""

import ipaddress

import testtools

from bayplan.formats import (
    heat,
    loading,
    manifest,
    saved_plan,
    snapshot,
    stack_record,
    step,
)
from bayplan.formats.heat import environments
from bayplan.formats.heat.language import parsing
from bayplan.formats.text import moves as text
from bayplan.model.deployment import Disk, Member, Percent
from bayplan.model.stack_record import StackPolicy
from bayplan.tracker.topology import Labeller, TopologyRules
from tests import released

FOLDERS = sorted(released.HOME.glob("*/documents"))


class EverySetTest(testtools.TestCase):
    def assert_kept(self, name, reread):
        folders = [f for f in FOLDERS if (f / f"{name}.json").exists()]
        self.assertTrue(folders)
        for folder in folders:
            written = released.load(folder / f"{name}.json")
            for file in folder.glob(f"{name}.*"):
                found = reread(loading.load_file(file))
                self.assertEqual([], released.lost(written, found), file)

    def test_a_manifest_means_what_it_did(self):
        self.assert_kept(
            "manifest", lambda doc: manifest.write(manifest.read(doc, "alpha"))
        )

    def test_a_snapshot_means_what_it_did(self):
        for name in "snapshot", "hardware":
            self.assert_kept(
                name, lambda doc: snapshot.write(snapshot.read(doc))
            )

    def test_a_rules_file_means_what_it_did(self):
        def reread(doc):
            named = stack_record.read_named_rules(
                {"rules": doc["rules"]}, "rules"
            )
            return stack_record.write_policy(StackPolicy(named))

        self.assert_kept("rules", reread)

    def test_a_saved_plan_has_all_its_steps_and_hosts(self):
        for folder in FOLDERS:
            doc = released.load(folder / "plan.json")
            plan = saved_plan.read(loading.load_file(folder / "plan.json"))

            steps = list(map(step.summary, plan.steps))
            self.assertEqual([], released.lost(doc["steps"], steps))
            self.assertEqual(
                (doc["basis"], [s["host"] for s in doc["servers"]]),
                (plan.fingerprint, [server.host for server in plan.servers]),
            )


class FirstSetTest(testtools.TestCase):
    """Values written out here, in case a reader and its writer both drift."""

    def path(self, name):
        return FOLDERS[0] / name

    def test_the_manifest(self):
        doc = loading.load_file(self.path("manifest.yaml"))
        shop = manifest.read(doc, "alpha")
        db, web, front = map(shop.groups.get, ("db", "web", "front"))

        self.assertEqual(
            (3, Disk(8, "ssd"), 5432, "192.0.2.10-192.0.2.12"),
            (db.count, db.disk, db.health.port, str(*db.reserving[0].static)),
        )
        self.assertEqual(
            (2, 4, Percent(50), "#cloud-config\npackages: [nginx]\n"),
            (
                web.count,
                web.scaling.max,
                web.update.max_in_flight,
                shop.user_data[web.user_data_sha256],
            ),
        )
        self.assertEqual(
            [8080, 5432],
            [each.member_port for each in front.balancer.listeners],
        )
        self.assertEqual("db-zone-quorum", shop.rules[1].name)

    def test_the_saved_snapshot(self):
        cloud = snapshot.read(loading.load_file(self.path("snapshot.json")))
        member_records = cloud.ledger.member_records(("alpha", "shop"))
        (port,) = member_records.member_resources[
            Member("shop", "db", 0)
        ].ports

        self.assertEqual(17, cloud.fleet["h4"].inventories["VCPU"].capacity)
        self.assertEqual([5, 3, 3, 0, 2, 1], cloud.used["VCPU"].tolist())
        self.assertEqual({"h2": 1}, cloud.ledger.held["VCPU"])
        self.assertEqual({"instances": 30, "VCPU": 100}, cloud.quotas["alpha"])
        self.assertEqual((ipaddress.ip_address("192.0.2.10"),), port.addresses)
        self.assertEqual(
            "v-1", member_records.detached["shop", "old", 1].root_volume
        )

    def test_the_plan_of_moves_and_the_audit_can_be_shown(self):
        moves = text.any_plan(released.load(self.path("moves.json")))
        audit = text.audit(released.load(self.path("audit.json")))

        self.assertIn("2 moves, the fewest possible.", list(moves))
        self.assertIn("  leftover on gone has 2 VCPU", list(audit))

    def test_the_topology_file(self):
        rules = TopologyRules(file=str(self.path("topology.yaml")))

        self.assertEqual(
            {"rack": "010", "row": "no"}, Labeller(rules).listed["h2"]
        )

    def test_the_templates_and_their_environment(self):
        def flavors(name, **more):
            files = {"node.yaml": self.path("node.yaml").read_text()}
            bundle = {"template": self.path(name).read_text(), "files": files}
            stack = heat.read(bundle | more)
            return {server.path: server.flavor for server in stack.servers}

        site = parsing.parse(self.path("environment.yaml").read_text(), "site")
        merged = environments.merge([("site", site)], {})

        self.assertEqual(
            {
                "chain/0/server": "large",
                "db": "small",
                "jobs/*0/server": "large",
                "jobs/*1/server": "large",
                "web/1/server": "large",
            },
            flavors("template.yaml", environment=merged),
        )
        self.assertEqual(
            [
                "Fixed/*0",
                "Front/LB_instance",
                "Inner/server",
                "Many/*0",
                "Many/*1",
                "One",
            ],
            list(flavors("cloudformation.json")),
        )
