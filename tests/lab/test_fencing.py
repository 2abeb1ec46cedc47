"""A host dies, and nothing passes from its servers until it is forced down."""

from tests.lab.by_hand import ByHandCase
from tests.unit.service.story import eventually


class FencingTest(ByHandCase):
    def service(self, host):
        (found,) = self.nova.services(host=host, binary="nova-compute")
        return found

    def fenced(self, manifest):
        """Say whether the engine has heard that the host is forced down."""
        words = self.words("plan", self.write(manifest), "--recreate", "db-0")
        return self.bayplan(*words).returncode == 0

    def force_down(self, host, down=True):
        self.nova.update_service_forced_down(self.service(host), forced=down)

    def test_disks_wait_for_the_fence_and_a_stuck_deletion_ends(self):
        def alone(name, **settings):
            manifest = self.shop(**settings)
            return {"name": name, "groups": {name: manifest["groups"]["db"]}}

        # Servers are packed, so these all land on one host.
        self.apply(alone("db", disk=1))
        self.apply(alone("lost", disk=1))
        self.apply(alone("web"))
        servers = self.servers()
        (host,) = {server.compute_host for server in servers.values()}
        disks = {
            name: self.has(name)["volumes"] for name in ("db-0", "lost-0")
        }

        self.addCleanup(self.lab.start, host)
        self.addCleanup(self.force_down, host, False)
        self.lab.run("stop", host, "--kill")
        self.alpha.compute.delete_server(servers["web-0"])
        eventually(lambda: self.service(host).state == "down", 120)
        self.alpha.compute.delete_server(servers["lost-0"])

        replacing = alone("db", disk=1), "--recreate", "db-0", "--force"
        refusal = self.apply(*replacing, status=1)["refusal"]
        self.assertEqual("fencing", refusal["code"])
        self.assertEqual(servers["db-0"].id, self.servers()["db-0"].id)
        said = self.apply(alone("lost", disk=1), status=2)
        self.assertIn("while its host was silent", " ".join(said.split()))

        self.assertEqual("deleting", self.servers()["web-0"].task_state)
        self.apply({"name": "web", "state": "absent"})
        self.assertNotIn("web-0", self.servers())

        self.force_down(host)
        eventually(lambda: self.fenced(replacing[0]), 60)
        self.apply(*replacing)
        self.apply(alone("lost", disk=1))
        for name, volumes in disks.items():
            self.assertNotEqual(host, self.servers()[name].compute_host)
            self.assertEqual(volumes, self.has(name)["volumes"])
