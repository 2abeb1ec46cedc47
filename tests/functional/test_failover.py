"""Several bayplan-engine processes on one MariaDB and one RabbitMQ."""

import json
import pathlib
import socket
import time

import fixtures
import oslo_messaging

from tests.functional.engine_process import (
    EngineProcess,
    Proxy,
    write_conf,
)
from tests.functional.test_engine import EngineTest
from tests.unit.service.story import ADMIN, cloud_doc, eventually, manifest

BRISK = {"lease": 5, "handover_delay": 1}


class FailoverTest(EngineTest):
    def standby(self, **sections):
        engine = self.prepare(coordination=BRISK, **sections)
        engine.stand_by()
        return engine

    def epoch(self):
        return self.sql("SELECT epoch FROM regions")

    def test_a_standby_deposes_nobody_and_succeeds_a_dead_leader(self):
        self.start(coordination={"lease": 3600})
        heir = self.prepare(coordination={"lease": 3600})
        heir.stand_by()
        first = self.reserve(manifest(count=8), key="once")
        eventually(lambda: self.sql("SELECT COUNT(*) FROM engines") == 2)
        listed = heir.run("bayplan-manage", "engine", "list").stdout
        self.assertRegex(listed, r"RegionOne +\S+ +leader, epoch 1")
        self.assertRegex(listed, r"RegionOne +\S+ +standby")

        # The lease has an hour to run: only the lock can tell of this.
        self.engine.kill()
        heir.wait_for("Serving RegionOne, in epoch 2")
        self.assertEqual(first, self.reserve(manifest(count=8), key="once"))
        self.assertEqual("refused", self.reserve(manifest("more"))["outcome"])

        self.engine.stand_by()
        self.assertEqual(0, heir.terminate())
        self.assertEqual(3, self.client.get_status(ADMIN)["epoch"])

    def test_a_leader_frozen_in_a_commit_wakes_and_commits_nothing(self):
        self.start(coordination=BRISK)
        heir, received = self.standby(), self.listen()
        self.sql(
            "CREATE TRIGGER slow BEFORE INSERT ON holds FOR EACH ROW "
            "IF (SELECT epoch FROM regions) = 1 THEN DO SLEEP(3); END IF"
        )
        target = oslo_messaging.Target("bayplan", "bayplan.RegionOne")
        rpc = oslo_messaging.get_rpc_client(self.bus.calls, target)
        wish = manifest("lost", count=8)
        rpc.cast(ADMIN, "reserve", manifest=wish, key="a", project="alpha")
        eventually(self.is_committing)
        self.engine.freeze()

        heir.wait_for("Ready, with")
        won = self.reserve(manifest("won", count=8))
        self.assertEqual("planned", won["outcome"])
        self.engine.thaw()
        self.engine.wait_for("Standing by", times=2)
        holds = [hold["id"] for hold in self.client.list_holds(ADMIN)]
        self.assertEqual([won["hold"]["id"]], holds)
        self.assertEqual([1, 2], self.sequence(received, 2))
        self.assertEqual(2, self.sql("SELECT sequence FROM regions"))

        heir.kill()
        self.engine.wait_for("in epoch 3")

    def test_the_database_being_away_changes_no_leader(self):
        proxy = self.useFixture(Proxy(self.mariadb.url))
        self.start(coordination=BRISK, database={"connection": proxy.url})
        self.standby(database={"connection": proxy.url})
        proxy.cut()
        time.sleep(BRISK["lease"] + 1)
        proxy.restore()
        time.sleep(BRISK["lease"] + 1)
        self.assertEqual("planned", self.reserve()["outcome"])
        self.assertEqual(1, self.epoch())

    def test_a_leader_without_its_broker_gives_way(self):
        proxy = self.useFixture(Proxy(self.rabbit.transport_url))
        self.start(transport_url=proxy.url, coordination=BRISK)
        heir = self.standby()
        proxy.cut()
        heir.wait_for("Ready, with")
        self.assertIn("can reach its broker", self.engine.said())
        self.assertEqual("planned", self.reserve()["outcome"])


class RegionsTest(EngineTest):
    def setUp(self):
        super().setUp()
        self.folder = pathlib.Path(self.useFixture(fixtures.TempDir()).path)

    def region(self, name, hosts=4, **sections):
        cloud = self.folder / f"{name}.json"
        cloud.write_text(json.dumps(cloud_doc(hosts)))
        default = {"region": name, "snapshot_file": cloud}
        write_conf(self.folder / f"{name}.conf", DEFAULT=default, **sections)

    def engine_for_all(self, **sections):
        default = {
            "transport_url": self.rabbit.transport_url,
            "regions_dir": self.folder,
        }
        return self.useFixture(
            EngineProcess(
                DEFAULT=default,
                database={"connection": self.mariadb.url},
                coordination=BRISK,
                **sections,
            )
        )

    def hosts(self, region):
        return len(list(self.bus.client(region).list_hosts(ADMIN)))

    def test_regions_spread_over_the_engines_and_gather_again(self):
        self.region("east", hosts=2)
        self.region("west", hosts=3)
        first, second = self.engine_for_all(), self.engine_for_all()
        first.launch()
        first.wait_for("Ready, with", times=2)
        second.start()
        self.assertEqual(1, first.said().count("leads fewer regions"))
        self.assertEqual((2, 3), (self.hosts("east"), self.hosts("west")))
        self.assertEqual(3, self.sql("SELECT SUM(epoch) FROM regions"))

        first.kill()
        second.wait_for("Ready, with", times=2)
        self.assertEqual((2, 3), (self.hosts("east"), self.hosts("west")))

    def test_a_region_whose_broker_is_down_keeps_no_other_waiting(self):
        proxy = self.useFixture(Proxy(self.rabbit.transport_url))
        self.region("east", tracker={"transport_url": proxy.url})
        self.region("west")
        proxy.cut()
        engine = self.engine_for_all()
        engine.start()
        self.assertEqual(4, self.hosts("west"))
        engine.wait_for("Cannot lead east: cannot use the broker")
        proxy.restore()
        engine.wait_for("hosts in east")

    def test_a_region_whose_cloud_hangs_keeps_no_other_waiting(self):
        silent = self.enterContext(socket.create_server(("127.0.0.1", 0)))
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/v3"
        nova = {"auth_type": "v3token", "auth_url": url, "token": "t"}
        write_conf(
            self.folder / "east.conf", DEFAULT={"region": "east"}, nova=nova
        )
        self.region("west")
        engine = self.engine_for_all()
        engine.start()
        engine.wait_for("Serving east")
        west = self.bus.client("west")
        plan = west.reserve(ADMIN, manifest(), key="k", project="alpha")
        self.assertEqual("planned", plan["outcome"])
        self.assertNotIn("hosts in east", engine.said())

    def test_regions_that_would_share_a_cloud_are_refused(self):
        nova = {"auth_type": "password", "auth_url": "http://127.0.0.1:1/v3"}
        engine = self.engine_for_all(nova=nova)
        other = {"nova": {"region_name": "west"}}
        for region, sections, told in (
            ("east", {}, "have one name"),
            ("west", {}, "would give away the same room"),
            ("west", other, "would hear each other's servers"),
        ):
            write_conf(self.folder / "a.conf", DEFAULT={"region": "east"})
            write_conf(
                self.folder / "b.conf", DEFAULT={"region": region}, **sections
            )
            done = engine.run("bayplan-engine")
            self.assertEqual(2, done.returncode)
            self.assertIn(f"a.conf and b.conf {told}", done.stderr)
