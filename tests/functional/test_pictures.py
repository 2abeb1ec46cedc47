"""Pages, as Chromium draws them."""

import unittest

from bayplan.formats import move_plan, plan, snapshot
from bayplan.formats.html import audits, clouds, plans
from bayplan.planner import moves
from tests.functional.browser import Browser
from tests.support import services
from tests.unit.formats.test_cells import busy
from tests.unit.formats.test_html import (
    budget,
    campaign,
    cloud_doc,
    planned,
    step,
)

HOSTILE = (
    "</script><script>alert(1)</script>",
    "<img src=x onerror=alert(1)>",
    "\"'><!-- {style} &amp; ${1}",
    "__proto__",
)
APART = {"name": "apart", "type": "anti-affinity", "members": ["db"]}


class Pages(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        browser = Browser(services.program("chromium"))
        cls.browser = cls.enterClassContext(browser)

    def tearDown(self):
        self.assertEqual([], self.browser.trouble())

    def shown(self, selector):
        return self.browser.each(selector)

    def open_shop(self, tenant=False):
        cloud = snapshot.read(cloud_doc())
        groups = {
            "db": {"flavor": "large", "count": 2},
            "web": {"flavor": "small", "depends_on": ["db"]},
        }
        doc, _ = planned(cloud, groups, rules=[APART])
        seen = (plan.for_tenant(doc), None) if tenant else (doc, cloud)
        self.browser.open(plans.write(*seen))
        return doc

    def test_a_plan_has_hosts_servers_and_steps(self):
        doc = self.open_shop()
        self.assertEqual(["az0", "az1"], self.shown(".zone h3"))
        self.assertEqual(["r0", "r2", "r1"], self.shown(".rack .title"))
        self.assertCountEqual(
            ["+ shop/db-0", "+ shop/db-1", "+ shop/web-0"], self.shown(".tag")
        )
        self.assertIn("0% \N{RIGHTWARDS ARROW} 50%", self.shown(".figure"))
        self.assertEqual(len(doc["steps"]), len(self.shown(".step")))
        self.browser.click(".step", "web-0")
        self.assertIn("new server", self.shown(".details td"))
        self.assertNotEqual([], self.shown("path.lit"))

    def test_a_click_on_a_name_narrows_the_page_to_it(self):
        doc = self.open_shop()
        self.browser.click(".tag", "db-1")
        (host,) = (s["host"] for s in doc["servers"] if s["id"] == "shop/db-1")
        self.assertEqual([host], self.shown(".host .name"))
        self.assertEqual(["shop/db-1", host], self.shown("td .name"))
        self.assertEqual(
            {"shop/db-1"}, set(self.shown(".step:not(.dim) span"))
        )

    def test_each_numa_cell_has_bars_that_fit_its_host(self):
        self.browser.open(clouds.write(busy()))
        self.assertEqual(["cell 0", "cell 1"] * 2, self.shown(".numa b"))
        self.assertEqual(["1/8", "19%", "3/4"], self.shown(".amounts")[:3])
        spilt = self.browser.each(".numa", "e.scrollWidth > e.clientWidth")
        self.assertEqual([False] * 4, spilt)

    def test_a_tenant_sees_servers_and_steps_but_no_host(self):
        self.open_shop(tenant=True)
        self.assertEqual([], self.shown("#hosts"))
        self.assertEqual(["Action", "Server", "Flavor"], self.shown("th"))
        self.assertIn("shop/web-0", self.shown(".step span"))

    def test_a_refusal_comes_with_its_fixes(self):
        cloud = snapshot.read(cloud_doc())
        db = {"flavor": "small", "count": 7}
        doc, _ = planned(cloud, {"db": db}, rules=[APART])
        self.browser.open(plans.write(doc, cloud))
        self.assertEqual(["refused"], self.shown("header .badge"))
        self.assertIn("Make apart soft.", self.shown(".note.good span"))

    def test_a_click_on_a_wave_narrows_a_campaign_to_it(self):
        cloud = snapshot.read(cloud_doc(hosts=4))
        doc = campaign(cloud)
        self.browser.open(plans.write(doc, cloud))
        self.assertEqual(["waves 1\N{EN DASH}2"] * 2, self.shown(".waves"))

        self.browser.click("td .name", "wave 2")

        second = doc["waves"][1]["hosts"]
        self.assertCountEqual(second, self.shown(".host .name"))
        self.assertEqual(["wave 2"] * 2, self.shown(".host .wave"))
        lit = self.shown(".step:not(.dim) span")
        self.assertEqual({*second, "end of wave 2"}, set(lit))

    def test_an_audit_marks_a_broken_rule_and_a_repair_fixes_it(self):
        db = {"deployment": "shop", "host": "h3", "flavor": "large"}
        groups = {"db": {"flavor": "large", "count": 2}}
        cloud = snapshot.read(
            cloud_doc(
                servers=[db | {"name": "db-0"}, db | {"name": "db-1"}],
                deployments=[
                    {"name": "shop", "groups": groups, "rules": [APART]}
                ],
            )
        )
        audit = move_plan.write_audit(moves.audit(cloud, budget()))
        self.browser.open(audits.write(audit, cloud))
        self.assertEqual(["1 broken rule"], self.shown("header .badge"))
        self.assertEqual(["! shop/db-0", "! shop/db-1"], self.shown(".breaks"))
        self.assertEqual(["Breaks shop/apart"], self.shown(".alert"))

        self.browser.open(audits.write(audit, snapshot.read(cloud_doc())))
        self.assertIn("shop/db-0", self.shown("td .name"), "since deleted")

        fixing = move_plan.write(moves.repair(cloud, budget()))
        self.browser.open(plans.write(fixing, cloud))
        self.assertEqual(["shop/apart"], self.shown(".note.good span"))
        self.assertEqual(["migrate"], self.shown(".step b"))

    def test_hostile_names_stay_text(self):
        size = {"vcpus": 1, "ram_mb": 1, "disk_gb": 1}
        host = cloud_doc()["hosts"]["h0"]
        cloud = snapshot.read(
            {
                "flavors": dict.fromkeys(HOSTILE, size),
                "hosts": {
                    name: host | {"topology": {"zone": name, "rack": name}}
                    for name in HOSTILE
                },
                "servers": [
                    {"name": name, "host": name, "flavor": name}
                    for name in HOSTILE
                ],
            }
        )
        drain = move_plan.write(moves.drain(cloud, HOSTILE[:3], budget()))
        drain["warnings"] = [HOSTILE[0], "\N{RIGHT-TO-LEFT OVERRIDE}\0"]
        audit = move_plan.write_audit(moves.audit(cloud, budget()))
        for page in (
            clouds.write(cloud),
            audits.write(audit, cloud),
            plans.write(drain, cloud),
        ):
            self.browser.open(page)
            for part in (".zone h3", ".rack .title", ".host .name"):
                self.assertCountEqual(HOSTILE, self.shown(part))
            self.assertEqual(2, len(self.shown("script, img")))
            self.assertEqual([], self.browser.trouble())
        self.assertCountEqual(HOSTILE[:3], self.shown(".step span"))
        self.assertEqual([HOSTILE[0], r"\u202e\x00"], self.shown(".note span"))

    def test_the_colours_follow_the_systems_setting(self):
        page = clouds.write(snapshot.read(cloud_doc()))
        red = "+getComputedStyle(e).backgroundColor.match(/\\d+/)[0]"
        self.browser.open(page, "light")
        self.assertGreater(self.browser.each("body", red), [200])
        self.browser.open(page, "dark")
        self.assertLess(self.browser.each("body", red), [50])

    def test_one_host_is_found_among_ten_thousand(self):
        wiki = {"name": "wiki", "host": "h9876", "flavor": "large"}
        cloud = snapshot.read(cloud_doc(10_000, 20, servers=[wiki]))
        self.browser.open(clouds.write(cloud))
        self.assertEqual(10_000, len(self.shown(".cell")))
        self.browser.click(".rack .title", "r2")
        self.assertEqual(20, len(self.shown(".host")))
        self.browser.find("WIKI")
        self.assertEqual(["h9876"], self.shown(".host .name"))
        self.assertEqual(["50%"], self.shown(".figure"))

    def test_of_thousands_of_steps_only_those_in_view_are_drawn(self):
        doc = self.open_shop(tenant=True)
        doc["steps"] = [step(1), *(step(n, n - 1) for n in range(2, 5001))]
        self.browser.open(plans.write(plan.for_tenant(doc)))
        self.assertLess(len(self.shown(".step")), 50)
        self.browser.find("web-4321")
        self.assertEqual(["shop/web-4321"], self.shown(".step:not(.dim) span"))
