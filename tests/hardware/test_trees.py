"""Provider trees and sharing providers, beside the real Placement."""

import contextlib
import functools
import json
import os
import random
import uuid
from collections import Counter

import testtools

from bayplan.model.builder import CloudBuilder
from bayplan.model.flavor import Flavor
from bayplan.model.fleet import Fleet
from bayplan.model.hardware import tree
from bayplan.openstack import connection, providers
from bayplan.openstack.api import Api
from tests.hardware.base import HOSTS, HardwareCase, HardwareLab
from tests.support import fake_cloud
from tests.unit.planner import trees
from tests.unit.service.story import eventually

# More find more, and take a second each.
TREES = int(os.environ.get("BAYPLAN_TEST_TREES", "4"))
REQUESTS = 8
OWN = "CUSTOM_TREE_ROOT"


class Placement:
    """Makes things in Placement, which last until `cleanup` says."""

    def __init__(self, lab, cleanup):
        self._proxy, self._cleanup = lab.admin.placement, cleanup

    def call(self, method, path, body=None, **query):
        answer = self._proxy.request(
            path, method, json=body, params=query, microversion="1.39"
        )
        assert answer.ok, answer.text
        return answer.json() if answer.content else None

    def define(self, kind, *names):
        for name in names:
            self.call("PUT", f"/{kind}/{name}")
            self._cleanup(self.call, "DELETE", f"/{kind}/{name}")

    def provider(self, name, capacity, traits=(), parent=None):
        body = {"name": name, "parent_provider_uuid": parent}
        key = self.call("POST", "/resource_providers", body)["uuid"]
        self._cleanup(self.call, "DELETE", f"/resource_providers/{key}")
        self.put(key, "inventories", capacity)
        self.put(key, "traits", list(traits))
        return key

    def put(self, key, part, value):
        """Return what it replaces."""
        path = f"/resource_providers/{key}/{part}"
        before = self.call("GET", path)
        self.call("PUT", path, before | {part: value})
        return before[part]

    def allocate(self, allocations):
        key = str(uuid.uuid4())
        body = {"project_id": key, "user_id": key, "consumer_type": "INSTANCE"}
        body |= {"allocations": allocations, "consumer_generation": None}
        self.call("PUT", f"/allocations/{key}", body)
        self._cleanup(self.call, "DELETE", f"/allocations/{key}")


class CandidatesTest(testtools.TestCase):
    def test_random_trees_have_the_candidates_that_placement_gives(self):
        self.lab = self.useFixture(HardwareLab())
        conf = fake_cloud.configuration(self, nova=self.lab.credentials())
        link = connection.connect(conf)
        self.addCleanup(link.session.session.close)
        self.read = providers.Providers(Api(link, "placement", "P", "1.29"))
        names = Placement(self.lab, self.addCleanup)
        names.define("traits", OWN, *trees.TRAITS)
        names.define("resource_classes", trees.CLASSES[1])
        verdicts = Counter()
        for seed in range(TREES):
            with contextlib.ExitStack() as stack:
                placement = Placement(self.lab, stack.callback)
                verdicts.update(self.compare(placement, random.Random(seed)))
        self.assertEqual({True, False}, verdicts.keys())

    def compare(self, placement, pick):
        """Ask both, and claim any candidate before the next request."""
        own = {"VCPU": {"total": 99}, "MEMORY_MB": {"total": 9999}}
        keys = {"": placement.provider("tree", own, [OWN])}
        for name, child in trees.random_children(pick).items():
            parent = keys[child.get("parent", "")]
            keys[name] = placement.provider(
                f"tree_{name}", child["capacity"], child["traits"], parent
            )
        names = {key: name for name, key in keys.items()}
        for _ in range(REQUESTS):
            specs = {k: str(v) for k, v in trees.random_specs(pick).items()}
            if {"resources:VGPU", "resources1:VGPU"} <= specs.keys():
                # Under isolate, Placement then gives more than was asked for.
                specs["group_policy"] = "none"
            together = "resources2:VGPU" in specs and pick.random() < 0.5
            found = placement.call(
                "GET", "/allocation_candidates", **query(specs, together)
            )["allocation_requests"]
            ours, summary = self.candidates(keys[""], specs, together)
            theirs = {
                summary(
                    tree.Share(names[key], *one)
                    for key, row in each["allocations"].items()
                    for one in row["resources"].items()
                )
                for each in found
            }
            self.assertEqual(theirs, ours, specs)
            if found:
                found.sort(
                    key=lambda each: sorted(
                        map(names.get, each["allocations"])
                    )
                )
                placement.allocate(pick.choice(found)["allocations"])
            yield bool(found)

    def candidates(self, root, specs, together):
        """Return what each leaves free, and a function that gives that."""
        self.read.read()
        host = providers.fold(self.read.trees[root], (), "tree", "tree")
        cloud = CloudBuilder(Fleet([host])).build()
        flavor = Flavor("any", 1, 64, extra_specs=specs)
        demand, own = (
            cloud.demand(flavor, False, None),
            tree.of(host.providers),
        )
        groups = (
            each._replace(subtree=int(together and each.numbered))
            for each in demand.guest.groups
        )
        request = tree.request_of(
            own, demand.guest._replace(groups=tuple(groups))
        )
        used = self.read.allocations(host).providers.values()
        free = functools.reduce(own.less, used, own.free())
        search = tree.Search(own, [request])

        def summary(shares):
            return search.summary(own.less(free, shares))

        known = demand.required_traits <= cloud.fleet.traits
        chosen = search.candidates(request, free) if known else ()
        return {summary(own.shares(request, c)) for c in chosen}, summary


