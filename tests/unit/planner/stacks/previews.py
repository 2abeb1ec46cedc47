"""Plans templates on a small cloud, as `bayplan plan` does."""

import time

import testtools

from bayplan.formats import snapshot
from bayplan.planner.budget import Budget
from bayplan.planner.stacks import changes, preview
from tests.unit.formats.heat import stacks

FLAVORS = {
    "small": {"vcpus": 1, "ram_mb": 512, "disk_gb": 10},
    "large": {"vcpus": 2, "ram_mb": 1024, "disk_gb": 20},
}


def cloud(hosts=3, room=4, flavors=None, **sections):
    """The first two hosts are in az1, and the rest in az2."""
    capacity = {"VCPU": room, "MEMORY_MB": 65536, "DISK_GB": 500}
    return snapshot.read(
        {
            "version": 1,
            "default_project": "p",
            "flavors": FLAVORS | (flavors or {}),
            "hosts": {
                f"h{n}": {
                    "capacity": capacity,
                    "topology": {"zone": "az1" if n <= 2 else "az2"},
                }
                for n in range(1, hosts + 1)
            },
            **sections,
        }
    )


def server(flavor="small", **properties):
    return stacks.server(flavor, **{"image": "debian"} | properties)


def running(name, host, flavor="small", **more):
    own = {"name": name, "host": host, "flavor": flavor, "project": "p"}
    return own | more


def plan(where, template, previous=None, **bundle):
    def read(existing=(), removed=None, doc=template):
        more = {"validate": True, "removed": removed or {}} | bundle
        return stacks.read(doc, existing, **more)

    before = previous and read(doc=previous)
    stack = changes.after_creation(before, read) if before else read()
    budget = Budget(30, time.monotonic)
    return preview.plan(where, "p", "shop", stack, before, budget)


def hosts_in(found):
    return {each.id: each.host for each in found.servers}


def ways(found):
    return {each.id: each.way for each in found.changes}


class PreviewTest(testtools.TestCase):
    def assert_fits(self, found):
        self.assertTrue(found.fits, found.refusal or found.undecided)

    def assert_refused(self, found, words):
        self.assertEqual("refused", found.outcome)
        self.assertIn(words, found.refusal.message)

    def assert_warns(self, found, words):
        self.assert_fits(found)
        self.assertIn(words, "\n".join(found.warnings))
