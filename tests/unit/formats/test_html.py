"""What a page is given to draw. The drawing is in tests/functional."""

import json
import re
import time

import testtools

from bayplan.formats import manifest, move_plan, plan, snapshot
from bayplan.formats.html import graph, plans
from bayplan.model.campaign import Campaign
from bayplan.model.move_request import MoveRequest
from bayplan.model.moves import Purpose
from bayplan.planner import moves, planning, simulation
from bayplan.planner.budget import Budget
from bayplan.planner.moves import move_requests

CAPACITY = {"VCPU": 16, "MEMORY_MB": 32_768, "DISK_GB": 500}


def budget():
    return Budget(120, time.monotonic)


def cloud_doc(hosts=6, rack_size=2, **more):
    def host(number):
        rack = number // rack_size
        topology = {"zone": f"az{rack % 2}", "rack": f"r{rack}"}
        return {"topology": topology, "capacity": CAPACITY}

    return {
        "flavors": {
            "small": {"vcpus": 2, "ram_mb": 2048, "disk_gb": 20},
            "large": {"vcpus": 8, "ram_mb": 8192, "disk_gb": 80},
        },
        "hosts": {f"h{number}": host(number) for number in range(hosts)},
        **more,
    }


def planned(cloud, groups, **more):
    """A plan's document, and the cloud that it would leave."""
    doc = {"name": "shop", "groups": groups, **more}
    deployment = manifest.read(doc, cloud.default_project, "shop.yaml")
    found = planning.plan(cloud, deployment, budget())
    return plan.write(found), simulation.of(cloud, deployment, found)


def campaign(cloud):
    """The document of a campaign that takes one host of a rack at a time."""
    hosts, limits = (
        tuple(cloud.fleet.position),
        Campaign(max_per=(("rack", 1),)),
    )
    request = MoveRequest(Purpose.MAINTAIN, hosts=hosts, campaign=limits)
    return move_plan.write(move_requests.plan(cloud, request, budget()))


def step(number, *after, action="create", server=None):
    return {
        "id": number,
        "action": action,
        "server": server or f"shop/web-{number}",
        "after": list(after),
        "reason": "new server",
        "reversible": True,
    }


def view_of(page):
    return json.loads(re.search(r'id="view">(.*)</script>', page)[1])


def hosts_on(page):
    view = view_of(page)
    racks = [rack for z in view["hosts"]["zones"] for rack in z["racks"]]
    return {host["name"]: host for rack in racks for host in rack["hosts"]}


class Campaigns(testtools.TestCase):
    def test_each_host_has_its_wave_or_is_marked_as_skipped(self):
        stuck = {
            "name": "x",
            "host": "h0",
            "flavor": "small",
            "state": "rescued",
        }
        cloud = snapshot.read(cloud_doc(servers=[stuck]))
        doc = campaign(cloud)
        waves = {
            host: number
            for number, wave in enumerate(doc["waves"], 1)
            for host in wave["hosts"]
        }

        for page in plans.write(doc), plans.write(doc, cloud):
            hosts = hosts_on(page)
            self.assertEqual(
                waves, {n: h["wave"] for n, h in hosts.items() if "wave" in h}
            )

        self.assertEqual(5, len(waves))
        self.assertIn("Skipped", hosts["h0"]["alerts"])
        self.assertEqual(
            ["Waves", "Awkward servers"],
            [
                each["title"]
                for each in view_of(page)["tables"]
                if each["rows"]
            ],
        )


class Fill(testtools.TestCase):
    def assertDrawn(self, before, after, page):
        def usage(cloud, host):
            at = cloud.fleet.position[host]
            return [
                cloud.used[c][at] if c in cloud.used else 0 for c in CAPACITY
            ]

        for name, host in hosts_on(page).items():
            _, _, was, becomes, _ = map(list, zip(*host["fill"], strict=True))
            self.assertEqual(usage(before, name), was)
            self.assertEqual(usage(after, name), becomes, name)

    def test_it_follows_a_deployment_from_creation_to_removal(self):
        cloud = snapshot.read(cloud_doc())
        web = {"flavor": "small", "count": 4}
        racks = {"type": "anti-affinity", "level": "rack", "members": ["web"]}
        for groups, more in (
            ({"web": web}, {}),
            ({"web": web | {"user_data": "2"}}, {}),
            ({"web": web | {"count": 3}}, {"rules": [racks]}),
            ({"web": web | {"flavor": "large"}}, {}),
            ({}, {"state": "absent"}),
        ):
            doc, after = planned(cloud, groups, **more)
            self.assertEqual("planned", doc["outcome"])
            self.assertDrawn(cloud, after, plans.write(doc, cloud))
            cloud = after

    def test_a_root_volume_takes_no_disk_on_the_host(self):
        cloud = snapshot.read(cloud_doc())
        db = {"flavor": "large", "boot_from_volume": True}
        doc, after = planned(cloud, {"db": db})
        self.assertDrawn(cloud, after, plans.write(doc, cloud, ["shop/db-0"]))

    def test_a_drain_tells_namesakes_apart(self):
        servers = [
            {"name": "vm", "uuid": flavor, "host": "h0", "flavor": flavor}
            for flavor in ("small", "large")
        ]
        cloud = snapshot.read(cloud_doc(servers=servers))
        drain = moves.drain(cloud, ["h0"], budget())
        page = plans.write(move_plan.write(drain), cloud)
        self.assertDrawn(cloud, moves.after(cloud, drain.moves), page)
        fates = [fate for _, fate, _ in hosts_on(page)["h0"]["tags"]]
        self.assertEqual(["leaves", "leaves"], fates)

    def test_without_a_cloud_only_the_plans_hosts_are_drawn(self):
        cloud = snapshot.read(cloud_doc())
        doc, _ = planned(cloud, {"db": {"flavor": "large"}})
        (host,) = hosts_on(plans.write(doc)).values()
        self.assertEqual(doc["servers"][0]["host"], host["name"])
        self.assertEqual([], host["fill"])


class Graph(testtools.TestCase):
    def test_a_wait_that_others_imply_has_no_line(self):
        stages = graph.stages([step(1), step(2, 1), step(3, 1, 2)])
        self.assertEqual(
            [[], [(0, 0)], [(1, 0)]], [box["after"] for (box,) in stages]
        )

    def test_a_wide_stage_has_a_box_for_each_group(self):
        steps = [*map(step, range(1, 501)), step(501, server="shop/db-0")]
        (stage,) = graph.stages(steps)
        self.assertEqual(
            [("web", 500), ("shop/db-0", 1)],
            [(box["subject"], len(box["steps"])) for box in stage],
        )
