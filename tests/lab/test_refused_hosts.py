"""Hosts that real Nova refuses, and what an operator is told of that."""

from tests.lab.moving import ZONE, MovingCase


class RefusedHostsTest(MovingCase):
    def others_in_zone(self, *hosts):
        services = self.nova.services(binary="nova-compute")
        own = {s.host for s in services if s.availability_zone == ZONE}
        return sorted(own - set(hosts))

    def disable(self, *hosts):
        for host in hosts:
            self.addCleanup(self.set_service, host, status="enabled")
            self.set_service(host, status="disabled")

    def migrations(self, server):
        query = {"instance_uuid": server.id}
        rows = self.nova.get("/os-migrations", params=query).json()
        return [row["status"] for row in rows["migrations"]]

    def test_a_drain_asks_the_only_host_once_and_gives_nova_s_reason(self):
        server = self.boot("stays")
        only, *rest = self.others_in_zone(server.compute_host)
        self.disable(*rest)
        self.lab.fault(only, incoming="fail")

        done = self.drain(server.compute_host, status=4)

        self.assertEqual(["error"], self.migrations(server))
        self.assertRegex(
            done["run"]["failure"]["detail"],
            f"^Migration pre-check error: .* on {only}, under req-",
        )
        self.assertEqual("alpha", done["steps"][0]["project_name"])
