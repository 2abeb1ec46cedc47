"""`bayplan apply` on real Nova, as an operator would type it."""

import contextlib
import http.server
import json
import subprocess
import threading
import uuid

import fixtures

from bayplan.model.deployment import MEMBER_KEY
from tests.lab.applying import ABSENT, ApplyCase
from tests.unit.service.story import eventually

RACKS = {"type": "anti-affinity", "level": "rack", "members": ["db"]}
PUBLIC_KEY = (
    "ssh-ed25519 "
    "AAAAC3NzaC1lZDI1NTE5AAAAIAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8g"
)


def shop(*rules, **db):
    usual = {"count": 2, "flavor": "small", "image": "image-a"}
    return {"name": "shop", "groups": {"db": usual | db}, "rules": list(rules)}


class ApplyTest(ApplyCase):
    def test_a_deployment_is_created_scaled_resized_rebuilt_and_deleted(self):
        plan = self.apply(shop(RACKS))
        self.assertEqual(
            [(server["host"], "ACTIVE") for server in plan["servers"]],
            self.facts("compute_host", "status"),
        )
        self.assertEqual(
            plan["id"], self.heard("bayplan.plan.completed")["plan_id"]
        )
        self.assertFalse(self.apply(shop(RACKS))["changed"])

        self.apply(shop(RACKS, count=3))
        self.assertEqual(["db-0", "db-1", "db-2"], list(self.servers()))
        three = self.facts("id")
        self.apply(shop(RACKS))
        originals = self.facts("id")
        self.assertEqual(2, len(set(originals) & set(three)))

        self.apply(
            shop(RACKS, flavor="medium", tags=["big"], metadata={"a": "b"})
        )
        for server in self.servers().values():
            self.assertEqual(
                ("medium", "ACTIVE", "b"),
                (
                    server.flavor.original_name,
                    server.status,
                    server.metadata["a"],
                ),
            )
            self.assertIn("big", server.tags)
        racks = {host[:6] for (host,) in self.facts("compute_host")}
        self.assertEqual(2, len(racks))

        self.apply(
            shop(RACKS, flavor="medium", image="image-b", zones=["az2"])
        )
        image = self.alpha.image.find_image("image-b").id
        self.assertEqual(
            [(image, "az2")] * 2,
            [
                (s.image.id, s.availability_zone)
                for s in self.servers().values()
            ],
        )
        self.assertEqual(originals, self.facts("id"))
        shown = self.run_command("show", "shop")
        self.assertEqual(
            ("completed", "healthy"), (shown["status"], shown["health"])
        )

        self.apply(ABSENT)
        self.assert_nothing_is_left()

    def test_servers_that_fill_their_hosts_are_replaced_one_by_one(self):
        flavor = self.nova.create_flavor(
            name=self.region, vcpus=16, ram=1024, disk=1
        )
        self.addCleanup(self.nova.delete_flavor, flavor)
        full = {"count": 4, "flavor": self.region, "zones": ["az1"]}
        eventually(
            lambda: (
                self.bayplan(
                    *self.words("plan", self.write(shop(**full)))
                ).returncode
                == 0
            )
        )
        self.apply(shop(**full))
        before = self.facts("id", "compute_host")

        cautious = shop(**full, user_data="2", update={"max_unavailable": 0})
        refusal = self.apply(cautious, status=1)["refusal"]
        self.assertIn("db.update.max_unavailable", refusal["conflict"])
        self.assertEqual(before, self.facts("id", "compute_host"))
        done = self.apply(shop(**full, user_data="2"))

        self.assertEqual(0, done["run"]["replans"])
        after = self.facts("id", "compute_host")
        self.assertEqual([h for _, h in before], [h for _, h in after])
        self.assertEqual(set(), set(before) & set(after))
        self.assertEqual([("ACTIVE",)] * 4, self.facts("status"))

    def test_a_failed_canary_is_rolled_back_to_the_original_servers(self):
        network, port, answers = self.loopback_network()
        health = {"probe": "http", "port": port, "path": "/ok", "timeout": 2}
        probed = {"networks": [network], "health": health}
        self.apply(shop(**probed))
        before = self.facts("id", "compute_host", "status")
        # Only the original servers' addresses answer from now on.
        answers &= self.addresses()

        for change in ({"user_data": "2"}, {"flavor": "medium"}):
            if "flavor" in change:
                probed["health"] = health | {"path": "/missing"}
            run = self.apply(shop(**probed, **change), status=4)["run"]

            self.assertEqual(
                ("rolled-back", []), (run["status"], run["not_undone"])
            )
            self.assertEqual(
                ("check", "shop/db-0"),
                (run["failure"]["action"], run["failure"]["server"]),
            )
            self.assertEqual(
                before, self.facts("id", "compute_host", "status")
            )
        self.assertEqual(
            {"small"},
            {s.flavor.original_name for s in self.servers().values()},
        )
        self.assertIn(
            "HTTP 404",
            self.run_command("show", "shop")["last_failure"]["message"],
        )

    def test_an_engine_killed_midway_goes_on_with_no_duplicate_or_leak(self):
        self.apply(shop(count=3))
        originals = set(self.facts("id"))
        manifest = self.write(shop(count=3, user_data="2"))
        program = self.engine.command("bayplan")[0]
        waiting = subprocess.Popen(
            [program, *self.words("apply", manifest)],
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        self.addCleanup(waiting.kill)

        # Once while Nova builds the first replacement, and once the last.
        for count in (4, 6):
            eventually(
                lambda n=count: len(list(self.alpha.compute.servers())) >= n,
                seconds=180,
                pause=0.2,
            )
            self.engine.kill()
            self.engine.start()

        run = json.loads(waiting.communicate(timeout=180)[0])["run"]
        self.assertEqual(("completed", 0), (run["status"], waiting.returncode))
        self.assertEqual([("ACTIVE",)] * 3, self.facts("status"))
        self.assertEqual(set(), originals & set(self.facts("id")))
        self.apply(ABSENT)
        self.assert_nothing_is_left()

    def test_a_host_that_nova_turns_down_is_planned_around(self):
        first = self.run_command("plan", self.write(shop(count=1)))["servers"][
            0
        ]["host"]
        with self.failing_to_schedule_on(first):
            done = self.apply(shop(count=1))

        self.assertEqual(1, done["run"]["replans"])
        ((host, status),) = self.facts("compute_host", "status")
        self.assertEqual((False, "ACTIVE"), (host == first, status))

    def test_a_pet_is_adopted_and_drift_is_put_right(self):
        pet = self.alpha.create_server(
            "pet",
            "image-a",
            "small",
            network="shared",
            wait=True,
            auto_ip=False,
        )
        key = self.alpha.compute.create_keypair(
            name=self.region, public_key=PUBLIC_KEY
        )
        self.addCleanup(self.alpha.compute.delete_keypair, key)
        manifest = shop(servers={"0": {"adopt": "pet"}}, key_name=self.region)
        self.assertIn("no key pair", self.apply(manifest, status=2))
        self.useFixture(
            fixtures.EnvironmentVariable(
                "OS_USER_ID", self.alpha.current_user_id
            )
        )

        self.apply(manifest)
        self.assertEqual(
            "shop/db-0", self.servers()["pet"].metadata[MEMBER_KEY]
        )
        self.assertEqual([], list(self.nova.keypairs()))
        made = self.servers()["db-1"]
        self.alpha.compute.stop_server(pet)
        self.alpha.compute.delete_server(made)
        self.nova.wait_for_delete(made, interval=0.2)
        self.nova.wait_for_server(
            self.servers()["pet"], "SHUTOFF", interval=0.2
        )
        eventually(
            lambda: self.run_command("show", "shop")["health"] == "down"
        )

        self.apply(manifest)
        self.apply(manifest, "--restart", "db-0")
        self.assertEqual([("ACTIVE",)] * 2, self.facts("status"))
        self.assertEqual(pet.id, self.servers()["pet"].id)

    def test_a_detached_server_comes_back_with_its_volume_and_address(self):
        def member_resources():
            (server,) = self.servers().values()
            return self.addresses(), [v.id for v in server.attached_volumes]

        one = {
            "count": 1,
            "boot_from_volume": True,
            "volume_gb": 1,
            "protected": True,
        }
        self.apply(shop(**one))
        before = member_resources()

        self.apply(shop(**one, state="detached"))
        self.assertEqual({}, self.servers())
        self.apply(shop(**one, state="stopped"))
        self.assertEqual(
            (before, [("SHUTOFF",)]),
            (member_resources(), self.facts("status")),
        )

        self.apply(shop(**one, state="detached"))
        self.assertEqual(
            "protected", self.apply(ABSENT, status=1)["refusal"]["code"]
        )
        self.apply(ABSENT, "--force")
        self.assert_nothing_is_left()
        self.assertEqual([], list(self.alpha.block_storage.volumes()))

    def test_networks_change_in_place_and_only_to_the_project_s_own(self):
        own = self.network(self.alpha, "192.0.2.0/28")
        foreign = self.network(self.lab.beta, "192.0.2.16/28")
        self.apply(shop(count=1, networks=["shared"]))
        before = self.facts("id")

        self.assertIn(
            "no network",
            self.apply(shop(count=1, networks=[foreign]), status=2),
        )
        self.assertIn("2 networks", self.apply(shop(count=2), status=2))
        self.apply(shop(count=1, networks=[own]))

        self.assertEqual(before, self.facts("id"))
        self.assertEqual([self.region], list(self.servers()["db-0"].addresses))

    def test_a_rollback_restores_what_no_manifest_said(self):
        self.apply(shop(count=1))
        (server,) = self.servers().values()
        self.nova.pause_server(server)
        self.nova.wait_for_server(server, "PAUSED", interval=0.2)
        # The project now has two networks, and the old manifest names none.
        own = self.network(self.alpha, "192.0.2.0/28")
        never = {"probe": "tcp", "port": 9, "timeout": 1}

        run = self.apply(
            shop(count=1, networks=[own], image="image-b", health=never),
            status=4,
        )["run"]

        self.assertEqual(
            ("rolled-back", 2), (run["status"], len(run["not_undone"])), run
        )
        (back,) = self.servers().values()
        self.assertEqual(
            (server.id, server.image.id, ["shared"], "PAUSED"),
            (back.id, back.image.id, list(back.addresses), back.status),
        )

    def loopback_network(self):
        """Return a network whose addresses we serve, and who answers /ok."""
        answers = {f"127.77.0.{n}" for n in range(2, 7)}

        class Guest(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                well = (
                    self.path == "/ok"
                    and self.server.server_address[0] in answers
                )
                self.send_response(200 if well else 404)
                self.end_headers()

            def log_message(self, *words):
                pass

        port = 0
        for address in sorted(answers):
            guest = http.server.HTTPServer((address, port), Guest)
            port = guest.server_address[1]
            threading.Thread(target=guest.serve_forever, daemon=True).start()
            self.addCleanup(guest.server_close)
            self.addCleanup(guest.shutdown)
        return self.network(self.alpha, "127.77.0.0/29"), port, answers

    @contextlib.contextmanager
    def failing_to_schedule_on(self, host):
        """Fill a host in Placement alone, of which Nova tells nobody."""
        placement = self.lab.admin.placement
        (provider,) = placement.resource_providers(name=host)
        path = f"/allocations/{uuid.uuid4()}"
        body = {
            "allocations": {provider.id: {"resources": {"VCPU": 16}}},
            "project_id": self.lab.admin.current_project_id,
            "user_id": self.lab.admin.current_user_id,
        }
        placement.put(path, json=body, microversion="1.12").raise_for_status()
        try:
            yield
        finally:
            placement.delete(path)
