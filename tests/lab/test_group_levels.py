"""A server group's rule for racks, through moves on real Nova."""

import json

from tests.lab.applying import ApplyCase
from tests.unit.service.story import eventually


class GroupLevelTest(ApplyCase):
    def operate(self, *words):
        done = self.bayplan(
            *words,
            "--apply",
            "--config-file",
            self.engine.config,
            "-f",
            "json",
        )
        self.assertEqual(0, done.returncode, done.stdout + done.stderr)
        return json.loads(done.stdout)

    def hosts(self):
        return [server.compute_host for server in self.servers().values()]

    def test_a_shared_rack_is_repaired_and_a_drain_keeps_the_rule(self):
        group = self.alpha.compute.create_server_group(
            name="masters@rack", policy="anti-affinity"
        )
        self.addCleanup(self.alpha.compute.delete_server_group, group)
        eventually(lambda: group.id in str(self.call("get_snapshot")))
        db = {"count": 2, "flavor": "small", "image": "image-a"}
        db["server_group"] = group.id
        self.apply({"name": "shop", "groups": {"db": db}})
        first, second = self.hosts()
        self.assertNotEqual(first[:6], second[:6])

        # Without the engine, Nova keeps only its own rule for hosts.
        self.engine.kill()
        beside = first[:-1] + ("2" if first.endswith("1") else "1")
        moved = self.servers()["db-1"]
        self.nova.live_migrate_server(
            moved, host=beside, block_migration="auto"
        )
        eventually(
            lambda: (
                self.facts("compute_host", "status")[1] == (beside, "ACTIVE")
            )
        )
        self.engine.start()

        violation = self.heard("bayplan.rule.violated")["violation"]
        self.assertEqual(f"server-group:{group.id}@rack", violation["rule"])
        self.operate("repair")
        self.heard("bayplan.rule.restored")
        racks = {host[:6] for host in self.hosts()}
        self.assertEqual(2, len(racks))

        # Packing would prefer the other member's rack.
        rack = max(racks)
        for host in f"{rack}-h1", f"{rack}-h2":
            (service,) = self.nova.services(host=host, binary="nova-compute")
            self.addCleanup(
                self.nova.put,
                f"/os-services/{service.id}",
                json={"status": "enabled"},
                microversion="2.53",
            )
        self.operate("drain", "--level", "rack", rack)

        self.assertEqual(2, len({host[:6] for host in self.hosts()} - {rack}))
