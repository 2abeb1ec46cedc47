"""What a flavor asks of a host. The answers are Nova's own."""

import testtools

from bayplan.model import extra_specs
from bayplan.model.flavor import Flavor
from bayplan.model.resources import MAX_AMOUNT


def demand(specs=(), boot_from_volume=False, **sizes):
    flavor = Flavor("f", 4, 2048, extra_specs=dict(specs), **sizes)
    return flavor.demand(boot_from_volume)


def cpus(specs):
    resources = demand(specs).resources
    return resources.get("VCPU", 0), resources.get("PCPU", 0)


class ResourcesTest(testtools.TestCase):
    def test_a_flavor_without_disks_asks_for_none(self):
        self.assertEqual({"VCPU": 4, "MEMORY_MB": 2048}, demand().resources)

    def test_disks_add_up_and_swap_is_rounded_up(self):
        found = demand(disk_gb=10, ephemeral_gb=3, swap_mb=1025)

        self.assertEqual(15, found.resources["DISK_GB"])

    def test_booting_from_a_volume_saves_only_the_root_disk(self):
        found = demand((), True, disk_gb=10, ephemeral_gb=3, swap_mb=1024)

        self.assertEqual(4, found.resources["DISK_GB"])

    def test_a_named_disk_stands_even_on_a_volume(self):
        found = demand({"resources:DISK_GB": "7"}, True, disk_gb=10)

        self.assertEqual(7, found.resources["DISK_GB"])

    def test_a_bare_metal_flavor_is_charged_for_what_it_zeroes(self):
        found = demand(
            {
                "resources:VCPU": "0",
                "resources:MEMORY_MB": "0",
                "resources:CUSTOM_GOLD": "1",
            }
        )

        self.assertEqual({"CUSTOM_GOLD": 1}, found.resources)
        self.assertEqual(
            {"CUSTOM_GOLD": 1, "VCPU": 4, "MEMORY_MB": 2048, "instances": 1},
            found.charge,
        )

    def test_numbered_groups_are_added_in(self):
        found = demand({"resources:VGPU": "1", "resources_x:VGPU": "2"})

        self.assertEqual(3, found.resources["VGPU"])
        self.assertEqual((), found.unjudged)

    def test_what_nova_cannot_read_is_skipped(self):
        found = demand(
            {
                "resources:VCPU": "two",
                "resources:VGPU": "-1",
                "resources:vcpu": "2",
                "trait:CUSTOM_SSD": "yes",
            }
        )

        self.assertEqual(demand(), found)

    def test_a_huge_amount_stays_just_too_large(self):
        found = demand({"resources:VGPU": "9" * 30})

        self.assertEqual(MAX_AMOUNT + 1, found.resources["VGPU"])

    def test_persistent_memory_is_counted_by_label(self):
        resources = demand({"hw:pmem": "4GB, 4GB,small-1"}).resources

        self.assertEqual(2, resources["CUSTOM_PMEM_NAMESPACE_4GB"])
        self.assertEqual(1, resources["CUSTOM_PMEM_NAMESPACE_SMALL_1"])

    def test_encrypted_memory_takes_a_context(self):
        resources = demand({"hw:mem_encryption": "True"}).resources

        self.assertEqual(1, resources["MEM_ENCRYPTION_CONTEXT"])


class PinningTest(testtools.TestCase):
    def test_dedicated_cpus_are_pcpus(self):
        self.assertEqual((0, 4), cpus({"hw:cpu_policy": "dedicated"}))

    def test_named_pcpus_replace_the_vcpus(self):
        self.assertEqual((0, 4), cpus({"resources:PCPU": "4"}))

    def test_the_policy_overrides_named_amounts(self):
        named = {"resources:VCPU": "0", "resources:PCPU": "1"}

        self.assertEqual((0, 4), cpus(named | {"hw:cpu_policy": "dedicated"}))

    def test_an_isolated_emulator_takes_one_more_only_if_pinned(self):
        specs = {"hw:emulator_threads_policy": "isolate"}

        self.assertEqual((4, 0), cpus(specs))
        self.assertEqual((0, 5), cpus(specs | {"hw:cpu_policy": "dedicated"}))

    def test_a_mask_divides_mixed_cpus(self):
        for mask, pinned in {"0-1": 2, "^0": 3, "0-3,^2": 3, "3": 1}.items():
            specs = {"hw:cpu_policy": "mixed", "hw:cpu_dedicated_mask": mask}

            self.assertEqual((4 - pinned, pinned), cpus(specs), mask)

    def test_realtime_cpus_are_the_pinned_ones(self):
        specs = {"hw:cpu_policy": "mixed", "hw:cpu_realtime": "yes"}

        self.assertEqual((0, 4), cpus(specs))
        self.assertEqual((1, 3), cpus(specs | {"hw:cpu_realtime_mask": "^0"}))


