"""Nova's filters, prefilters and quota drivers, as a cloud sets them."""

import testtools

from bayplan.formats import snapshot as snapshot_format
from bayplan.model.moves import MoveOptions
from bayplan.model.policy import STOCK_FILTERS
from bayplan.planner import moves, verify
from tests.unit import builders as b
from tests.unit.planner.test_fit import aggregate, flavor
from tests.unit.planner.update.story import UpdateCase, app

UNIFIED = "nova.quota.UnifiedLimitsDriver"


def nova(*filters, **options):
    return {"filters": [*STOCK_FILTERS, *filters], **options}


def drain(snapshot, host="h1"):
    cloud = snapshot_format.read(snapshot)
    return moves.drain(cloud, [host], b.endless(), MoveOptions())


class SchedulerCase(testtools.TestCase):
    def given(self, policy, specs=(), image=None, hosts=None, **sections):
        if image is not None:
            sections["images"] = {"os": {"properties": image}}
        self.snapshot = b.snapshot(
            hosts or b.hosts(8, 8, 8),
            flavors=flavor(specs),
            policy=policy,
            **sections,
        )

    def manifest(self, count=1, **more):
        return b.manifest(w=b.group(count, "f", image="os", **more))

    def plan(self, count=1, **more):
        return b.plan(self.snapshot, self.manifest(count, **more))

    def assert_open(self, *names, **more):
        """The planner and the verifier each allow these hosts, and no more."""
        hosts, planned, verified = self.snapshot["hosts"], [], []
        manifest = self.manifest(**more)
        cloud, deployment = b.read(self.snapshot, manifest)
        for name in hosts:
            rest = {n: h | {"state": "down"} for n, h in hosts.items()}
            alone = self.snapshot | {"hosts": rest | {name: hosts[name]}}
            planned += b.layout(b.plan(alone, manifest, True)).get("w", ())
            plan = b.plan_to(cloud, deployment, {"w": [name]})
            if not verify.faults(cloud, deployment, plan):
                verified.append(name)
        self.assertEqual((list(names), list(names)), (planned, verified))

    def assert_takes(self, count):
        outcomes = self.plan(count).outcome, self.plan(count + 1).outcome
        self.assertEqual(("planned", "refused"), outcomes)

    def unjudged(self, count=1, **more):
        return " ".join(self.plan(count, **more).warnings)


class DefaultsTest(SchedulerCase):
    kept = (aggregate("h1", filter_tenant_id="alpha"), aggregate("h1", a="1"))
    specs = (("aggregate_instance_extra_specs:a", "1"),)

    def test_stock_nova_ignores_aggregates(self):
        self.given(nova(), self.specs, aggregates=list(self.kept))
        self.assert_open("h1", "h2", "h3")

    def test_a_snapshot_that_lists_no_filters_means_both_of_the_old(self):
        self.given({}, self.specs, aggregates=list(self.kept))
        self.assert_open()
        self.snapshot["policy"] = {"tenant_isolation": False}
        self.assert_open("h1")

    def test_a_listed_filter_reads_every_key_with_no_scope(self):
        self.given(nova("AggregateInstanceExtraSpecsFilter"), {"ssd": "true"})
        self.assert_open()


