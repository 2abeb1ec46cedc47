"""What Nova lets happen to each kind of server."""

import re

import testtools

from bayplan.formats import snapshot
from bayplan.model import guards
from bayplan.model.flavor import Flavor
from bayplan.model.guards import Operation, table
from bayplan.model.image import Image
from tests.support.paths import ROOT
from tests.unit import builders as b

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


def flavor(disk_gb=20, ephemeral_gb=5, **specs):
    specs = {f"hw:{key}": value for key, value in specs.items()}
    return Flavor("new", 2, 2048, disk_gb, ephemeral_gb, extra_specs=specs)


def image(**properties):
    return Image({f"hw_{key}": value for key, value in properties.items()})


def before(microversion, **more):
    return more | {"compute_microversion": microversion}


def having(device, **more):
    return more | {"server": {"devices": [device]}}


def on(hypervisor, version=1, **more):
    host = {"hypervisor": hypervisor, "hypervisor_version": version}
    return more | {"host": host}


# What each row of the manual's tables describes.
SERVERS = {
    "Active": {},
    "Stopped": {"server": {"state": "stopped"}},
    "Paused": {"server": {"state": "paused"}},
    "Suspended": {"server": {"state": "suspended"}},
    "In ``ERROR``": {"server": {"state": "error"}},
    "In any other state": {"server": {"state": "rescued"}},
    "Locked, if a tenant acts": {"server": {"locked": True}},
    "On Ironic": on("ironic"),
    "On VMware": on("VMware vCenter Server"),
    "On z/VM": on("zvm"),
    "With a vTPM": {"specs": TPM},
    "With a vTPM that has a host secret": {"specs": HOST_TPM},
    "The same, before 2026.1": before("2.100", specs=HOST_TPM),
    "With encrypted memory": {"specs": {"hw:mem_encryption": "True"}},
    "With an accelerator in its flavor": {
        "specs": {"accel:device_profile": "fpga"}
    },
    "With a port on an accelerator": having("accelerator-port"),
    "With a PCI alias": {
        "specs": PCI,
        "policy": {"live_migratable_aliases": ["nic"]},
    },
    "With only live-migratable aliases": {
        "specs": PCI,
        "policy": {"live_migratable_aliases": ["nic", "gpu"]},
    },
    "With a vGPU": on("QEMU", 8001000, specs=VGPU),
    "With a vGPU, on QEMU before 8.1": on("QEMU", 8000000, specs=VGPU),
    "With a vGPU, before 2024.1": before("2.95", specs=VGPU),
    "With a share": having("share"),
    "With a share, before 2026.2": before("2.103", **having("share")),
    "With a vDPA port, before Zed": before("2.90", **having("vdpa-port")),
    "Any server, before Zed": before("2.90"),
}
TARGETS = {
    "In another cell": {"topology": {"cell": "two"}},
    "On another type of hypervisor": {"hypervisor": "zvm"},
    "On an older hypervisor": {"hypervisor_version": 1},
    "On a newer hypervisor": {"hypervisor_version": 3},
}
COLUMNS = {
    "Live": Operation.LIVE_MIGRATION,
    "Cold": Operation.COLD_MIGRATION,
    "Evacuate": Operation.EVACUATION,
    "Resize": Operation.RESIZE,
    "Rebuild": Operation.REBUILD,
    "Shelve": Operation.SHELVING,
}


def in_manual(heading):
    """Return whether each row of a table allows each operation."""
    page = (ROOT / "doc/source/reference/guards.rst").read_text()
    head, body = re.search(
        rf"^{heading} +(Live.*)\n=.*\n((?:[^=].*\n)+)", page, re.M
    ).groups()
    operations = [COLUMNS[name] for name in head.split()]
    rows = (row.rsplit(None, len(operations)) for row in body.splitlines())
    return {
        (name, operation): cell == "yes"
        for name, *cells in rows
        for operation, cell in zip(operations, cells, strict=True)
    }


def reasons():
    found = {}
    for name, facts in SERVERS.items():
        cloud, server = given(**facts)
        for each in COLUMNS.values():
            found[name, each] = guards.of_server(
                cloud, each, server, as_tenant=True
            )
    return found


