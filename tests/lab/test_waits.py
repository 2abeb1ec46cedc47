"""Slow moves, dead hosts and down cells each end in a stated result."""

import uuid

import sqlalchemy as sa

from tests.lab.applying import ABSENT
from tests.lab.moving import ZONE, MovingCase, shop
from tests.unit.service.story import eventually

PACE = "lab:live-migration"


class LiveMigrationTest(MovingCase):
    def migrations(self, server):
        found = self.nova.get(f"/os-migrations?instance_uuid={server.id}")
        return [row["status"] for row in found.json()["migrations"]]

    def assert_stays(self, server):
        now = self.nova.get_server(server.id)
        self.assertEqual(
            ("ACTIVE", None, server.compute_host),
            (now.status, now.task_state, now.compute_host),
        )

    def test_it_is_followed_while_it_progresses_and_otherwise_aborted(self):
        self.configure(step_timeout=8)
        server = self.boot("large", metadata={PACE: "14"})

        self.drain(server.compute_host)

        self.assertIn("left to copy", self.said)
        server = self.becomes(server, "ACTIVE")
        self.nova.set_server_metadata(server, **{PACE: "stuck"})

        run = self.drain(server.compute_host, status=4)["run"]

        self.assertRegex(run["remaining"][0], "no progress .* was aborted")
        self.assert_stays(server)
        eventually(lambda: "cancelled" in self.migrations(server))

    def test_a_cancel_aborts_it(self):
        server = self.boot("large", metadata={PACE: "stuck"})
        plan = self.drain(server.compute_host, "--no-wait")
        self.awaited(plan["id"], "left to copy")

        run = self.run_command("cancel", plan["id"], "--timeout=60")

        self.assertIn("was aborted", run["remaining"][0])
        self.assert_stays(server)


class StuckResizeTest(MovingCase):
    def begin(self):
        stuck = {"lab:resize": "stuck"}
        self.apply(shop(zones=[ZONE], metadata=stuck))
        server = self.servers()["db-0"]
        self.addCleanup(self.release_migrations, server)
        plan = self.apply(shop(flavor="medium", metadata=stuck), "--no-wait")
        self.awaited(plan["id"], "resize_migrating")
        return plan["id"], server.compute_host

    def release_migrations(self, server):
        """Nova leaks the room of a resize that breaks off."""
        found = self.nova.get(
            f"/os-migrations?instance_uuid={server.id}", microversion="2.59"
        )
        for row in found.json()["migrations"]:
            self.lab.admin.placement.delete(f"/allocations/{row['uuid']}")

    def fence(self, host):
        self.addCleanup(
            eventually, lambda: self.set_service(host, forced_down=False)
        )
        self.lab.stop(host, kill=True)
        self.set_service(host, forced_down=True)

    def test_its_host_dies_and_the_deployment_can_be_removed(self):
        plan_id, host = self.begin()

        self.fence(host)

        run = self.run_command("wait", plan_id, "--timeout=60", status=4)
        self.assertEqual("failed", run["status"])
        self.assertIn("a host is down", run["failure"]["message"])
        self.assertEqual(f"Down: {host}", run["failure"]["detail"])
        self.apply(ABSENT, "--force")
        self.assertEqual({}, self.servers())

    def test_a_forced_removal_does_not_wait_behind_it(self):
        plan_id, host = self.begin()

        removal = self.apply(ABSENT, "--force", "--no-wait")

        run = self.run_command("wait", plan_id, "--timeout=30", status=4)
        self.assertEqual("cancelled", run["status"])
        self.assertIn(removal["id"], run["remaining"][0])
        self.lab.restart(host, kill=True)
        self.run_command("wait", removal["id"], "--timeout=60")
        self.assertEqual({}, self.servers())


class DownCellTest(MovingCase):
    def execute(self, statement, **values):
        url = sa.make_url(self.lab.database_url).set(database="nova_api")
        with sa.create_engine(url, poolclass=sa.NullPool).begin() as database:
            database.execute(sa.text(statement), values)

    def map_to_cell(self, server, condition):
        self.execute(
            "UPDATE instance_mappings SET cell_id = "
            f"(SELECT id FROM cell_mappings WHERE {condition}) "
            "WHERE instance_uuid = :server",
            server=server.id,
        )

    def lose_cell_of(self, server):
        """Put it alone in a cell whose database does not exist."""
        url = sa.make_url(self.lab.database_url).set(database="no_such_cell")
        self.execute(
            "INSERT INTO cell_mappings (uuid, name, transport_url, "
            "database_connection, disabled) "
            "VALUES (:uuid, 'down', 'none:///', :url, 1)",
            uuid=str(uuid.uuid4()),
            url=url.render_as_string(hide_password=False),
        )
        self.addCleanup(
            self.execute, "DELETE FROM cell_mappings WHERE name = 'down'"
        )
        self.addCleanup(self.map_to_cell, server, "name = 'cell1'")
        self.map_to_cell(server, "name = 'down'")

    def test_a_step_waits_for_the_cell_and_then_names_it(self):
        self.configure(retry_time=5)
        self.apply(shop(update={"drain_timeout": 600}))
        plan = self.apply(ABSENT, "--no-wait")
        notice = self.heard("bayplan.step.drain")["step"]["id"]
        self.lose_cell_of(self.servers()["db-0"])

        self.run_command("acknowledge", "shop", str(notice))

        run = self.run_command("wait", plan["id"], "--timeout=60", status=4)
        self.assertIn("its cell is down", run["failure"]["message"])
