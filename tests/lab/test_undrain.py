"""Awkward servers end as they began, through a drain and a restart."""

import json

from tests.lab.moving import MovingCase


class UndrainTest(MovingCase):
    zone = "az1"

    def beside(self, name, first):
        server = self.boot(name)
        if server.compute_host != first.compute_host:
            self.nova.live_migrate_server(
                server, host=first.compute_host, block_migration="auto"
            )
        return self.becomes(server, "ACTIVE")

    def test_one_is_resumed_to_move_and_one_stopped_in_place(self):
        pet = self.boot("pet")
        nap, sick = self.beside("nap", pet), self.beside("sick", pet)
        host = pet.compute_host
        self.nova.suspend_server(nap)
        self.nova.rescue_server(sick)
        self.becomes(nap, "SUSPENDED")
        self.becomes(sick, "RESCUE")
        words = "--awkward=resume", f"--awkward={pet.id}=stop"

        partial = self.drain(host, *words, status=1)

        self.assertEqual(
            {nap.id: "resume", sick.id: "skip", pet.id: "skip"},
            {each["uuid"]: each["chosen"] for each in partial["awkward"]},
        )
        self.assertNotEqual(host, self.becomes(nap, "SUSPENDED").compute_host)
        self.nova.unrescue_server(sick)
        self.becomes(sick, "ACTIVE")
        self.drain(host, *words)
        self.assertEqual(host, self.becomes(pet, "SHUTOFF").compute_host)

        self.configure()
        where = "--config-file", self.engine.config, "-f", "json"
        done = self.bayplan("undrain", host, "--apply", *where)

        self.assertEqual(0, done.returncode, done.stdout + done.stderr)
        self.assertEqual(
            ["enable", "start"],
            [step["action"] for step in json.loads(done.stdout)["steps"]],
        )
        self.assertEqual("ACTIVE", self.nova.get_server(pet.id).status)
        self.assertEqual("enabled", self.service(host).status)
