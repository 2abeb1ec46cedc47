"""What the cloud would refuse part way is found before the first step."""

import itertools
import json

import testtools
from hypothesis import given
from hypothesis import strategies as st

from bayplan.model.errors import InvalidInput, Unavailable
from bayplan.model.step import Action, Step
from bayplan.openstack.api import Missing, Refused
from bayplan.openstack.driver.preflight import peak
from tests.unit import builders as b
from tests.unit.executor.with_resources import FurnishedCase, on
from tests.unit.service.runs.test_runs import app

GIB = 2**30
FIRST = {"strategy": "delete-first"}
DISKED = {"d10": {"vcpus": 1, "ram_mb": 1024, "disk_gb": 10}}


def rooted(count=2, **more):
    return app(count, **{"boot_from_volume": True, "volume_gb": 5} | more)


class PreflightCase(FurnishedCase):
    def setUp(self):
        super().setUp()
        tpm = ["COMPUTE_SECURITY_TPM_2_0"]
        roomy = b.host(capacity={"DISK_GB": 100}, traits=tpm)
        self.start(hosts={f"h{n}": roomy for n in range(4)}, flavors=DISKED)
        self.access = self.nova.access
        self.limits = self.access.limits

    def obstacle(self, doc, **options):
        calls = len(self.nova.calls)
        error = self.assertRaises(InvalidInput, self.rig.begin, doc, **options)
        self.assertEqual(calls, len(self.nova.calls))
        return str(error)

    def public(self, **fields):
        self.access.add_image("own", None, visibility="public", **fields)
        return "own"


class VolumeQuotaTest(PreflightCase):
    def test_root_volumes_and_persistent_disks_are_counted_together(self):
        doc = rooted(disk={"size_gb": 7, "type": "ssd"})
        for name, needed, told in (
            ("volumes", 4, "volumes"),
            ("gigabytes", 24, "GB of volumes"),
            ("volumes_ssd", 2, "volumes of type ssd"),
            ("gigabytes_plain", 10, "GB of volumes of type plain"),
        ):
            self.limits[name] = needed - 1
            self.assertEqual(
                f"the plan needs {needed} more {told}, and the project's "
                f"quota has {needed - 1} left",
                self.obstacle(doc),
            )
            self.limits[name] = needed
        self.apply(doc)

    def test_no_server_is_deleted_for_a_replacement_that_has_no_quota(self):
        self.apply(app(2))
        self.limits["volumes"] = 1
        self.assertIn("2 more volumes", self.obstacle(rooted(update=FIRST)))

    def test_a_growing_disk_needs_its_growth_and_a_size_that_is_allowed(self):
        self.apply(app(2, disk=5))
        self.limits |= {"volumes": 2, "gigabytes": 15}
        self.assertIn("6 more GB", self.obstacle(app(2, disk=8)))
        self.limits |= {"gigabytes": 16, "per_volume_gigabytes": 7}
        self.assertIn("a volume of 8 GB", self.obstacle(app(2, disk=8)))
        del self.limits["per_volume_gigabytes"]
        self.apply(app(2, disk=8))

    def tenant_s_roots(self):
        self.access.add_image("own")
        self.apply(rooted(image="own"))
        self.limits["volumes"] = 2
        return rooted(image="own", user_data="2")

    def test_an_original_s_volume_is_counted_until_it_is_deleted(self):
        anew = self.tenant_s_roots()
        self.assertIn("unless update.strategy", self.obstacle(anew))
        anew["groups"]["w"]["update"] = FIRST
        self.assertEqual("planned", self.rig.begin(anew)["outcome"])

    def test_one_with_a_snapshot_is_never_deleted(self):
        anew = self.tenant_s_roots()
        anew["groups"]["w"]["update"] = FIRST
        volume = self.server("w-0").volume
        self.access.snapshots["s"] = {"id": "s", "volume_id": volume}
        self.assertIn("1 more volumes", self.obstacle(anew))

    def test_the_volumes_that_an_image_adds_are_counted(self):
        disk = {"source_type": "blank", "destination_type": "volume"}
        mapping = json.dumps([disk | {"volume_size": 3}])
        image = self.public(block_device_mapping=mapping, bdm_v2="True")
        self.limits["gigabytes"] = 5
        self.assertIn("6 more GB", self.obstacle(app(2, image=image)))

    def test_a_project_over_its_quota_may_still_shrink(self):
        self.apply(app(2, disk=1))
        self.limits |= {"volumes": 1, "port": 1}
        self.assertIn("1 over its quota", self.obstacle(app(3, disk=1)))
        self.apply(app(1, disk=1))


