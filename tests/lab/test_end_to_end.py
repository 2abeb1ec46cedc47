"""A real bayplan-engine beside real Nova, with callers and listeners."""

import contextlib
import json
import time

from bayplan.model.deployment import MEMBER_KEY
from tests.lab.base import LabEngineTest
from tests.unit.service.story import eventually

MANIFEST = {
    "version": 1,
    "name": "shop",
    "groups": {"db": {"count": 3, "flavor": "large"}},
    "rules": [{"type": "anti-affinity", "level": "rack", "members": ["db"]}],
}


class EndToEndTest(LabEngineTest):
    def test_the_engine_follows_nova_reserves_announces_and_remembers(self):
        resized, migrated, evacuated, deleted = (self.boot() for _ in range(4))
        self.assert_agrees_with_placement(servers=4)

        medium = self.nova.find_flavor("medium")
        self.nova.resize_server(resized, medium)
        self.reach(resized, "VERIFY_RESIZE")
        self.assert_agrees_with_placement(servers=4)
        self.nova.confirm_server_resize(resized)
        self.reach(resized, "ACTIVE")
        self.assert_agrees_with_placement(servers=4)

        self.nova.live_migrate_server(migrated, block_migration="auto")
        migrated = self.reach(migrated, "ACTIVE", moved=True)
        self.assert_agrees_with_placement(servers=4)
        self.nova.migrate_server(migrated)
        self.reach(migrated, "VERIFY_RESIZE", moved=True)
        self.nova.confirm_server_resize(migrated)
        self.reach(migrated, "ACTIVE")
        self.assert_agrees_with_placement(servers=4)

        with self.failed(evacuated.compute_host):
            self.nova.evacuate_server(evacuated)
            self.reach(evacuated, "SHUTOFF", moved=True)
            self.assert_agrees_with_placement(servers=4)
        self.assert_agrees_with_placement(servers=4)

        self.delete(deleted)
        self.assert_agrees_with_placement(servers=3)
        self.assertEqual(1, self.call("get_status")["tracker"]["syncs"])

        plan = self.reserve()
        racks = {
            aggregate.metadata["rack"]
            for aggregate in self.nova.aggregates()
            for server in plan["servers"]
            if "rack" in aggregate.metadata
            and server["host"] in aggregate.hosts
        }
        self.assertEqual(3, len(racks))
        self.assertEqual(plan, self.heard("bayplan.plan.decided")["plan"])

        hold = self.call("get_hold", hold_id=plan["hold"]["id"])
        self.assertEqual(0, self.engine.terminate())
        self.engine.start()
        self.assertEqual([hold], self.call("list_holds")["items"])
        held = [host["held"]["VCPU"] for host in self.hosts()]
        self.assertEqual([4, 4, 4], [amount for amount in held if amount])

    def test_a_snapshot_plans_the_same_offline(self):
        self.boot()
        self.assert_agrees_with_placement(servers=1)
        self.call(
            "reserve",
            manifest=MANIFEST | {"name": "other"},
            key="other",
            project="beta",
        )
        manifest, cloud = self.files
        live = "--config-file", self.engine.config, "--project", "alpha"
        with open(cloud, "w") as file:
            file.write(self.bayplan("snapshot", *live).stdout)
        for count, status in (3, 0), (99, 1):
            groups = {"db": {"count": count, "flavor": "large"}}
            with open(manifest, "w") as file:
                json.dump(MANIFEST | {"groups": groups}, file)
            online, offline = (
                self.bayplan("plan", manifest, "-f", "json", *where)
                for where in (live, ("--snapshot", cloud))
            )
            self.assertEqual(status, online.returncode, online.stderr)
            self.assertEqual(status, offline.returncode, offline.stderr)
            self.assertEqual(
                json.loads(online.stdout), json.loads(offline.stdout)
            )

    def test_servers_booted_on_the_planned_hosts_fill_the_hold(self):
        # Only an admin may name a host, and boots in the admin's project.
        project = self.lab.admin.current_project_id
        plan = self.reserve(project)
        servers = []
        for left, planned in zip((2, 1, 0), plan["servers"], strict=True):
            servers.append(
                self.boot(
                    "large",
                    host=planned["host"],
                    metadata={MEMBER_KEY: planned["id"]},
                )
            )
            eventually(
                lambda left=left: (
                    left
                    == len(
                        self.call("get_hold", hold_id=plan["hold"]["id"])[
                            "slots"
                        ]
                    )
                )
            )
        filled = self.heard("bayplan.hold.filled")
        self.assertEqual(plan["hold"]["id"], filled["hold_id"])
        self.assert_agrees_with_placement(servers=3)
        self.assertEqual({0}, {host["held"]["VCPU"] for host in self.hosts()})
        again = self.call("plan", manifest=MANIFEST, project=project)
        self.assertEqual("unchanged", again["outcome"])
        for server in servers:
            self.delete(server)
        eventually(lambda: not self.call("list_deployments")["items"])

    def reserve(self, project="alpha"):
        plan = self.call(
            "reserve", manifest=MANIFEST, key="k", project=project
        )
        self.assertEqual(("planned", []), (plan["outcome"], plan["warnings"]))
        return plan

    def hosts(self):
        return self.call("list_hosts")["items"]

    def assert_agrees_with_placement(self, servers):
        def get(path):
            return self.lab.admin.placement.get(path).json()

        def both():
            theirs = {
                p["name"]: get(f"/resource_providers/{p['uuid']}/usages")[
                    "usages"
                ]
                for p in get("/resource_providers")["resource_providers"]
            }
            return theirs, {
                host["name"]: host["used"] for host in self.hosts()
            }

        def settled():
            # Nova frees a move's old room after it reports the move done.
            time.sleep(0.5)
            seen.append(both())
            return seen[-1] == seen[-2] and dict.__eq__(*seen[-1])

        seen = [both()]
        with contextlib.suppress(AssertionError):
            eventually(settled)
        theirs, ours = seen[-1]
        self.assertEqual(theirs, ours)
        self.assertGreaterEqual(sum(u["VCPU"] for u in ours.values()), servers)

    def boot(self, flavor="small", **more):
        request = {
            "name": self.region,
            "flavorRef": self.nova.find_flavor(flavor).id,
            "imageRef": self.lab.admin.image.find_image("image-a").id,
            "networks": "none",
            **more,
        }
        reply = self.nova.post(
            "/servers", json={"server": request}, microversion="2.74"
        )
        reply.raise_for_status()
        server = self.nova.get_server(reply.json()["server"]["id"])
        self.addCleanup(self.delete, server)
        return self.reach(server, "ACTIVE")

    def reach(self, server, status, moved=False):
        origin = server.compute_host if moved else None

        def there():
            now = self.nova.get_server(server.id)
            self.assertNotEqual("ERROR", now.status)
            settled = now.status == status and not now.task_state
            return now if settled and now.compute_host != origin else None

        return eventually(there, 120)

    def delete(self, server):
        self.nova.delete_server(server.id, ignore_missing=True)
        self.nova.wait_for_delete(server, interval=0.2)

    @contextlib.contextmanager
    def failed(self, host):
        (service,) = self.nova.services(host=host, binary="nova-compute")

        def force_down(value):
            self.nova.put(
                f"/os-services/{service.id}",
                json={"forced_down": value},
                microversion="2.53",
            ).raise_for_status()

        self.lab.stop(host, kill=True)
        force_down(True)
        try:
            yield
        finally:
            # Nova wants the host to clean up before the flag is lifted.
            self.lab.start(host)
            force_down(False)