def query(specs, together):
    found = {"root_required": OWN, "group_policy": specs["group_policy"]}
    groups = trees.groups_of(
        specs | {"resources:VCPU": "1", "resources:MEMORY_MB": "64"}
    )
    for suffix, group in groups.items():
        amounts = (f"{name}:{n}" for name, n in group["resources"].items())
        found[f"resources{suffix}"] = ",".join(amounts)
        barred = (f"!{trait}" for trait in group["forbidden"])
        if traits := ",".join([*group["required"], *barred]):
            found[f"required{suffix}"] = traits
    return found | {"same_subtree": "1,2"} if together else found


def shop(**groups):
    return {
        "name": "shop",
        "groups": {
            name: {"count": count, "flavor": flavor, "image": "image-a"}
            for name, (count, flavor) in groups.items()
        },
    }


class PlanningCase(HardwareCase):
    def outcome(self, manifest):
        done = self.bayplan(*self.words("plan", self.write(manifest)))
        return json.loads(done.stdout)["outcome"]


class CardsTest(PlanningCase):
    def test_a_stack_that_takes_every_vgpu_is_built(self):
        two, three = (
            self.flavor(f"vgpu-{n}", 1, {"resources:VGPU": str(n)})
            for n in (2, 3)
        )
        self.assertEqual("refused", self.outcome(shop(a=(1, three))))

        run = self.apply(shop(a=(8, "vgpu"), z=(4, two)))["run"]

        self.assertEqual([("ACTIVE",)] * 12, self.facts("status"))
        self.assertEqual(0, run["progress"]["failed"])
        taken = Counter(
            (server["host"], card)
            for server in self.snapshot()["servers"]
            for card, amounts in server["providers"].items()
            for _ in range(amounts["VGPU"])
        )
        self.assertEqual([2] * 8, list(taken.values()))


class SharingTest(PlanningCase):
    def setUp(self):
        super().setUp()
        placement = Placement(self.lab, self.addCleanup)
        placement.define("resource_classes", "CUSTOM_NFS_GB")
        pool = placement.provider(
            "nfs", {"CUSTOM_NFS_GB": {"total": 100}}, [providers.SHARES]
        )
        aggregate = str(uuid.uuid4())
        placement.put(pool, "aggregates", [aggregate])
        listed = placement.call("GET", "/resource_providers")
        for key in (
            row["uuid"]
            for row in listed["resource_providers"]
            if row["name"] in HOSTS
        ):
            before = placement.put(key, "aggregates", [aggregate])
            placement.put(key, "aggregates", [aggregate, *before])
            self.addCleanup(placement.put, key, "aggregates", before)
        placement.allocate({pool: {"resources": {"CUSTOM_NFS_GB": 10}}})
        self.addCleanup(self.remove_servers)
        self.restart_engine()

    def test_the_pool_is_counted_once_with_its_usage(self):
        flavor = self.flavor("nfs", 1, {"resources:CUSTOM_NFS_GB": "30"})
        self.assertEqual("refused", self.outcome(shop(a=(4, flavor))))

        self.apply(shop(a=(2, flavor)))

        def outcomes():
            return [self.outcome(shop(a=(n, flavor))) for n in (3, 4)]

        eventually(lambda: outcomes() == ["planned", "refused"], 10)