class FiltersTest(SchedulerCase):
    def test_a_host_takes_only_so_many_servers(self):
        self.given(
            nova("NumInstancesFilter", max_instances_per_host=2),
            servers=[b.server("old", "h1")],
            allocations={"h2": {"orphan": {"VCPU": 1}}},
            holds=[
                b.hold(b.manifest(name="x", g=b.group()), b.slot("g", "h3"))
            ],
        )
        self.assert_takes(4)
        refusal = self.plan(5).refusal
        self.assertIn("limit is max_instances_per_host", refusal.message)
        self.assertIn("Free 1 server slot on", str(refusal.fixes))

        cloud, deployment = b.read(self.snapshot, self.manifest(2))
        crowded = b.plan_to(cloud, deployment, {"w": ["h1", "h1"]})
        self.assertIn(
            "h1 would be short of instances",
            verify.faults(cloud, deployment, crowded),
        )

    def test_the_lowest_of_its_aggregates_limits_a_host(self):
        self.given(
            nova("AggregateNumInstancesFilter", max_instances_per_host=1),
            aggregates=[
                aggregate("h1", max_instances_per_host="3"),
                aggregate("h1", max_instances_per_host="2", other=""),
                aggregate("h2", max_instances_per_host="many"),
            ],
        )
        self.assert_takes(4)

    def test_a_drain_counts_servers_too(self):
        servers = [b.server(f"s{n}", f"h{n // 2 + 1}") for n in range(3)]
        for most, outcome in {2: "partial", 3: "planned"}.items():
            policy = nova("NumInstancesFilter", max_instances_per_host=most)
            self.given(policy, hosts=b.hosts(8, 8), servers=servers)
            self.assertEqual(outcome, drain(self.snapshot).outcome)

    def test_an_aggregate_may_be_kept_for_some_flavors(self):
        self.given(
            nova("AggregateTypeAffinityFilter"),
            aggregates=[
                aggregate("h1", instance_type="c1, f"),
                aggregate("h2", instance_type="c1"),
            ],
        )
        self.assert_open("h1", "h3")

    def test_the_prefilter_confines_a_project_and_keeps_nobody_out(self):
        policy = nova(limit_tenants_to_placement_aggregate=True)
        given = [
            aggregate("h1", filter_tenant_id2="alpha"),
            aggregate("h2", filter_tenant_id="alpha,beta"),
        ]
        self.given(policy, aggregates=given, default_project="alpha")
        self.assert_open("h1")
        self.given(policy, aggregates=given, default_project="beta")
        self.assert_open("h1", "h2", "h3")
        policy["placement_aggregate_required_for_tenants"] = True
        self.assert_open()

    def test_capabilities_count_where_an_api_shows_them(self):
        hosts = {
            "h1": b.host(hypervisor="QEMU", cpu_info={"vendor": "AMD"}),
            "h2": b.host(4, hypervisor="QEMU", cpu_info={"vendor": "Intel"}),
            "h3": b.host(hypervisor="ironic", cpu_info={"arch": "x86_64"}),
        }
        for key, requirement, names in (
            ("hypervisor_type", "QEMU", ["h1", "h2"]),
            ("capabilities:cpu_info:vendor", "AMD", ["h1"]),
            ("capabilities:vcpus_total", ">= 5", ["h1", "h3"]),
            ("capabilities:host", "<or> h2 <or> h3", ["h2", "h3"]),
        ):
            self.given(nova(), {key: requirement}, hosts=hosts)
            self.assert_open(*names)
            self.assertEqual("", self.unjudged())
        self.snapshot["policy"] = {"filters": []}
        self.assert_open("h1", "h2", "h3")

    def test_a_server_group_needs_its_filter_or_weigher(self):
        for kind, policy in {
            "anti-affinity": {"filters": ["ServerGroupAffinityFilter"]},
            "soft-affinity": nova(weight_classes=["a.RAMWeigher"]),
        }.items():
            group = {"name": "g", "policy": kind, "members": ["old"]}
            self.given(
                policy, server_groups=[group], servers=[b.server("old", "h1")]
            )
            self.assert_open(server_group="g")
            self.assertEqual("refused", drain(self.snapshot).outcome)


