"""What a stack's images and ports ask of a host."""

import time
import uuid

from bayplan.model import stack_record
from bayplan.service.heat.manager import StackManager
from bayplan.service.heat.stack_records import ResourceList
from bayplan.service.heat.stack_search import StackRequest, StackSearch
from tests.unit import builders as b
from tests.unit.executor.rig import PROJECT
from tests.unit.executor.with_resources import FurnishedCase
from tests.unit.service.heat.test_stacks import StackCase, server, template
from tests.unit.service.story import cloud_doc

GPU = {"trait:CUSTOM_GPU": "required"}


class GlanceTest(FurnishedCase):
    def setUp(self):
        super().setUp()
        self.start()
        self.nova.access.add_image("cuda", None, visibility="public", **GPU)
        self.bundle = template(s=server(flavor="c1", image="cuda"))
        self.deadline = time.monotonic() + 60

    def test_the_engine_reads_the_images_of_a_stack_that_heat_makes(self):
        key = stack_record.key_of(PROJECT, "shop")
        subject = StackRequest("id", key, self.bundle, None, ResourceList({}))
        found = StackSearch(self.rig.planner, subject, self.deadline).answer()
        _, placement = found.placed
        self.assertIn("image's CUSTOM_GPU", placement.plan.refusal.message)

    def test_and_those_of_a_template_that_is_only_planned(self):
        rig = self.rig
        stacks = StackManager(rig.region, rig.planner, None, rig.tracker)
        plan = stacks.preview(PROJECT, "s", self.bundle, None, self.deadline)
        self.assertIn("image's CUSTOM_GPU", plan.refusal.message)

    def test_a_volume_that_exists_counts_only_for_its_own_project(self):
        def refusal(owner):
            volume = self.project_resources.add_volume(
                owner, volume_image_metadata=GPU
            )
            self.project_resources.volumes[key := str(uuid.uuid4())] = volume
            disks = [{"volume_id": key}]
            one = server(flavor="c1", block_device_mapping_v2=disks)
            del one["properties"]["image"]
            rig = self.rig
            stacks = StackManager(rig.region, rig.planner, None, rig.tracker)
            bundle = template(s=one)
            return stacks.preview(
                PROJECT, "s", bundle, None, self.deadline
            ).refusal

        self.assertIn("image's CUSTOM_GPU", refusal(PROJECT).message)
        self.assertIsNone(refusal("another"))


class RebuildTest(StackCase):
    def test_heat_cannot_rebuild_a_server_whose_host_does_not_suit(self):
        images = {"debian": {}, "rocky": {}, "cuda": {"properties": GPU}}
        self.start(cloud_doc(images=images))
        self.create(template(s=server()))

        refusal = self.begin(template(s=server(image="cuda")))["refusal"]

        self.assertIn("without CUSTOM_GPU", refusal["message"])
        self.assertIsNone(
            self.begin(template(s=server(image="rocky")))["refusal"]
        )


class DevicesTest(FurnishedCase):
    def test_an_update_reads_the_ports_of_a_server_that_heat_resizes(self):
        self.start(b.manifest(w=b.group(image="one", networks=["net"])))
        ids = ResourceList({"s": self.server("w-0").id})
        old, new = (
            template(s=server(flavor=f, image="one")) for f in ("c1", "c2")
        )
        key = stack_record.key_of(PROJECT, "shop")
        subject = StackRequest("id", key, new, old, ids)

        def refusal():
            deadline = time.monotonic() + 60
            found = StackSearch(self.rig.planner, subject, deadline).answer()
            return found.placed.placement.plan.refusal

        self.assertIsNone(refusal())
        (port,) = self.project_resources.ports.values()
        port["binding:vnic_type"] = "accelerator-direct"
        self.assertIn("a port on an accelerator", refusal().message)
