"""A drain onto hosts whose cells have no CPU to spare."""

from bayplan.model.hardware import cpu_sets
from tests.hardware.base import HOSTS, PINNED, HardwareCase
from tests.lab.moving import MovingCase


class DrainTest(HardwareCase, MovingCase):
    def test_every_server_gets_the_cells_that_the_plan_gives_it(self):
        drained, tight, nearly_full, closed = HOSTS
        self.addCleanup(self.set_service, closed, status="enabled")
        self.set_service(closed, status="disabled")
        wide = self.flavor("wide-12", 12, PINNED | {"hw:numa_nodes": "2"})
        flavors = {
            drained: ["gpu", "pinned-4", "pinned-6", "pages-1g", "vgpu"],
            # One of these has to leave, and the other then fills its cell.
            tight: ["pinned-2", "pinned-2"],
            nearly_full: [wide],
        }
        servers = [
            self.boot_by_hand(flavor, flavor, host)
            for host in flavors
            for flavor in flavors[host]
        ]
        self.restart_engine()

        plan = self.drain(drained, "--allow-downtime")

        moves = {step["uuid"]: step for step in plan["steps"]}
        self.assertEqual((6, True), (plan["moves"], plan["fewest"]))
        self.assertEqual(
            ["gpu"], [s["name"] for s in moves.values() if s.get("cold")]
        )
        for server in (each for each in servers if each.id in moves):
            move = moves[server.id]
            cells = [
                (cell["cell"], sorted(cpu_sets.parse(cell.get("pinned", ""))))
                for cell in move.get("cells", ())
            ]
            host = self.becomes(server, "ACTIVE").compute_host
            (migration,) = self.nova.migrations(server_id=server.id)
            self.assertEqual(
                (move["host"], cells), (host, self.cells_of(server))
            )
            self.assertIn(migration.status, ("completed", "confirmed"))
        self.assertEqual(0, plan["run"]["replans"])