class ImagesTest(SchedulerCase):
    def test_an_image_may_require_a_trait_and_so_enter_an_aggregate(self):
        asking = {"trait:CUSTOM_A": "required"}
        self.given(
            nova(isolated_aggregates=True),
            image=asking,
            hosts={"h1": b.host(), "h2": b.host(traits=["CUSTOM_A"])},
            aggregates=[aggregate("h2", **asking)],
        )
        self.assert_open("h2")

    def test_a_server_takes_its_images_needs_with_it(self):
        image = {"properties": {"trait:CUSTOM_A": "required"}}
        able = b.host(traits=["CUSTOM_A"])
        self.given(
            nova(),
            hosts={"h1": able, "h2": b.host(), "h3": able},
            servers=[b.server("old", "h1", image=image), b.server("x", "h2")],
        )
        self.assertEqual(["h3"], [m.host for m in drain(self.snapshot).moves])

    def test_an_image_may_pin_cpus(self):
        hosts = {"h1": b.host(), "h2": b.host(capacity={"PCPU": 4})}
        self.given(nova(), image={"hw_cpu_policy": "dedicated"}, hosts=hosts)
        self.assert_open("h2")
        self.assert_takes(2)

    def test_architecture_and_hypervisor(self):
        hosts = {
            "h1": b.host(traits=["HW_ARCH_X86_64"], hypervisor="QEMU"),
            "h2": b.host(cpu_info={"arch": "aarch64"}, hypervisor="QEMU"),
            "h3": b.host(cpu_info={"arch": "x86_64"}, hypervisor="ironic"),
        }
        for image, names in (
            ({"architecture": "AMD64"}, ["h1", "h3"]),
            ({"hw_architecture": "aarch64"}, ["h2"]),
            ({"hypervisor_type": "kvm"}, ["h1", "h2"]),
            ({}, ["h1", "h2", "h3"]),
        ):
            self.given(nova(), image=image, hosts=hosts)
            self.assert_open(*names)
        policy = nova(image_properties_default_architecture="aarch64")
        self.given(policy, image={}, hosts=hosts)
        self.assert_open("h2")

    def test_an_aggregate_may_be_kept_for_some_images(self):
        kept = [
            aggregate("h1", os_distro="a,b"),
            aggregate("h2", os_distro="a"),
        ]
        policy = nova("AggregateImagePropertiesIsolation")
        self.given(policy, image={"os_distro": "b"}, aggregates=kept)
        self.assert_open("h1", "h3")
        policy["aggregate_image_properties_isolation_namespace"] = "ours"
        self.assert_open("h1", "h2", "h3")

    def test_isolated_hosts(self):
        policy = nova(
            "IsolatedHostsFilter", isolated_hosts="h1", isolated_images="i1"
        )
        self.given(policy, image={"id": "i1"})
        self.assert_open("h1")
        self.given(policy, image={"id": "i2"})
        self.assert_open("h2", "h3")
        policy["restrict_isolated_hosts_to_isolated_images"] = False
        self.assert_open("h1", "h2", "h3")

    def test_prefilters_turn_a_format_and_devices_into_traits(self):
        hosts = {
            "h1": b.host(traits=["COMPUTE_IMAGE_TYPE_QCOW2"]),
            "h2": b.host(traits=["COMPUTE_STORAGE_BUS_SCSI"]),
        }
        image = {"disk_format": "qcow2", "hw_disk_bus": "scsi"}
        policy = nova(query_placement_for_image_type_support=True)
        self.given(policy, image=image, hosts=hosts)
        self.assert_open("h1")
        self.assert_open("h1", "h2", boot_from_volume=True)
        self.given(nova(image_metadata_prefilter=True), (), image, hosts)
        self.assert_open("h2")
        image["hw_viommu_model"] = "intel"
        self.assert_open("h1", "h2")


class NotJudgedTest(SchedulerCase):
    def test_filters_that_cannot_matter_are_not_named(self):
        quiet = "JsonFilter", "NUMATopologyFilter", "IsolatedHostsFilter"
        self.given(nova(*quiet, "IoOpsFilter", "RetryFilter", "BayplanFilter"))
        self.assertEqual("", self.unjudged())

    def test_those_that_can_are(self):
        for name, policy, specs in (
            ("BlazarFilter", nova("BlazarFilter"), {}),
            ("AggregateRamFilter", nova("AggregateRamFilter"), {}),
            ("MetricsFilter", nova("MetricsFilter"), {}),
            ("IoOpsFilter", nova("IoOpsFilter", max_io_ops_per_host=1), {}),
            ("ComputeCapabilitiesFilter", nova(), {"free_ram_mb": ">= 9"}),
            ("image's devices", nova(image_metadata_prefilter=True), {}),
        ):
            self.given(policy, specs)
            self.assertIn(name, self.unjudged(2))

    def test_a_move_may_be_bound_by_the_hints_of_its_boot(self):
        self.given(nova("SameHostFilter"), servers=[b.server("old", "h1")])
        self.assertIn("SameHostFilter", drain(self.snapshot).warnings[0])