class PortQuotaTest(PreflightCase):
    def setUp(self):
        super().setUp()
        self.project_resources.add_network("back", "198.51.100.0/24")

    def test_nova_s_ports_and_reserved_ones_are_counted_together(self):
        doc = app(2, networks=[*on("reserved"), "back"])
        self.limits["port"] = 3
        self.assertIn("4 more ports", self.obstacle(doc))
        self.limits["port"] = 4
        self.apply(doc)

    def test_a_replacement_needs_a_port_unless_its_original_goes_first(self):
        self.apply(app(2, networks=["net"]))
        self.limits["port"] = 2
        anew = {"networks": ["net"], "user_data": "2"}
        self.assertIn("2 more ports", self.obstacle(app(2, **anew)))
        self.apply(app(2, update=FIRST, **anew))

    def test_a_server_joins_its_new_network_before_it_leaves_the_old(self):
        self.apply(app(1, networks=["net"]))
        self.limits["port"] = 1
        self.assertIn("1 more ports", self.obstacle(app(1, networks=["back"])))

    def test_a_detached_server_needs_no_new_port(self):
        self.apply(app(1, networks=["net"]))
        self.apply(app(1, networks=["net"], state="detached"))
        self.limits["port"] = 1
        self.apply(app(1, networks=["net"]))


class UnreadableTest(PreflightCase):
    def test_a_quota_that_cannot_be_read_stops_the_plan(self):
        for broken, error in itertools.product(
            ("nova", "neutron", "cinder"),
            (Refused("no", 403), Missing("no", 404), Unavailable("no")),
        ):

            def watch(service, method, path, broken=broken, error=error):
                if service == broken and "quota" in path:
                    raise error

            self.access.watch = watch
            self.assertRaises(Unavailable, self.rig.begin, rooted())
        self.assertEqual([], self.nova.calls)


class LimitTest(PreflightCase):
    def test_metadata_and_tags_added_by_hand_count(self):
        self.apply(app(1))
        self.server("w-0").metadata["theirs"] = "x"
        self.server("w-0").tags += [f"t{n}" for n in range(49)]
        self.limits["metadata_items"] = 2

        told = self.obstacle(app(1, metadata={"a": "1"}, tags=["b"]))

        self.assertIn("app/w-0 would have 3 metadata items", told)
        self.assertIn("app/w-0 would have 51 tags", told)

    def test_a_flavor_must_hold_its_image(self):
        image = self.public(virtual_size=10 * GIB + 1)
        doc = app(1, image=image, flavor="d10")
        self.assertIn("a disk of 11 GB, and d10 has 10", self.obstacle(doc))

    def test_nova_must_be_willing_to_rebuild_from_the_image(self):
        private = self.access.add_image("tpm", hw_tpm_version="2.0")["id"]
        self.assertRegex(
            self.obstacle(app(1, image=private)), "vTPM.*boot_from_volume"
        )
        self.apply(app(1))
        doc = app(1, image=self.public(hw_numa_nodes="2"))
        self.assertRegex(self.obstacle(doc), "NUMA.*update.replace")

    def test_the_engine_reads_what_an_image_asks_of_a_host(self):
        image = self.public(**{"trait:CUSTOM_GPU": "required"})
        refusal = self.rig.begin(app(1, image=image))["refusal"]
        self.assertIn("its image's CUSTOM_GPU", refusal["message"])

    def test_a_resize_must_leave_the_image_its_memory(self):
        image = self.public(min_ram=2048)
        self.apply(app(1, image=image))
        doc = app(1, image=image, flavor="c1")
        self.assertIn("needs 2048 MB of memory", self.obstacle(doc))

    def test_a_network_must_be_one_that_nova_boots_on(self):
        network = self.project_resources.networks["net"]
        network["port_security_enabled"] = False
        guarded = app(1, security_groups=["open"])
        self.assertIn("has no port security", self.obstacle(guarded))
        network["subnets"] = []
        self.assertIn("has no subnet", self.obstacle(app(1)))
        self.project_resources.networks.clear()
        self.access.allocates_networks = False
        self.assertIn("has no network", self.obstacle(app(1)))

    def test_a_flavor_that_is_taken_away_meanwhile_is_not_booted(self):
        self.rig.begin(app(1))
        self.access.private_flavors["c2"] = ["another"]
        self.assertEqual(
            "no flavor 'c2'", self.rig.finish()["failure"]["message"]
        )


