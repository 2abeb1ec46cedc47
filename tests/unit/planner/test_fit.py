"""Which hosts can take a server, as Nova and Placement would have it."""

import testtools

from bayplan.model.errors import InvalidInput
from tests.unit import builders as b


def flavor(specs=(), **sizes):
    return {
        "f": {"vcpus": 2, "ram_mb": 1024, "extra_specs": dict(specs)} | sizes
    }


def aggregate(host, **metadata):
    name = "-".join([host, *metadata])
    return {"name": name, "hosts": [host], "metadata": metadata}


def plan(hosts, flavors=None, count=1, settings=(), **sections):
    snapshot = b.snapshot(hosts, flavors=flavors or flavor(), **sections)
    return b.plan(
        snapshot, b.manifest(w=b.group(count, "f", **dict(settings)))
    )


class FitCase(testtools.TestCase):
    def assert_takes(self, count, host, flavors=None, **more):
        """The host has room for so many servers, and not for one more."""
        for wanted, outcome in {
            count: "planned",
            count + 1: "refused",
        }.items():
            if wanted:
                found = plan({"h1": host}, flavors, wanted, **more)
                self.assertEqual(outcome, found.outcome, f"{wanted} servers")

    def assert_open(self, names, hosts, flavors=None, **sections):
        """These hosts can take a server, and the others cannot."""
        found = []
        for name in hosts:
            rest = {n: h | {"state": "down"} for n, h in hosts.items()}
            answer = plan(rest | {name: hosts[name]}, flavors, **sections)
            found += b.layout(answer).get("w", ())
        self.assertEqual(names, found)


class InventoryTest(FitCase):
    def host(self, **record):
        return b.host(64, capacity={"VCPU": record})

    def test_the_ratio_overcommits(self):
        self.assert_takes(8, self.host(total=4, allocation_ratio=4))

    def test_no_server_overcommits_a_host_by_itself(self):
        self.assert_takes(0, self.host(total=1, allocation_ratio=4))
        self.assert_takes(
            2, self.host(total=1, allocation_ratio=4, max_unit=2)
        )

    def test_the_reserve_comes_off_before_the_ratio(self):
        self.assert_takes(
            4, self.host(total=4, reserved=2, allocation_ratio=4)
        )

    def test_a_fraction_is_no_room(self):
        self.assert_takes(3, self.host(total=5, allocation_ratio=1.5))

    def test_max_unit_limits_each_server_and_not_their_sum(self):
        self.assert_takes(4, self.host(total=8, max_unit=2))
        self.assert_takes(0, self.host(total=8, max_unit=1))

    def test_min_unit(self):
        self.assert_takes(4, self.host(total=8, min_unit=2))
        self.assert_takes(0, self.host(total=8, min_unit=3))

    def test_step_size(self):
        self.assert_takes(4, self.host(total=8, step_size=2))
        self.assert_takes(0, self.host(total=8, step_size=4))

    def test_servers_and_usage_of_no_server_both_take_room(self):
        self.assert_takes(
            1,
            b.host(8),
            servers=[b.server("old", "h1", "c3")],
            allocations={"h1": {"migration": {"VCPU": 2}}},
        )

    def test_an_overfull_host_takes_nothing(self):
        self.assert_takes(0, b.host(4), servers=[b.server("old", "h1", "c8")])

    def test_being_overfull_in_a_class_not_asked_for_does_not_matter(self):
        self.assert_takes(
            4, b.host(8), allocations={"h1": {"x": {"DISK_GB": 9}}}
        )

    def test_a_moving_server_takes_room_at_both_ends(self):
        moving = b.server("old", "h1", "c2", also_on=["h2"])

        self.assert_open(["h3"], b.hosts(3, 3, 3), servers=[moving])

    def test_only_hosts_that_are_up_and_in_the_zones(self):
        hosts = {
            "h1": b.host(zone="az1", state="disabled"),
            "h2": b.host(zone="az1", state="down"),
            "h3": b.host(zone="az1"),
            "h4": b.host(zone="az2"),
            "h5": b.host(),
        }

        self.assert_open(["h3"], hosts, settings={"zones": ["az1"]})