class PrefiltersTest(SchedulerCase):
    def test_a_remote_managed_port_moves_only_to_a_host_that_has_them(self):
        able = b.host(traits=["COMPUTE_REMOTE_MANAGED_PORTS"])
        server = {"name": "s", "host": "h1", "flavor": "f"}
        self.given(
            nova(),
            hosts={"h1": able, "h2": b.host(), "h3": able},
            servers=[server | {"devices": ["remote-managed-port"]}],
        )

        plan = drain(self.snapshot)

        self.assertEqual(["h3"], [move.host for move in plan.moves])
        self.assertIn("the PCI devices", " ".join(plan.warnings))

    def test_a_host_without_the_owner_s_trait_is_named_if_others_have_it(self):
        owned = b.host(traits=["OWNER_NOVA"], state="down")
        self.given(nova(), hosts={"h1": b.host()})
        self.assertEqual("", self.unjudged())

        self.given(nova(), hosts={"h1": b.host(), "h2": owned})
        self.assertIn("OWNER_NOVA", self.unjudged())


class ReleasesTest(SchedulerCase):
    def test_an_old_release_does_not_show_what_the_default_zone_pinned(self):
        self.given(
            nova(default_schedule_zone="a"),
            hosts={"h1": b.host(zone="a"), "h2": b.host(zone="b")},
            servers=[b.server("old", "h1")],
            compute_microversion="2.95",
        )
        self.assertIn(
            "may have pinned", " ".join(drain(self.snapshot).warnings)
        )
        self.snapshot["compute_microversion"] = "2.96"
        self.assertEqual((), drain(self.snapshot).warnings)

    def test_a_tpm_needs_only_the_traits_that_this_release_has(self):
        version, model = "COMPUTE_SECURITY_TPM_2_0", "COMPUTE_SECURITY_TPM_TIS"
        hosts = {"h1": b.host(traits=[version]), "h2": b.host()}
        self.given(nova(), {"hw:tpm_version": "2.0"}, hosts=hosts)
        self.assert_open("h1")
        hosts["h2"]["traits"] = [version, model]
        self.assert_open("h2")
        self.snapshot["compute_microversion"] = "2.103"
        self.assert_open()

    def test_a_release_ignores_the_features_that_came_after_it(self):
        trait = "COMPUTE_SOUND_MODEL_VIRTIO"
        image = {"hw_sound_model": "virtio"}
        self.given(nova(), image=image, compute_microversion="2.103")
        self.assert_open()
        self.snapshot["compute_microversion"] = "2.96"
        self.assert_open("h1", "h2", "h3")
        self.assertIn(trait, self.unjudged())
        image[f"trait:{trait}"] = "required"
        self.assert_open()

    def test_with_no_pcpu_anywhere_pinned_cpus_come_from_vcpu(self):
        self.given(nova(), {"hw:cpu_policy": "dedicated"}, hosts=b.hosts(4))
        self.assert_takes(2)
        self.assertIn("NUMA fit", self.unjudged())
        self.snapshot["policy"]["disable_fallback_pcpu_query"] = True
        self.assert_open()

    def test_an_allocation_shows_a_root_volume_behind_an_image(self):
        self.snapshot = b.snapshot(
            {name: b.host(capacity={"DISK_GB": 10}) for name in ("h1", "h2")},
            flavors=flavor(disk_gb=80),
            servers=[b.server("old", "h1", "f")],
            allocations={"h1": {"old": {"VCPU": 2, "MEMORY_MB": 1024}}},
        )
        self.assertEqual("planned", drain(self.snapshot).outcome)


class QuotaTest(SchedulerCase):
    def given_used(self, policy, **server):
        old = b.server("old", "h1", "c2", project="default") | server
        self.given(policy, servers=[old], quota={"VCPU": 4})

    def test_a_soft_deleted_server_counts_only_in_placement(self):
        self.given_used(nova(), state="soft-delete")
        self.assert_takes(2)
        self.snapshot["policy"]["count_usage_from_placement"] = True
        self.assert_takes(1)

    def test_an_offloaded_server_counts_except_in_placement(self):
        self.given_used(nova(), state="shelved_offloaded", host=None)
        self.assert_takes(1)
        self.snapshot["policy"]["quota_driver"] = UNIFIED
        self.assert_takes(2)

    def test_unified_limits_tell_pinned_cpus_from_shared(self):
        policy = nova(quota_driver=UNIFIED)
        self.given(
            policy,
            {"hw:cpu_policy": "dedicated"},
            hosts={"h1": b.host(capacity={"PCPU": 16})},
            quota={"VCPU": 2, "PCPU": 6},
        )
        self.assert_takes(3)
        policy["unified_limits_count_pcpu_as_vcpu"] = True
        self.assert_takes(3)
        self.assertIn("the last of the VCPU quota", self.unjudged())

    def test_unified_limits_may_count_a_server_group_s_deleted_members(self):
        self.given(
            nova(),
            server_groups=[{"name": "g", "policy": "affinity"}],
            quota={"server_group_members": 3},
        )
        self.assertEqual("", self.unjudged(server_group="g"))

        self.snapshot["policy"]["quota_driver"] = UNIFIED

        self.assertIn("deleted servers", self.unjudged(server_group="g"))
        self.assertEqual("", self.unjudged())

    def test_pinned_cpus_in_use_may_count_against_shared_ones(self):
        policy = nova(quota_driver=UNIFIED)
        self.snapshot = b.snapshot(
            {"h1": b.host(capacity={"PCPU": 16})},
            flavors=flavor()
            | {"p": flavor({"hw:cpu_policy": "dedicated"})["f"]},
            servers=[b.server("old", "h1", "p", project="default")],
            quota={"VCPU": 4},
            policy=policy,
        )
        self.assert_takes(2)
        policy["unified_limits_count_pcpu_as_vcpu"] = True
        self.assert_takes(1)