class TableTest(testtools.TestCase):
    def test_each_server_is_allowed_what_the_manual_says(self):
        allowed = {key: not why for key, why in reasons().items()}

        self.assertEqual(in_manual("Server"), allowed)

    def test_the_manual_has_a_row_for_every_guard_on_a_move(self):
        said = "\n".join(map(str, reasons().values()))
        changes = {Operation.BUILD, Operation.RESIZE, Operation.REBUILD}

        for guard in table.OF_SERVERS:
            if not changes.issuperset(guard.operations):
                fixed = map(re.escape, re.split("{.*?}", guard.reason))
                self.assertRegex(said, ".+".join(fixed))

    def test_each_target_is_allowed_what_the_manual_says(self):
        usual = b.host(hypervisor="QEMU", hypervisor_version=2)
        hosts = {
            f"h{n}": usual | own for n, own in enumerate(TARGETS.values())
        }
        cloud = snapshot.read(b.snapshot(hosts | {"source": usual}))
        source = cloud.fleet["source"]

        allowed = {
            (name, each): not guards.between(
                cloud, each, source, cloud.fleet[host]
            )
            for name, host in zip(TARGETS, hosts, strict=True)
            for each in table.MOVES
        }

        self.assertEqual(in_manual("Target"), allowed)

    def test_an_image_counts_as_its_flavor_would(self):
        for name, value, code in [
            ("hw_tpm_version", "1.2", "vtpm"),
            ("hw_mem_encryption", "true", "encrypted-memory"),
            ("hw_mem_encryption", "false", None),
        ]:
            built = {"image": {"properties": {name: value}}}
            cloud, server = given(server=built)

            why = guards.of_server(cloud, Operation.LIVE_MIGRATION, server)

            self.assertEqual(code, why and why.code)

    def test_a_lock_does_not_bind_an_admin(self):
        cloud, server = given(server={"locked": True})

        self.assertIsNone(guards.of_server(cloud, Operation.RESIZE, server))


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

    def test_settings_that_nova_rejects_together_are_named(self):
        sev = {"mem_encryption": "true", "firmware_type": "uefi"}
        for specs, properties, named in [
            ({"cpu_thread_policy": "isolate"}, {}, "needs pinned CPUs"),
            (
                {"cpu_thread_policy": "isolate"},
                {"cpu_policy": "dedicated"},
                "",
            ),
            ({"emulator_threads_policy": "isolate"}, {}, "needs pinned CPUs"),
            ({"cpu_policy": "mixed"}, {}, "mixed needs either"),
            ({"cpu_policy": "mixed", "cpu_dedicated_mask": "0"}, {}, ""),
            ({"cpu_dedicated_mask": "0"}, {}, "needs the CPU policy mixed"),
            ({"cpu_realtime": "yes"}, {}, "needs hw:cpu_realtime_mask"),
            ({}, {"numa_nodes": "4"}, "into 4 NUMA nodes"),
            ({}, {"locked_memory": "true"}, "needs hw:mem_page_size"),
            ({"cpu_max_cores": "2"}, {"cpu_max_cores": "4"}, "cpu_max_cores"),
            ({"cpu_max_cores": "1"}, {"cpu_cores": "2"}, "over the limit"),
            ({"tpm_model": "tpm-crb"}, {"tpm_model": "tpm-tis"}, ""),
            ({"tpm_model": "tpm-crb"}, {"tpm_version": "1.2"}, "version 2.0"),
            ({}, sev | {"machine_type": "pc"}, "q35"),
            ({}, sev, ""),
        ]:
            why = guards.of_build(flavor(**specs), image(**properties), False)

            self.assertEqual(bool(named), bool(why), (specs, properties))
            self.assertIn(named, str(why))

    def test_an_unknown_image_may_supply_what_a_flavor_lacks(self):
        threads = flavor(cpu_thread_policy="isolate")

        self.assertIsNone(guards.of_build(threads, None, False))

    def test_a_tenant_boots_a_flavor_with_no_disk_only_from_a_volume(self):
        self.assertIsNone(guards.of_build(flavor(0), None, True, True))
        self.assertEqual(
            "zero-disk", guards.of_build(flavor(0), None, False, True).code
        )