class TraitsTest(testtools.TestCase):
    def assert_requires(self, specs, *traits):
        self.assertEqual(set(traits), demand(specs).required_traits)

    def test_named_traits(self):
        found = demand({"trait:A": "required", "trait:B": "forbidden"})

        self.assertEqual({"A"}, found.required_traits)
        self.assertEqual({"B"}, found.forbidden_traits)

    def test_isolated_threads_forbid_hyperthreading(self):
        found = demand({"hw:cpu_thread_policy": "isolate"})

        self.assertEqual({"HW_CPU_HYPERTHREADING"}, found.forbidden_traits)

    def test_features_that_need_one_trait(self):
        for spec, trait in {
            "accel:device_profile=fpga": "COMPUTE_ACCELERATORS",
            "hw:cpu_thread_policy=require": "HW_CPU_HYPERTHREADING",
            "hw:ephemeral_encryption=on": "COMPUTE_EPHEMERAL_ENCRYPTION",
            "hw:maxphysaddr_mode=emulate": "COMPUTE_ADDRESS_SPACE_EMULATED",
            "hw:maxphysaddr_mode=passthrough": (
                "COMPUTE_ADDRESS_SPACE_PASSTHROUGH"
            ),
            "hw:mem_encryption=true": "HW_CPU_X86_AMD_SEV",
            "hw:pci_numa_affinity_policy=socket": (
                "COMPUTE_SOCKET_PCI_NUMA_AFFINITY"
            ),
            "hw:sound_model=virtio": "COMPUTE_SOUND_MODEL_VIRTIO",
            "hw:virtio_packed_ring=True": "COMPUTE_NET_VIRTIO_PACKED",
            "os:secure_boot=required": "COMPUTE_SECURITY_UEFI_SECURE_BOOT",
        }.items():
            self.assert_requires([spec.split("=")], trait)

    def test_features_that_are_off_need_nothing(self):
        found = demand(
            {
                "hw:ephemeral_encryption": "false",
                "hw:ephemeral_encryption_format": "luks",
                "hw:mem_encryption": "no",
                "hw:sound_model": "ac97",
                "hw:tpm_secret_security": "host",
                "hw:virtio_packed_ring": "0",
                "os:secure_boot": "optional",
            }
        )

        self.assertEqual(demand(), found)

    def test_a_tpm_needs_its_version_model_and_security(self):
        self.assert_requires(
            {"hw:tpm_version": "1.2"},
            "COMPUTE_SECURITY_TPM_1_2",
            "COMPUTE_SECURITY_TPM_TIS",
            "COMPUTE_SECURITY_TPM_SECRET_SECURITY_USER",
        )
        self.assert_requires(
            {
                "hw:tpm_version": "2.0",
                "hw:tpm_model": "tpm-crb",
                "hw:tpm_secret_security": "host",
            },
            "COMPUTE_SECURITY_TPM_2_0",
            "COMPUTE_SECURITY_TPM_CRB",
            "COMPUTE_SECURITY_TPM_SECRET_SECURITY_HOST",
        )

    def test_encryption_needs_its_kind(self):
        self.assert_requires(
            {
                "hw:mem_encryption": "true",
                "hw:mem_encryption_model": "amd-sev-es",
                "hw:ephemeral_encryption": "true",
                "hw:ephemeral_encryption_format": "luks",
            },
            "HW_CPU_X86_AMD_SEV_ES",
            "COMPUTE_EPHEMERAL_ENCRYPTION",
            "COMPUTE_EPHEMERAL_ENCRYPTION_LUKS",
        )

    def test_what_cannot_be_judged_is_named(self):
        for spec, subject in {
            "accel:device_profile=fpga": "accelerators",
            "hw:cpu_policy=dedicated": "NUMA fit",
            "hw:mem_page_size=large": "huge pages",
            "hw:numa_nodes=2": "NUMA fit",
            "hw:pmem=4GB": "NUMA fit",
            "pci_passthrough:alias=gpu:1": "PCI devices",
        }.items():
            self.assertEqual((subject,), demand([spec.split("=")]).unjudged)


class OperatorsTest(testtools.TestCase):
    def test_each_operator(self):
        for requirement, meets, fails in (
            ("gold", "gold", "Gold"),
            ("", "", "gold"),
            ("= 2", "3", "1"),
            ("== 2", "2.0", "3"),
            ("!= 2", "3", "2.0"),
            (">= 10", "10", "9"),
            ("<= 10", "9", "many"),
            ("s== a", "a", "b"),
            ("s!= a", "b", "a"),
            ("s< b", "a", "b"),
            ("s<= b", "b", "c"),
            ("s> 10", "9", "10"),
            ("s>= b", "b", "a"),
            ("<in> gcc", "new-gcc-14", "clang"),
            ("<all-in> aes mmx", "mmx+aes", "aes"),
            ("<or> ssd <or> nvme", "nvme", "<or>"),
            # Operators of oslo's that Nova does not have.
            ("> 2", "> 2", "3"),
            ("<range-in> [ 1 3 ]", "<range-in> [ 1 3 ]", "2"),
        ):
            self.assertTrue(
                extra_specs.matches(meets, requirement), requirement
            )
            self.assertFalse(
                extra_specs.matches(fails, requirement), requirement
            )

    def test_an_operator_with_no_operand_matches_nothing(self):
        for operator in (">=", "<in>", "<all-in>", "<or>"):
            self.assertFalse(extra_specs.matches(operator, operator))