class RebuildTest(UpdateCase):
    def given_image(self, properties, *filters, **options):
        self.given(
            app(1),
            "h1",
            hosts={
                "h1": b.host(cpu_info={"arch": "x86_64"}),
                "h2": b.host(traits=["CUSTOM_A"]),
            },
            aggregates=[aggregate("h1", os_distro="a")],
            images={"one": {}, "two": {"properties": properties}},
            policy=nova(*filters, **options),
        )

    def test_a_server_is_replaced_if_its_host_cannot_take_the_new_image(self):
        new = app(1, image="two")
        self.given_image({})
        self.assertEqual(["rebuild w-0"], self.told(new))
        rebuild = self.found

        for properties, *filters in (
            [{"trait:CUSTOM_A": "required"}],
            [{"hw_architecture": "aarch64"}],
            [{"os_distro": "b"}, "AggregateImagePropertiesIsolation"],
            [{"id": "i2"}, "IsolatedHostsFilter"],
        ):
            self.given_image(
                properties, *filters, isolated_hosts="h2", isolated_images="i2"
            )
            self.assertEqual("replace", self.changes(new)["w-0"][0])
            self.assertEqual(["h2"], [s.host for s in self.found.servers])
            faults = verify.faults(*b.read(self.snapshot, new), rebuild)
            self.assertIn("app/w-0: h1 ", " ".join(faults))

    def test_prefilters_do_not_apply_to_a_rebuild(self):
        self.given_image(
            {"hw_disk_bus": "scsi"}, image_metadata_prefilter=True
        )
        self.assertEqual(["rebuild w-0"], self.told(app(1, image="two")))


class ResizeTest(UpdateCase):
    def test_a_resize_stays_on_its_host_only_if_nova_allows(self):
        self.given(app(1), "h1", hosts=b.hosts(6), policy=nova())
        self.assertEqual("refused", self.plan(app(1, flavor="c4")).outcome)

        self.snapshot["policy"]["allow_resize_to_same_host"] = True
        told = self.told(app(1, flavor="c4"))
        self.assertEqual(["resize w-0", "[confirm w-0]"], told)
        # Both flavors take room until it is confirmed.
        self.assertEqual("refused", self.plan(app(1, flavor="c5")).outcome)

    def test_members_of_a_server_group_are_resized_where_they_are(self):
        for kind, places in {
            "anti-affinity": ("h1", "h2"),
            "affinity": ("h1", "h1"),
        }.items():
            members = ["app/w-0", "app/w-1"]
            self.given(
                app(server_group="g"),
                *places,
                hosts=b.hosts(8, 8),
                policy=nova(allow_resize_to_same_host=True),
                server_groups=[
                    {"name": "g", "policy": kind, "members": members}
                ],
            )
            self.told(app(flavor="c3", server_group="g"))
            self.assertEqual(places, tuple(s.host for s in self.found.servers))

    def test_unified_limits_count_both_flavors_during_a_resize(self):
        self.given(app(1), "h1", policy=nova(), quota={"VCPU": 5})
        self.told(app(1, flavor="c4"))

        self.snapshot["policy"]["quota_driver"] = UNIFIED
        self.assertEqual("refused", self.plan(app(1, flavor="c4")).outcome)
        self.told(app(1, flavor="c3"))