class DemandTest(FitCase):
    disks = flavor(disk_gb=10, ephemeral_gb=8, swap_mb=1500)

    def test_root_ephemeral_and_swap_share_the_disk(self):
        self.assert_takes(2, b.host(64, capacity={"DISK_GB": 59}), self.disks)

    def test_a_root_volume_takes_no_disk(self):
        self.assert_takes(
            5,
            b.host(64, capacity={"DISK_GB": 59}),
            self.disks,
            settings={"boot_from_volume": True},
        )

    def test_a_named_resource_is_counted(self):
        fpga = flavor({"resources:CUSTOM_FPGA": "2"})

        self.assert_takes(2, b.host(64, capacity={"CUSTOM_FPGA": 5}), fpga)
        self.assert_takes(0, b.host(64), fpga)

    def test_a_bare_metal_node_needs_no_vcpus(self):
        metal = flavor(
            {
                "resources:VCPU": "0",
                "resources:MEMORY_MB": "0",
                "resources:CUSTOM_GOLD": "1",
            }
        )

        self.assert_takes(1, {"capacity": {"CUSTOM_GOLD": 1}}, metal)

    def test_required_and_forbidden_traits(self):
        hosts = {
            "h1": b.host(),
            "h2": b.host(traits=["CUSTOM_SSD"]),
            "h3": b.host(traits=["CUSTOM_SSD", "CUSTOM_OLD"]),
        }
        specs = {
            "trait:CUSTOM_SSD": "required",
            "trait:CUSTOM_OLD": "forbidden",
        }

        self.assert_open(["h2"], hosts, flavor(specs))

    def test_a_feature_needs_its_trait(self):
        able = b.host(traits=["COMPUTE_SECURITY_UEFI_SECURE_BOOT"])
        secure = flavor({"os:secure_boot": "required"})

        self.assert_open(["h2"], {"h1": b.host(), "h2": able}, secure)


class AggregatesTest(FitCase):
    hosts = b.hosts(8, 8, 8)
    tiers = (aggregate("h1", tier="1"), aggregate("h2", tier="2, 3"))

    def assert_admitted(self, names, specs, aggregates, **more):
        self.assert_open(
            names,
            self.hosts,
            flavor(specs),
            aggregates=list(aggregates),
            **more,
        )

    def test_an_extra_spec_asks_for_metadata(self):
        for requirement, names in {
            "1": ["h1"],
            "3": ["h2"],
            ">= 2": ["h2"],
            "<or> 1 <or> 2": ["h1", "h2"],
            "s!= 1": ["h2"],
            "4": [],
        }.items():
            specs = {"aggregate_instance_extra_specs:tier": requirement}
            self.assert_admitted(names, specs, self.tiers)

    def test_a_key_with_no_scope_counts_if_an_aggregate_has_it(self):
        self.assert_admitted(["h1"], {"tier": "1"}, self.tiers)

    def test_different_aggregates_may_meet_different_specs(self):
        aggregates = [*self.tiers, aggregate("h2", ssd="true")]

        self.assert_admitted(
            ["h2"], {"tier": ">= 1", "ssd": "true"}, aggregates
        )

    def test_a_cloud_without_that_filter(self):
        self.assert_admitted(
            ["h1", "h2", "h3"],
            {"tier": "1"},
            self.tiers,
            policy={"aggregate_extra_specs": False},
        )

    def test_hosts_kept_for_some_projects_take_no_others(self):
        kept = [
            aggregate("h1", filter_tenant_id="alpha, beta"),
            aggregate("h2", filter_tenant_id="alpha"),
            aggregate("h2", filter_tenant_id2="gamma"),
        ]

        self.assert_admitted(["h3"], {}, kept)
        self.assert_admitted(["h1", "h3"], {}, kept, default_project="beta")
        self.assert_admitted(["h2", "h3"], {}, kept, default_project="gamma")
        self.assert_admitted(
            ["h1", "h2", "h3"], {}, kept, policy={"tenant_isolation": False}
        )

    def test_an_isolated_aggregate_takes_only_flavors_that_ask(self):
        self.hosts = {
            name: b.host(traits=["CUSTOM_A"]) for name in ("h1", "h2")
        }
        asking = {"trait:CUSTOM_A": "required"}
        isolated = [aggregate("h1", **asking)]
        policy = {"isolated_aggregates": True}

        self.assert_admitted(["h2"], {}, isolated, policy=policy)
        self.assert_admitted(["h1", "h2"], asking, isolated, policy=policy)
        self.assert_admitted(["h1", "h2"], {}, isolated)

    def test_a_trait_from_a_prefilter_opens_no_isolated_aggregate(self):
        trait = "COMPUTE_NET_VIRTIO_PACKED"
        self.hosts = {name: b.host(traits=[trait]) for name in ("h1", "h2")}

        self.assert_admitted(
            ["h2"],
            {"hw:virtio_packed_ring": "true"},
            [aggregate("h1", **{f"trait:{trait}": "required"})],
            policy={"isolated_aggregates": True},
        )


