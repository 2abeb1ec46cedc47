"""Day two on real Nova, as a listener on the bus hears of it."""

import json

from tests.lab.applying import ApplyCase
from tests.unit.service.story import eventually

RACKS = {
    "name": "racks",
    "type": "anti-affinity",
    "level": "rack",
    "members": ["db"],
}


def shop(*rules, **db):
    usual = {"count": 2, "flavor": "small", "image": "image-a"}
    return {"name": "shop", "groups": {"db": usual | db}, "rules": list(rules)}


class DayTwoTest(ApplyCase):
    automation = (
        ("repair", "act"),
        ("evacuate", "act"),
        ("drain", "off"),
        ("delay", 0),
    )

    def operate(self, *words, status=0):
        done = self.bayplan(
            *words, "--config-file", self.engine.config, "-f", "json"
        )
        self.assertEqual(status, done.returncode, done.stdout + done.stderr)
        return json.loads(done.stdout)

    def boot(self, name, **more):
        return self.alpha.compute.wait_for_server(
            self.alpha.compute.create_server(
                name=name,
                image_id=self.alpha.image.find_image("image-a").id,
                flavor_id=self.nova.find_flavor(
                    more.pop("flavor", "small")
                ).id,
                networks="none",
                **more,
            ),
            interval=0.2,
        )

    def stop(self, name):
        self.nova.stop_server(server := self.servers()[name])
        self.nova.wait_for_server(server, "SHUTOFF", interval=0.2)

    def hosts(self):
        return {name: s.compute_host for name, s in self.servers().items()}

    def service(self, host):
        (service,) = self.nova.services(host=host, binary="nova-compute")
        return service

    def set_service(self, host, **fields):
        path = f"/os-services/{self.service(host).id}"
        return self.nova.put(path, json=fields, microversion="2.53").ok

    def test_a_rule_broken_by_hand_is_fixed_and_a_dead_host_recovered(self):
        self.apply(shop(RACKS))
        hosts = self.hosts()

        self.nova.live_migrate_server(
            self.servers()["db-1"], host=hosts["db-0"], block_migration="auto"
        )

        self.assertEqual(
            "shop/racks",
            self.heard("bayplan.rule.violated")["violation"]["rule"],
        )
        self.assertEqual(
            1, self.heard("bayplan.plan.decided")["plan"]["moves"]
        )
        self.heard("bayplan.rule.restored")
        eventually(lambda: self.facts("status") == [("ACTIVE",)] * 2)
        self.assertEqual(2, len({host[:6] for host in self.hosts().values()}))

        dead = self.hosts()["db-0"]
        self.stop("db-0")
        # Nova lifts the flag only once the host has cleared up after itself.
        self.addCleanup(
            eventually, lambda: self.set_service(dead, forced_down=False)
        )
        self.addCleanup(self.lab.start, dead)
        self.lab.stop(dead, kill=True)
        self.set_service(dead, forced_down=True)

        self.assertEqual(dead, self.heard("bayplan.host.fenced")["host"])
        moved = self.heard("bayplan.step.completed", action="evacuate")
        self.assertEqual(
            moved["plan_id"], self.heard("bayplan.plan.completed")["plan_id"]
        )
        self.assertEqual([("SHUTOFF",), ("ACTIVE",)], self.facts("status"))
        self.assertEqual(
            2, len({h[:6] for h in self.hosts().values()} - {None})
        )
        self.assertNotIn(dead, self.hosts().values())

    def test_a_rack_is_drained_of_a_deployment_and_a_hard_affinity_pair(self):
        group = self.alpha.compute.create_server_group(
            name="pair", policy="affinity"
        )
        self.addCleanup(self.alpha.compute.delete_server_group, group)
        for name in ("pair-a", "pair-b"):
            self.boot(name, scheduler_hints={"group": group.id})
        self.stop("pair-b")
        rack = self.hosts()["pair-a"][:6]
        for host in (f"{rack}-h1", f"{rack}-h2"):
            self.addCleanup(self.set_service, host, status="enabled")
        self.apply(shop(count=1))
        self.assertEqual(rack, self.hosts()["db-0"][:6])
        drain = "drain", "--level", "rack", rack

        cautious = self.operate(*drain, status=1)
        self.assertEqual(
            ["nova-affinity"] * 2, [s["code"] for s in cautious["stranded"]]
        )
        done = self.operate(*drain, "--allow-downtime", "--apply")

        self.assertEqual(
            done["id"],
            self.heard("bayplan.step.completed", action="disable")["plan_id"],
        )
        self.assertEqual(
            done["id"], self.heard("bayplan.plan.completed")["plan_id"]
        )
        self.assertEqual(
            [("ACTIVE",), ("ACTIVE",), ("SHUTOFF",)], self.facts("status")
        )
        hosts = self.hosts()
        self.assertEqual(hosts["pair-a"], hosts["pair-b"])
        self.assertNotIn(rack, {host[:6] for host in hosts.values()})
        self.assertEqual("disabled", self.service(f"{rack}-h2").status)

    def test_a_waiting_request_is_placed_by_a_deletion(self):
        flavor = self.nova.create_flavor(
            name=self.region, vcpus=16, ram=1024, disk=1
        )
        self.addCleanup(self.nova.delete_flavor, flavor)
        other = self.boot("other", flavor=self.region, availability_zone="az1")
        full = shop(count=4, flavor=self.region, zones=["az1"])

        waiter = self.apply(
            full, "--wait-for-room", "300", "--no-wait", status=3
        )
        self.assertEqual(
            waiter["id"], self.heard("bayplan.plan.waiting")["plan_id"]
        )
        self.engine.kill()
        self.engine.start()
        self.nova.delete_server(other)

        placed = self.heard("bayplan.plan.placed")["run"]["placed_as"]
        self.assertEqual(
            placed, self.heard("bayplan.plan.completed")["plan_id"]
        )
        self.assertEqual([("ACTIVE",)] * 4, self.facts("status"))
