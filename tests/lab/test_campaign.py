"""One command restarts whole racks of compute services in a cloud in use."""

import json
import os
import shlex
import sys
import threading
from collections import Counter
from concurrent import futures
from pathlib import Path

from tests.lab.moving import MovingCase, shop
from tests.support import forking, paths
from tests.unit.service.story import eventually

APART = {"type": "anti-affinity", "level": "rack", "members": ["db"]}
# The lab restarts one service at a time, so each rack adds about 30 s.
RACKS = int(os.environ.get("BAYPLAN_TEST_RACKS", "1"))


class CampaignTest(MovingCase):
    automation = (("drain", "act"), ("evacuate", "act"), ("delay", 0))

    def create(self, name, **more):
        server = self.alpha.compute.create_server(
            name=name,
            image_id=self.image,
            flavor_id="small",
            networks="none",
            **more,
        )
        return self.becomes(server, "ACTIVE")

    def come_and_go(self, over):
        """Boot servers and delete them. Each must become active."""
        for number in range(100):
            server = self.create(f"passing-{number}")
            last = over.wait(4)
            self.alpha.compute.delete_server(server.id)
            if last:
                break
        return number + 1

    def test_it_goes_on_through_boots_deletions_and_a_killed_engine(self):
        self.image = self.alpha.image.find_image("image-a").id
        self.apply(shop(count=2) | {"rules": [APART]})
        group = self.alpha.compute.create_server_group(
            name="apart", policy="anti-affinity"
        )
        self.addCleanup(self.alpha.compute.delete_server_group, group)
        for name in "abc":
            self.create(name, scheduler_hints={"group": group.id})
        self.alpha.compute.stop_server(off := self.create("off"))
        self.becomes(off, "SHUTOFF")
        racks = {
            host["name"]: host["topology"]["rack"]
            for host in self.call("list_hosts")["items"]
        }
        used = Counter(racks[host] for (host,) in self.facts("compute_host"))
        chosen = sorted(set(racks.values()), key=lambda r: -used[r])[:RACKS]
        hosts = sorted(host for host in racks if racks[host] in chosen)
        for host in hosts:
            self.addCleanup(self.set_service, host, status="enabled")
        self.addCleanup(self.lab.start, *hosts)
        log = Path(self.folder, "restarted")
        lab = shlex.join([sys.executable, str(paths.LAB / "lab")])
        hook = f'{lab} restart "$1" && echo "$1" >>{shlex.quote(str(log))}'
        over = threading.Event()

        with futures.ThreadPoolExecutor() as pool:
            try:
                tenant = pool.submit(self.come_and_go, over)
                command = pool.submit(
                    forking.run,
                    "bayplan",
                    *("maintain", "--level", "rack", *chosen),
                    *("--within", "rack", "--apply"),
                    *("--run", hook, "--timeout", "400", "-f", "json"),
                    *("--config-file", self.engine.config),
                    timeout=600,
                )
                self.heard("bayplan.step.maintain")
                self.engine.kill()
                self.engine.start()
                done = command.result()
            finally:
                over.set()

        self.assertEqual(0, done.returncode, done.stdout + done.stderr)
        self.assertGreater(tenant.result(), 1)
        self.assertEqual(hosts, sorted(log.read_text().split()))
        run = json.loads(done.stdout)["run"]
        self.assertEqual(len(hosts), run["campaign"]["hosts_done"])
        self.assertEqual(
            {("enabled", "up")},
            {(s.status, s.state) for s in map(self.service, hosts)},
        )
        eventually(lambda: len(self.servers()) == 6)
        self.assertEqual(
            {("ACTIVE",): 5, ("SHUTOFF",): 1}, Counter(self.facts("status"))
        )
        events = self.call("list_events", limit=1000)["items"]
        kinds = {event["event_type"] for event in events}
        self.assertFalse(
            kinds & {"bayplan.rule.violated", "bayplan.automation.suspended"}
        )
        self.assertEqual([], self.call("audit", levels=["rack"])["violations"])
