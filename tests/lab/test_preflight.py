"""What the cloud would refuse part way is refused before the first step."""

import struct
import uuid

import oslo_messaging

from tests.lab.base import OPERATOR
from tests.lab.preflight import RelayedCase
from tests.lab.test_access import one
from tests.unit.service.story import eventually

GIB = 2**30


def qcow2(virtual_size):
    """The header of an empty one."""
    fields = b"QFI\xfb", 2, 0, 0, 16, virtual_size
    return struct.pack(">4sIQIIQ", *fields).ljust(1024, b"\0")


class QuotaTest(RelayedCase):
    def limit(self, api, **limits):
        """Set quotas of alpha's, in place of any that were set before."""
        neutron = api is self.admin.network
        path = f"/{'quotas' if neutron else 'os-quota-sets'}/{self.project}"
        api.delete(path)
        if limits:
            self.addCleanup(api.delete, path)
            body = {"quota" if neutron else "quota_set": limits}
            done = api.put(path, json=body)
            self.assertEqual(200, done.status_code, done.text)

    def test_cinder_s_quotas_are_counted_at_the_plan_s_peak(self):
        cinder, had = self.admin.block_storage, len(self.volumes())
        rooted = {"count": 2, "boot_from_volume": True, "volume_gb": 2}
        self.assertEqual(
            "completed", self.carry_out(self.member, one(count=2))
        )
        originals = self.facts("id")

        for limits, told in (
            ({"volumes": had + 1}, "2 more volumes, and"),
            ({"gigabytes": 3}, "4 more GB of volumes, and"),
            ({"volumes___DEFAULT__": 1}, "2 more volumes of type __DEFAULT__"),
            ({"per_volume_gigabytes": 1}, "a volume of 2 GB"),
        ):
            self.limit(cinder, **limits)
            self.assertIn(told, self.objection(**rooted) or "passed")
        self.assertIn("a volume of 2", self.apply(one(**rooted), status=2))
        self.assertEqual(originals, self.facts("id"))

        self.limit(cinder, volumes=had + 2)
        self.assertEqual(
            "completed", self.carry_out(self.member, one(**rooted))
        )
        anew = rooted | {"user_data": "2"}
        self.assertIn("delete-first", self.objection(**anew))
        anew["update"] = {"strategy": "delete-first"}
        self.assertEqual("completed", self.carry_out(self.member, one(**anew)))

    def test_ports_metadata_and_server_group_members_are_counted(self):
        self.limit(self.nova, server_group_members=2, metadata_items=2)
        group = self.made(
            self.alpha.compute, "server_group", name="ha", policy="affinity"
        )
        eventually(lambda: not self.objection(server_group=group.id))
        too_many = self.objection(count=3, server_group=group.id)
        too_long = self.objection(metadata={"a": "1", "b": "2"})
        ports = len(list(self.alpha.network.ports(project_id=self.project)))
        self.limit(self.admin.network, port=ports + 1)

        told = f"{too_many} {too_long} {self.objection(count=2)}"

        self.assertIn("3 more members of server group `ha`", told)
        self.assertIn("3 metadata items", told)
        self.assertIn("2 more ports", told)
        self.assert_open(count=1)

    def test_a_quota_that_cannot_be_read_is_unavailable(self):
        self.relay.before = lambda _, path: "os-quota-sets" in path and 503
        for method, arguments in (
            ("plan", {"manifest": one()}),
            ("reserve", {"manifest": one(), "key": "a"}),
            ("apply", {"manifest": one(), "key": "b"}),
            ("capacity", {"flavor": "small"}),
        ):
            error = self.assertRaises(
                oslo_messaging.RemoteError,
                self.call,
                method,
                project="alpha",
                **arguments,
            )
            self.assertEqual("Unavailable", error.exc_type, method)


class ImageTest(RelayedCase):
    def test_a_root_volume_holds_its_image_and_any_tag(self):
        name, size = uuid.uuid4().hex, {"vcpus": 1, "ram": 64, "disk": 0}
        self.made(self.nova, "flavor", name=name, **size)
        public = {"visibility": "public"}
        least = self.add_image(self.admin, min_disk=3, **public)
        packed = self.add_image(
            self.admin, data=qcow2(5 * GIB), disk_format="qcow2", **public
        )
        usual = {"flavor": name, "boot_from_volume": True}
        eventually(lambda: not self.objection(OPERATOR, **usual))
        wish = one(image=least, tags=["env=prod", "plain"], disk=1, **usual)
        wish["groups"]["web"] = one(image=packed, **usual)["groups"]["db"]

        self.assertEqual("completed", self.carry_out(self.member, wish))

        volumes = sorted(
            (
                self.volumes()[each.id]
                for server in self.servers().values()
                for each in server.attached_volumes
            ),
            key=lambda volume: volume.size,
        )
        self.assertEqual([1, 3, 5], [volume.size for volume in volumes])
        for volume in volumes[:2]:
            self.assertIn("tag:plain", volume.metadata)
            self.assertIn("env=prod", volume.metadata.values())
        self.assertIn(
            "needs a disk of 5 GB",
            self.objection(image=packed, volume_gb=4, **usual),
        )

    def test_an_image_is_found_behind_other_projects_namesakes(self):
        name = uuid.uuid4().hex
        self.add_image(self.admin, name, visibility="public")
        # Glance lists the newest first, by the second.
        old = self.admin.image.find_image(name).created_at
        eventually(
            lambda: (
                self.beta.image.get_image(self.add_image(self.beta)).created_at
                > old
            )
        )
        for _ in range(25):
            self.add_image(self.beta, name)

        self.assert_open(image=name)
