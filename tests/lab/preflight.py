"""An engine whose calls to Nova a test can step into, and alpha's images."""

import uuid

import fixtures

from tests.lab.test_access import AccessCase
from tests.support import lab
from tests.support.relay import Relay
from tests.unit.service.story import eventually


class RelayedCase(AccessCase):
    def setUp(self):
        own = lab.Lab.credentials

        def credentials(cloud):
            self.relay = self.useFixture(
                Relay(cloud.admin.compute.get_endpoint())
            )
            return own(cloud) | {"endpoint_override": self.relay.url}

        self.useFixture(
            fixtures.MockPatchObject(lab.Lab, "credentials", credentials)
        )
        super().setUp()
        self.cinder = self.alpha.block_storage
        self.addCleanup(self.remove_volumes, self.volumes())

    def add_image(self, cloud, name=None, data=b"x", **fields):
        body = {"disk_format": "raw", "container_format": "bare"} | fields
        body["name"] = name or uuid.uuid4().hex
        key = cloud.image.post("/images", json=body).json()["id"]
        self.addCleanup(self.admin.image.delete_image, key)
        raw = {"Content-Type": "application/octet-stream"}
        cloud.image.put(f"/images/{key}/file", data=data, headers=raw)
        return key

    def volumes(self):
        return {volume.id: volume for volume in self.cinder.volumes()}

    def remove_volumes(self, but):
        self.remove_servers()

        def cleared():
            left = [v for k, v in self.volumes().items() if k not in but]
            for volume in left:
                if volume.status in ("available", "error"):
                    self.cinder.delete_volume(volume)
            return not left

        eventually(cleared)
