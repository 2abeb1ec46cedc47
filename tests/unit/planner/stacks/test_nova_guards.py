"""What Nova's API turns away, a template's plan does too."""

from bayplan.formats import snapshot
from bayplan.model.errors import InvalidInput
from tests.unit.formats.heat.stacks import group, hot, of_type, ref, scaling
from tests.unit.planner.stacks.previews import (
    FLAVORS,
    PreviewTest,
    cloud,
    hosts_in,
    plan,
    running,
    server,
    ways,
)

ID = "11111111-2222-3333-4444-555555555555"
DISKLESS = {"diskless": {"vcpus": 1, "ram_mb": 512, "disk_gb": 0}}


def on_volume(flavor, volume="v", **more):
    disks = [{"volume_id": volume}]
    return server(flavor, image=None, block_device_mapping_v2=disks, **more)


class BuildTest(PreviewTest):
    def test_a_flavor_with_no_disk_needs_a_volume(self):
        where = cloud(flavors=DISKLESS)

        self.assert_refused(plan(where, hot(a=server("diskless"))), "no root")
        self.assert_fits(plan(where, hot(a=on_volume("diskless"))))

    def test_but_the_user_whom_heat_has_may_be_an_admin(self):
        template = hot(a=server("diskless"))

        found = plan(cloud(flavors=DISKLESS), template, validate=False)

        self.assert_warns(found, "no root disk")

    def test_heat_holds_even_an_admin_to_the_image_s_least_disk(self):
        images = {"debian": {"min_disk_gb": 5}}
        where = cloud(flavors=DISKLESS, known_images=images)

        found = plan(where, hot(a=server("diskless")), validate=False)

        self.assert_refused(found, "its image needs a disk of 5 GB")

    def test_a_root_volume_s_image_counts_as_its_own_would(self):
        gpu = {"properties": {"trait:CUSTOM_GPU": "required"}}
        where = cloud(images={"cuda": gpu, "big": {"min_disk_gb": 50}})

        def forms(image):
            disks = [{"image": image, "volume_size": 50}]
            volume = of_type("OS::Cinder::Volume", size=50, image=image)
            yield hot(a=server(image=None, block_device_mapping_v2=disks))
            yield hot(v=volume, a=on_volume("small", ref("v")))

        for needy, large in zip(forms("cuda"), forms("big"), strict=True):
            self.assert_refused(plan(where, needy), "CUSTOM_GPU")
            self.assert_fits(plan(where, large))

    def test_a_port_or_a_plain_volume_serves_one_server(self):
        def shared(member, **volume):
            return hot(
                p=of_type("OS::Neutron::Port", network="n"),
                v=of_type("OS::Cinder::Volume", size=1, **volume),
                w=group(2, member),
            )

        on_port = server(networks=[{"port": ref("p")}])
        on_disk = on_volume("small", ref("v"))

        self.assert_refused(plan(cloud(), shared(on_port)), "p serves one")
        self.assert_refused(plan(cloud(), shared(on_disk)), "v serves one")
        self.assert_fits(plan(cloud(), shared(on_disk, volume_type="many")))

    def test_another_project_s_flavor_is_as_one_that_does_not_exist(self):
        private = {"secret": FLAVORS["small"] | {"projects": ["other"]}}
        probe = server("secret", block_device_mapping_v2=[{"swap_size": 64}])

        for where in cloud(), cloud(flavors=private):
            error = self.assertRaises(InvalidInput, plan, where, hot(a=probe))

            self.assertEqual("a: no flavor 'secret'", str(error))

    def test_swap_is_no_larger_than_the_flavor_s(self):
        swapping = server(block_device_mapping_v2=[{"swap_size": 64}])

        self.assert_refused(plan(cloud(), hot(a=swapping)), "swap_size is 64")

    def test_without_cross_az_attach_it_is_in_its_volume_s_zone(self):
        def template(**more):
            disk = of_type("OS::Cinder::Volume", availability_zone="az2")
            return hot(v=disk, a=on_volume("small", ref("v"), **more))

        where = cloud(policy={"cross_az_attach": False})

        self.assertEqual({"a": "h3"}, hosts_in(plan(where, template())))
        self.assert_refused(
            plan(where, template(availability_zone="az1")), "across zones"
        )

    def test_a_server_group_must_be_the_project_s_own(self):
        template = hot(a=server(scheduler_hints={"group": ID}))
        own = {"id": ID, "name": "g", "policy": "affinity"}

        found, lacking, foreign = (
            plan(cloud(server_groups=groups), template)
            for groups in ([own], [], [own | {"project": "other"}])
        )

        self.assertEqual((), found.warnings)
        self.assert_refused(lacking, "no server group")
        self.assertEqual(lacking, foreign)

    def test_but_one_that_may_exist_unheard_of_is_only_named(self):
        template = hot(a=server(scheduler_hints={"group": ID}))

        unlisted = plan(cloud(), template)
        in_heat = plan(cloud(server_groups=[]), template, validate=False)

        self.assert_warns(unlisted, "no server group")
        self.assert_warns(in_heat, "no server group")

    def test_a_hint_takes_a_uuid_and_no_name(self):
        for hint in {"group": "g"}, {"different_host": "db"}:
            found = plan(cloud(), hot(a=server(scheduler_hints=hint)))

            self.assert_refused(found, "is not a UUID")

    def test_a_port_that_needs_a_device_is_named(self):
        for found in self.with_port({"binding:vnic_type": "direct"}):
            self.assert_warns(found, "devices that its ports need")

    def test_a_remote_managed_port_needs_a_host_that_has_them(self):
        remote = {"value_specs": {"binding:vnic_type": "remote-managed"}}
        for found in self.with_port(remote):
            self.assert_refused(found, "The limit is a.networks")

    def with_port(self, settings):
        port = of_type("OS::Neutron::Port", network="n", **settings)
        inline = {"network": "n", "port_extra_properties": settings}
        for network in {"port": ref("p")}, inline:
            yield plan(cloud(), hot(p=port, a=server(networks=[network])))


