"""What Nova lets happen to each kind of server."""

import testtools

from bayplan.formats import snapshot
from bayplan.model import guards
from bayplan.model.flavor import Flavor
from bayplan.model.guards import Operation
from bayplan.model.image import Image
from tests.unit import builders as b

MOVES = {"live-migrate", "cold-migrate", "evacuate", "resize", "shelve"}
VTPM = {"evacuate", "rebuild", "shelve"}
TPM = {"hw:tpm_version": "2.0"}
HOST_TPM = TPM | {"hw:tpm_secret_security": "host"}
PCI = {"pci_passthrough:alias": "nic:1, gpu:2"}
VGPU = {"resources:VGPU": "1"}


def given(specs=(), host=(), server=(), **sections):
    sizes = {"vcpus": 2, "ram_mb": 2048, "disk_gb": 20, "ephemeral_gb": 5}
    doc = b.snapshot(
        {"h1": b.host(**dict(host))},
        flavors={"f": sizes | {"extra_specs": dict(specs)}},
        servers=[b.server("s", "h1", "f", **dict(server))],
        **sections,
    )
    cloud = snapshot.read(doc)
    return cloud, cloud.servers["s"]


def refused(*specs, as_tenant=False, **more):
    cloud, server = given(*specs, **more)
    return {
        each.value
        for each in Operation
        if guards.of_server(cloud, each, server, as_tenant=as_tenant)
    }


def flavor(disk_gb=20, ephemeral_gb=5, **specs):
    specs = {f"hw:{key}": value for key, value in specs.items()}
    return Flavor("new", 2, 2048, disk_gb, ephemeral_gb, extra_specs=specs)


def image(**properties):
    return Image({f"hw_{key}": value for key, value in properties.items()})


class ServerTest(testtools.TestCase):
    def test_by_flavor(self):
        for specs, operations in [
            ({}, set()),
            ({"hw:pmem": "4GB", "hw:ephemeral_encryption": "true"}, set()),
            (TPM, VTPM | {"live-migrate"}),
            (HOST_TPM, VTPM),
            ({"hw:mem_encryption": "True"}, {"live-migrate"}),
            ({"hw:mem_encryption": "False"}, set()),
            (PCI, {"live-migrate"}),
            (VGPU, set()),
            (
                {"accel:device_profile": "fpga"},
                {"live-migrate", "cold-migrate", "resize"},
            ),
        ]:
            self.assertEqual(operations, refused(specs), specs)

    def test_an_image_counts_as_its_flavor_would(self):
        sev = {"hw_mem_encryption": "true", "hw_firmware_type": "uefi"}
        for properties, operations in [
            ({"hw_tpm_version": "1.2"}, VTPM | {"live-migrate"}),
            (sev, {"live-migrate"}),
        ]:
            server = {"image": {"properties": properties}}
            self.assertEqual(operations, refused(server=server))

    def test_every_pci_alias_must_be_live_migratable(self):
        for names, operations in [
            (["nic"], {"live-migrate"}),
            (["nic", "gpu"], set()),
        ]:
            policy = {"live_migratable_aliases": names}
            self.assertEqual(operations, refused(PCI, policy=policy))

    def test_by_state(self):
        for state, operations in [
            ("stopped", {"live-migrate"}),
            ("paused", {"cold-migrate", "evacuate", "resize", "rebuild"}),
            ("error", MOVES - {"evacuate"}),
            ("rescued", MOVES | {"rebuild"}),
        ]:
            self.assertEqual(operations, refused(server={"state": state}))

    def test_a_lock_binds_only_a_tenant(self):
        locked = {"locked": True}

        self.assertEqual(set(), refused(server=locked))
        self.assertLess(
            {"resize", "rebuild"}, refused(server=locked, as_tenant=True)
        )

    def test_by_what_is_attached(self):
        for device, operations in [
            ("share", VTPM | {"live-migrate"}),
            ("accelerator-port", MOVES),
            ("vdpa-port", set()),
        ]:
            self.assertEqual(operations, refused(server={"devices": [device]}))

    def test_by_host(self):
        for specs, kind, version, operations in [
            ({}, "ironic", 1, MOVES),
            ({}, "VMware vCenter Server", 7, {"evacuate"}),
            (VGPU, "QEMU", 8000000, {"live-migrate"}),
            (VGPU, "QEMU", 8001000, set()),
        ]:
            host = {"hypervisor": kind, "hypervisor_version": version}
            self.assertEqual(operations, refused(specs, host))

    def test_by_release(self):
        for specs, newest, operations in [
            ({}, "2.87", {"shelve"}),
            (VGPU, "2.95", {"live-migrate"}),
            (HOST_TPM, "2.96", VTPM | {"live-migrate"}),
        ]:
            self.assertEqual(
                operations, refused(specs, compute_microversion=newest)
            )


class ChangeTest(testtools.TestCase):
    def resize(self, new, specs=(), **server):
        cloud, server = given(specs, server=server)
        why = guards.of_server(cloud, Operation.RESIZE, server, flavor=new)
        return why and why.code

    def test_no_local_disk_shrinks(self):
        self.assertEqual("disk-shrinks", self.resize(flavor(10)))
        self.assertIsNone(self.resize(flavor(0), boot_from_volume=True))
        self.assertEqual(
            "disk-shrinks", self.resize(flavor(20, 0), boot_from_volume=True)
        )

    def test_a_deployment_s_tpm_secret_is_neither_gained_nor_lost(self):
        def tpm(secret):
            return flavor(tpm_version="2.0", tpm_secret_security=secret)

        self.assertEqual("vtpm", self.resize(tpm("deployment"), TPM))
        self.assertIsNone(self.resize(tpm("host"), TPM))
        self.assertIsNone(self.resize(tpm("deployment")))

    def test_numa_may_change_by_a_resize_but_not_by_a_rebuild(self):
        pinned = image(cpu_policy="dedicated")

        self.assertIsNone(self.resize(flavor(numa_nodes="2")))
        self.assertEqual(
            "numa", guards.of_rebuild(flavor(), image(), pinned).code
        )
        self.assertIsNone(
            guards.of_rebuild(flavor(cpu_policy="dedicated"), image(), pinned)
        )

    def test_a_flavor_must_suit_its_image(self):
        for new, built_from, code in [
            (flavor(), Image(min_ram_mb=2049), "min-ram"),
            (flavor(), Image(min_disk_gb=21), "min-disk"),
            (flavor(0), Image(min_disk_gb=21), None),
            (flavor(pmu="yes"), image(pmu="True"), None),
            (flavor(pmu="no"), image(pmu="True"), "image-conflict"),
            (flavor(), image(mem_page_size="2MB"), "image-conflict"),
            (flavor(mem_page_size="any"), image(mem_page_size="2MB"), None),
            (flavor(numa_nodes="1"), image(numa_nodes="1"), "image-conflict"),
            (flavor(mem_encryption="true"), image(), "image-conflict"),
            (flavor(mem_encryption="true"), None, None),
        ]:
            why = guards.of_build(new, built_from, False)
            self.assertEqual(code, why and why.code, (new, built_from))

    def test_a_tenant_boots_a_flavor_with_no_disk_only_from_a_volume(self):
        self.assertIsNone(guards.of_build(flavor(0), None, True, True))
        self.assertEqual(
            "zero-disk", guards.of_build(flavor(0), None, False, True).code
        )