class RootVolumeTest(PreflightCase):
    def size(self, flavor="c1", **image):
        self.access.images.clear()
        group = b.group(1, flavor, image=self.public(**image))
        name = f"app{len(self.nova.calls)}"
        group["boot_from_volume"] = True
        self.rig.apply(b.manifest(name=name, w=group))
        (asked,) = self.nova.calls[-1][2]["server"]["block_device_mapping_v2"]
        return asked["volume_size"]

    def test_it_holds_its_image(self):
        self.assertEqual(1, self.size())
        self.assertEqual(3, self.size(min_disk=3))
        self.assertEqual(4, self.size(min_disk=3, virtual_size=3 * GIB + 1))
        self.assertEqual(2, self.size(size=2 * GIB))
        self.assertEqual(10, self.size("d10", min_disk=3))
        self.assertEqual(12, self.size("d10", min_disk=12))

    def test_a_size_that_is_too_small_or_unknown_is_refused(self):
        image = self.public(disk_format="qcow2", size=6 * GIB)
        self.assertIn("volume_gb is 5", self.obstacle(rooted(image=image)))
        unsized = app(1, image=image, boot_from_volume=True)
        self.assertIn("give volume_gb", self.obstacle(unsized))


class NamesTest(PreflightCase):
    def test_an_image_is_found_on_any_page(self):
        for _ in range(60):
            self.access.add_image("one", "another")
        self.apply(app(1))
        self.access.add_image("one")
        self.assertIn("2 images are called", self.obstacle(app(2)))

    def test_a_tag_that_no_key_can_hold_is_a_value(self):
        self.apply(app(1, disk=1, tags=["old"]))
        (volume,) = self.project_resources.volumes.values()
        self.assertIn("tag:old", volume["metadata"])

        self.apply(app(1, disk=1, tags=["env=prod", "é" * 60]))

        tags = {k: v for k, v in volume["metadata"].items() if "tag:" in k}
        self.assertEqual({"env=prod", "é" * 60}, set(tags.values()))
        for key in tags:
            self.assertRegex(key, "^[a-zA-Z0-9-_:. /]{1,255}$")


@st.composite
def _graphs(draw):
    count = draw(st.integers(1, 5))
    amounts = st.fixed_dictionaries(
        dict.fromkeys(range(1, count + 1), st.integers(0, 3))
    )
    steps = [
        Step(n, Action.WAIT, None, None, draw(_some(n)), "")
        for n in range(1, count + 1)
    ]
    return steps, draw(amounts), draw(amounts)


def _some(below):
    return st.sets(st.integers(0, below - 1)).map(lambda s: tuple(s - {0}))


class PeakTest(testtools.TestCase):
    @given(_graphs())
    def test_it_is_the_most_at_any_moment_of_any_order(self, graph):
        steps, takes, frees = graph
        waiting, running, done = range(3)
        most = 0
        for states in itertools.product(range(3), repeat=len(steps)):
            begun = [s for s in steps if states[s.id - 1] != waiting]
            if all(states[n - 1] == done for s in begun for n in s.after):
                use = sum(
                    takes[s.id] - frees[s.id] * (states[s.id - 1] != running)
                    for s in begun
                )
                most = max(most, use)
        self.assertEqual(most, peak.of(steps, takes, frees))
