"""The bayplan command, calling a real engine over RabbitMQ."""

import json
import signal

from bayplan.formats import loading
from tests.functional.engine_process import Bus, EngineProcess, Proxy
from tests.support import services
from tests.unit.cli.running import CLOUD, SHOP, CommandTest
from tests.unit.service.story import ADMIN, eventually


class BrokerTest(CommandTest):
    def setUp(self):
        super().setUp()
        self.rabbit = self.useFixture(services.RabbitMQ())
        self.configure(self.rabbit.transport_url)

    def configure(self, url):
        """Put bayplan.conf where the command looks by default."""
        self.file("bayplan.conf", f"[DEFAULT]\ntransport_url = {url}\n")

    def start_engine(self, cloud=CLOUD):
        default = {
            "transport_url": self.rabbit.transport_url,
            "snapshot_file": cloud,
        }
        database = {"connection": f"sqlite:///{self.folder}/bayplan.db"}
        engine = EngineProcess(DEFAULT=default, database=database)
        self.useFixture(engine).start()

    def text(self, *words):
        return self.bayplan(*words)[0]


class Deciding(BrokerTest):
    def test_a_hold_from_reserve_to_release(self):
        self.start_engine()
        self.environment["OS_PROJECT_NAME"] = "alpha"
        plan = self.json("reserve", SHOP, "--key", "k", "--ttl", "600")
        hold = plan["hold"]["id"]
        self.assertEqual("alpha", plan["project"])
        self.assertIn(hold, self.text("reserve", SHOP, "--key=k", "--ttl=600"))
        self.assertIn("key", self.complaint("reserve", SHOP, "--key", "k"))

        self.assertEqual(plan, self.json("plan", "show", plan["id"]))
        self.assertIn(plan["id"], self.text("plan", "list"))
        self.assertIn(hold, self.text("hold", "list"))
        self.assertIn(hold, self.text("deployment", "list"))
        self.assertRegex(self.text("status"), r"\nholds +1\n")
        self.assertIn("+8/16", self.text("host", "list"))

        self.assertIn(f"{hold} released", self.text("release", "shop"))
        self.assertRegex(self.text("hold", "show", hold), "state +released")
        self.assertIn("no hold 'shop'", self.complaint("release", "shop"))

    def test_the_engines_complaint_is_given_a_file_and_line(self):
        self.start_engine()
        self.file("s.yaml", SHOP.read_text().replace("large", "lrage"))
        complaint = self.complaint("plan", "s.yaml")
        self.assertIn("s.yaml:4: groups.db.flavor: no flavor", complaint)

    def test_a_saved_cloud_plans_and_lists_the_same(self):
        self.start_engine()
        self.bayplan("reserve", SHOP, "--project", "beta")
        web = {"count": 7, "flavor": "small"}
        wiki = self.file("wiki", {"name": "wiki", "groups": {"web": web}})
        for name in ("cloud.json", "cloud.yaml"):
            self.bayplan("snapshot", name, "--project", "alpha")
            self.assertEqual(
                self.json("plan", wiki, "--project", "alpha"),
                self.json("plan", wiki, "--snapshot", name),
            )
        for subject in (wiki, "--flavor=small"):
            self.assertEqual(
                self.json("capacity", subject, "--project", "alpha"),
                self.json("capacity", subject, "--snapshot", "cloud.json"),
            )
        for words in ("host show r1-h1", "hold list", "deployment list"):
            self.assertEqual(
                self.json(*words.split()),
                self.json(*words.split(), "--snapshot", "cloud.json"),
            )

    def test_a_list_follows_its_pages(self):
        hosts = {f"h{n}": {"capacity": {"VCPU": 1}} for n in range(2500)}
        self.start_engine(self.file("big", {"hosts": hosts}))
        listed = [host["name"] for host in self.json("host", "list")]
        self.assertEqual(sorted(hosts), listed)
        saved = loading.load_bytes(self.text("snapshot").encode(), "saved")
        self.assertEqual(hosts, saved["hosts"])


class Watching(BrokerTest):
    def watch(self, *words):
        process = self.start("watch", *words)
        self.assertIn("watching region", process.stderr.readline())
        return process

    def own_queues(self):
        queues = self.rabbit.api("GET", f"/queues/{self.rabbit.name}")
        return [q for q in queues if q["name"].startswith("bayplan-watch")]

    def test_it_takes_nobodys_events_and_leaves_no_queue(self):
        self.start_engine()
        bus = self.useFixture(Bus(self.rabbit.transport_url))
        other = bus.listen("bayplan", "bayplan_notifications")
        as_json, as_text = self.watch("-f", "json", "--count=2"), self.watch()
        self.assertEqual(2, len(self.own_queues()))
        self.bayplan("reserve", SHOP)

        expected = ["bayplan.plan.decided", "bayplan.hold.created"]
        lines = as_json.communicate(timeout=60)[0].splitlines()
        self.assertEqual(
            expected, [json.loads(n)["event_type"] for n in lines]
        )
        for event_type in expected:
            self.assertIn(event_type, as_text.stdout.readline())
            self.assertEqual(event_type, other.get(timeout=60)[0])
        as_text.send_signal(signal.SIGINT)
        self.assertEqual(("", ""), as_text.communicate(timeout=60))
        self.assertEqual((0, 130), (as_json.returncode, as_text.returncode))
        eventually(lambda: not self.own_queues())

    def test_it_outlasts_the_broker_and_misses_nothing(self):
        self.start_engine()
        proxy = self.useFixture(Proxy(self.rabbit.transport_url))
        self.configure(proxy.url)
        process = self.watch("-f", "json", "--count=4")
        client = self.useFixture(Bus(self.rabbit.transport_url)).client()
        shop = loading.load_file(str(SHOP))
        hold = client.reserve(ADMIN, shop, key="1")["hold"]
        lines = [process.stdout.readline() for _ in range(2)]

        proxy.cut()
        self.assertIn("trying again", process.stderr.readline())
        client.release(ADMIN, hold["id"], key="2")
        proxy.restore()
        lines.append(process.stdout.readline())
        client.reserve(ADMIN, shop, key="3")
        lines.append(process.stdout.readline())
        self.assertEqual(
            [1, 2, 3, 4], [json.loads(line)["sequence"] for line in lines]
        )
        self.assertEqual(0, process.wait(timeout=60))


class Unreachable(BrokerTest):
    def test_a_region_with_no_engine(self):
        complaint = self.complaint("plan", SHOP, "--region=East", status=4)
        self.assertIn("region East did not answer within 5 s", complaint)

    def test_a_broker_that_hangs_up(self):
        proxy = self.useFixture(Proxy(self.rabbit.transport_url))
        proxy.cut()
        self.configure(proxy.url)
        complaint = self.complaint("status", status=4)
        self.assertIn("cannot use the broker", complaint)

    def test_a_wrong_password_is_not_shown(self):
        self.configure(self.rabbit.transport_url.replace("@", "hunter2@"))
        self.assertNotIn("hunter2", self.complaint("status", status=4))