class MistakeTest(PreviewTest):
    def test_one_that_heat_is_certain_to_fail_refuses_the_plan(self):
        for written, words in (
            (scaling(1, server(), desired_capacity=10), "the group's limits"),
            (scaling(1, server(image=None)), "needs an image"),
            (of_type("OS::Cinder::Volume", size=0), "size: is outside"),
            (server(name=ref("absent")), "no resource 'absent'"),
        ):
            self.assert_refused(plan(cloud(), hot(a=written)), words)

    def test_one_that_heat_may_never_come_to_is_a_warning(self):
        outputs = {"outputs": {"o": {"value": ref("absent")}}}
        for template in (
            hot(a=scaling(0, server(image=None))),
            hot(sections=outputs, a=server()),
        ):
            self.assert_warns(plan(cloud(), template), "likely to refuse")

    def test_an_update_may_mend_one(self):
        old = hot(a=server(user_data_format="raw"))

        self.assert_fits(plan(cloud(), hot(a=server()), old))


class ChangeTest(PreviewTest):
    def test_a_disk_shrinks_only_by_replacement(self):
        old = hot(a=server("large"))
        replacing = hot(a=server(flavor_update_policy="REPLACE"))

        found = plan(cloud(), hot(a=server()), old)

        self.assert_refused(found, "from 20 GB to 10 GB")
        self.assertIn("Set flavor_update_policy", found.refusal.message)
        self.assertEqual({"a": "replace"}, ways(plan(cloud(), replacing, old)))

    def test_a_server_on_a_volume_has_no_disk_to_shrink(self):
        old, new = hot(a=on_volume("large")), hot(a=on_volume("small"))

        self.assertEqual({"a": "resize"}, ways(plan(cloud(), new, old)))

    def test_a_server_with_a_vtpm_is_not_rebuilt(self):
        specs = {"extra_specs": {"hw:tpm_version": "2.0"}}
        where = cloud(
            flavors={"tpm": FLAVORS["small"] | specs},
            servers=[running("a", "h1", "tpm")],
        )
        old = hot(a=server("tpm", name="a"))
        new = hot(a=server("tpm", name="a", image="new"))

        self.assert_refused(plan(where, new, old), "it has a vTPM")

    def test_only_bare_metal_keeps_an_ephemeral_disk_in_a_rebuild(self):
        def on(hypervisor):
            host = {"capacity": {"VCPU": 1, "MEMORY_MB": 512, "DISK_GB": 10}}
            hosts = {"h1": host | hypervisor}
            keeping = {"image_update_policy": "REBUILD_PRESERVE_EPHEMERAL"}
            new = hot(a=server(image="new", **keeping))
            where = snapshot.read(
                {"version": 1, "flavors": FLAVORS, "hosts": hosts}
            )
            return plan(where, new, hot(a=server()))

        self.assertEqual((), on({"hypervisor": "ironic"}).warnings)
        self.assert_refused(on({"hypervisor": "QEMU"}), "only on bare metal")
        self.assert_warns(on({}), "only on bare metal")

    def test_heat_s_rebuild_for_user_data_is_doubted(self):
        old, new = (
            hot(a=server(user_data=text, user_data_update_policy="REBUILD"))
            for text in "ab"
        )

        self.assert_warns(plan(cloud(), new, old), "in place of an image")

    def test_a_resize_goes_by_the_old_image_and_its_rebuild_by_the_new(self):
        def needing(name):
            return {"properties": {f"trait:CUSTOM_{name}": "required"}}

        def to(image, *traits):
            room = {"VCPU": 4, "MEMORY_MB": 4096, "DISK_GB": 50}
            other = {
                "capacity": room,
                "traits": [f"CUSTOM_{t}" for t in traits],
            }
            doc = {
                "version": 1,
                "flavors": FLAVORS,
                "hosts": {"h1": {"capacity": room}, "h2": other},
                "images": {"debian": needing("B"), "new": needing("C")},
                "servers": [running("a", "h1", image=needing("A"))],
            }
            new = hot(a=server("large", name="a", image=image))
            return plan(snapshot.read(doc), new, hot(a=server(name="a")))

        self.assert_fits(to("debian", "A"))
        self.assert_refused(to("debian", "B"), "CUSTOM_A")
        self.assert_fits(to("new", "A", "C"))
        self.assert_refused(to("new", "A"), "CUSTOM_C")
        self.assert_refused(to("new", "C"), "CUSTOM_A")

    def test_a_replacement_cannot_have_the_original_s_volume(self):
        def template(data, image="debian"):
            volume = of_type("OS::Cinder::Volume", size=1, image=image)
            own = on_volume("small", ref("v"), user_data=data)
            return hot(v=volume, a=own)

        old = template("old")

        self.assert_refused(plan(cloud(), template("new"), old), "still has v")
        self.assert_fits(plan(cloud(), template("new", "rocky"), old))

    def test_a_locked_server_is_renamed_but_not_otherwise_changed(self):
        where = cloud(servers=[running("a", "h1", locked=True)])
        old = hot(a=server(name="a"))

        self.assert_fits(plan(where, hot(a=server(name="b")), old))
        for more in {"metadata": {"k": "v"}}, {"key_name": "k"}:
            new = hot(a=server(name="a", **more))
            self.assert_refused(plan(where, new, old), "it is locked")
        self.assert_refused(plan(where, hot(), old), "it is locked")

    def test_a_resize_stays_in_the_default_zone_that_it_was_built_in(self):
        where = cloud(hosts=4, policy={"default_schedule_zone": "az2"})

        found = plan(where, hot(a=server("large")), hot(a=server()))

        self.assertEqual({"a": "h4"}, hosts_in(found))

    def test_a_paused_server_is_renamed_but_not_resized(self):
        where = cloud(servers=[running("a", "h1", state="paused")])
        old = hot(a=server(name="a"))

        self.assert_fits(plan(where, hot(a=server(name="b")), old))
        self.assert_refused(
            plan(where, hot(a=server("large", name="a")), old), "paused"
        )

    def test_one_that_was_resized_by_hand_has_the_flavor_already(self):
        where = cloud(servers=[running("a", "h1", "large")])
        old, new = (hot(a=server(f, name="a")) for f in ("small", "large"))

        self.assert_warns(plan(where, new, old), "has that flavor already")

    def test_an_affinity_group_cannot_resize_away_from_its_host(self):
        def template(flavor):
            member = server(flavor, scheduler_hints={"group": ref("g")})
            together = of_type("OS::Nova::ServerGroup", policies=["affinity"])
            return hot(g=together, a=member, b=member)

        old, new = template("small"), template("large")
        staying = cloud(room=8, policy={"allow_resize_to_same_host": True})

        found = plan(cloud(room=8), new, old)

        self.assert_refused(found, "server-group:g")
        self.assertEqual((), found.drift)
        self.assertEqual(
            hosts_in(plan(staying, old)), hosts_in(plan(staying, new, old))
        )