class NamesTest(testtools.TestCase):
    def error(self, flavors, **more):
        return str(
            self.assertRaises(InvalidInput, plan, b.hosts(8), flavors, **more)
        )

    def test_a_private_flavor_serves_its_projects(self):
        found = plan(b.hosts(8), flavor(projects=["default"]))

        self.assertEqual("planned", found.outcome)

    def test_to_others_it_does_not_exist(self):
        private = flavor(projects=["alpha"])
        private["ff"] = private["f"]

        self.assertEqual("groups.w.flavor: no flavor 'f'", self.error(private))

    def test_a_flavor_by_its_id(self):
        found = plan(b.hosts(8), {"small": flavor(id="f")["f"]})

        self.assertEqual("small", found.servers[0].flavor)

    def test_a_disabled_flavor(self):
        self.assertEqual(
            "groups.w.flavor: flavor 'f' is disabled",
            self.error(flavor(disabled=True)),
        )

    def test_a_misspelt_image(self):
        self.assertEqual(
            "groups.w.image: no image 'debain'; did you mean 'debian'?",
            self.error(None, settings={"image": "debain"}, images=["debian"]),
        )

    def test_servers_outlive_their_image_and_a_disabled_flavor(self):
        found = plan(
            b.hosts(8),
            flavor(disabled=True),
            settings={"image": "gone"},
            images=["debian"],
            servers=[b.server("app/w-0", "h1", "f")],
        )

        self.assertEqual("unchanged", found.outcome)


class WarningsTest(testtools.TestCase):
    def assert_warns(self, subject, host, specs):
        found = plan({"h1": host}, flavor(specs))

        self.assertEqual("planned", found.outcome)
        (warning,) = found.warnings
        self.assertIn(f"`f` also depends on {subject},", warning)

    def test_a_plain_flavor_has_none(self):
        specs = {"hw:watchdog_action": "reset", "group_policy": "none"}

        self.assertEqual((), plan(b.hosts(8), flavor(specs)).warnings)

    def test_numa(self):
        self.assert_warns("NUMA fit", b.host(), {"hw:numa_nodes": "2"})

    def test_pci(self):
        self.assert_warns(
            "PCI devices", b.host(), {"pci_passthrough:alias": "a:1"}
        )

    def test_a_resource_of_a_nested_provider(self):
        host = b.host(capacity={"VGPU": 2}, nested_classes=["VGPU"])

        self.assert_warns(
            "nested or shared providers", host, {"resources:VGPU": "1"}
        )

    def test_a_trait_of_a_nested_provider(self):
        for wish in ("required", "forbidden"):
            self.assert_warns(
                "nested or shared providers",
                b.host(nested_traits=["CUSTOM_A"]),
                {"trait:CUSTOM_A": wish},
            )

    def test_a_key_with_no_scope_that_no_aggregate_has(self):
        self.assert_warns("the extra spec 'ssd'", b.host(), {"ssd": "true"})

    def test_a_zone_that_no_host_is_in(self):
        hosts = {"h1": b.host(zone="north")}

        found = plan(hosts, settings={"zones": ["north", "nroth"]})

        self.assertEqual(
            ("No host is in zone 'nroth'; did you mean 'north'?",),
            found.warnings,
        )
