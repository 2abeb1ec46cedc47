"""A member of alpha gets through Bayplan only what the cloud would give."""

import json
import uuid

import oslo_messaging
from openstack import exceptions
from oslo_context.context import generate_request_id

from bayplan.openstack.driver.clients import ProjectClients
from bayplan.openstack.driver.servers import deletion
from tests.lab.applying import ABSENT, ApplyCase
from tests.lab.base import OPERATOR
from tests.lab.test_apply import PUBLIC_KEY, shop
from tests.unit.service.story import eventually

NOBODYS = "00000000-0000-4000-8000-000000000000"


def one(**db):
    return shop(**{"count": 1, "networks": ["shared"]} | db)


class AccessCase(ApplyCase):
    def setUp(self):
        super().setUp()
        self.admin, self.beta = self.lab.admin, self.lab.beta
        self.member = {
            "roles": ["member"],
            "project_id": self.project,
            "user_id": self.alpha.current_user_id,
        }

    def objection(self, context=None, force=False, **db):
        """Return why a manifest would not be applied, or None."""
        try:
            plan = self.call(
                "apply",
                context or self.member,
                manifest=one(**db),
                project=self.member["project_id"],
                check=True,
                force=force,
            )
        except oslo_messaging.RemoteError as error:
            self.assertEqual("InvalidInput", error.exc_type, error.value)
            return error.value
        return plan["refusal"] and plan["refusal"]["message"]

    def assert_open(self, **db):
        self.assertIsNone(self.objection(**db))

    def assert_hidden(self, word, **db):
        """It is refused in the very words used for what does not exist."""
        told = self.objection(**db)
        self.assertIsNotNone(told, db)
        unknown = json.loads(json.dumps(db).replace(word, NOBODYS))
        self.assertEqual(
            self.objection(**unknown).replace(NOBODYS, word), told
        )

    def assert_for_operators(self, rule, **db):
        self.assertIn(f"allow bayplan:{rule}", self.objection(**db))
        self.assertIsNone(self.objection(OPERATOR, **db))

    def made(self, api, kind, **attributes):
        thing = getattr(api, f"create_{kind}")(**attributes)
        self.addCleanup(getattr(api, f"delete_{kind}"), thing)
        return thing

    def disk(self, cinder):
        volume = cinder.create_volume(size=1)
        self.addCleanup(cinder.wait_for_delete, volume, interval=0.2)
        self.addCleanup(cinder.delete_volume, volume)
        cinder.wait_for_status(volume, "available", interval=0.2)
        snapshot = cinder.create_snapshot(volume_id=volume.id)
        self.addCleanup(cinder.wait_for_delete, snapshot, interval=0.2)
        self.addCleanup(cinder.delete_snapshot, snapshot)
        cinder.wait_for_status(snapshot, "available", interval=0.2)
        return volume.id, snapshot.id

    def carry_out(self, context, manifest):
        plan = self.call(
            "apply", context, manifest=manifest, key=str(uuid.uuid4())
        )

        def status():
            run = self.call("get_run", plan_id=plan["id"])
            return run["ended"] and run["status"]

        return eventually(status, 120)


class NamesTest(AccessCase):
    def test_nothing_is_usable_that_the_project_could_not_use(self):
        # They share an engine, which is slow to start.
        self.images()
        self.what_images_refer_to()
        self.flavors()
        self.networks()
        self.the_rest()

    def image(self, owner, visibility, **properties):
        glance, name = self.admin.image, uuid.uuid4().hex
        body = {"name": name, "disk_format": "raw", "container_format": "bare"}
        body |= {"owner": owner.current_project_id, "visibility": visibility}
        key = glance.post("/images", json=body | properties).json()["id"]
        self.addCleanup(glance.delete_image, key)
        raw = {"Content-Type": "application/octet-stream"}
        glance.put(f"/images/{key}/file", data=b"x", headers=raw)
        return key, name

    def images(self):
        for word in self.image(self.beta, "private"):
            self.assert_hidden(word, image=word)

        key, name = self.image(self.beta, "community")
        self.assert_hidden(name, image=name)
        self.assert_open(image=key)

        key, name = self.image(self.beta, "shared")
        self.assert_hidden(key, image=key)
        member = self.beta.image.add_member(key, member_id=self.project)
        self.assert_hidden(name, image=name)
        self.assert_open(image=key)
        self.alpha.image.update_member(member, key, status="accepted")
        self.assert_open(image=name)

        key, _ = self.image(self.alpha, "private")
        self.assert_open(image=key)
        self.admin.image.deactivate_image(key)
        self.assert_hidden(key, image=key)

    def what_images_refer_to(self):
        def mapping(**disk):
            return {"block_device_mapping": json.dumps([disk]), "bdm_v2": "1"}

        def told(**properties):
            key, _ = self.image(self.alpha, "private", **properties)
            return self.objection(image=key)

        for cloud in self.alpha, self.beta:
            image, _ = self.image(cloud, "private")
            volume, snapshot = self.disk(cloud.block_storage)
            for properties in (
                {"kernel_id": image},
                mapping(image_id=image),
                mapping(volume_id=volume),
                mapping(snapshot_id=snapshot),
            ):
                if cloud is self.alpha:
                    self.assertIsNone(told(**properties))
                else:
                    self.assertIn("does not have", told(**properties))

    def flavors(self):
        name, size = uuid.uuid4().hex, {"vcpus": 1, "ram": 64}
        private = self.made(
            self.nova, "flavor", name=name, is_public=False, disk=1, **size
        )
        self.nova.flavor_add_tenant_access(private, self.project)
        eventually(lambda: self.objection(flavor=name) is None)
        self.nova.flavor_remove_tenant_access(private, self.project)
        eventually(lambda: self.objection(flavor=name))
        for word in name, private.id:
            self.assert_hidden(word, flavor=word)

        bare = self.made(self.nova, "flavor", name=f"{name}0", disk=0, **size)
        eventually(lambda: not self.objection(OPERATOR, flavor=bare.name))
        self.assert_for_operators("use_zero_disk_flavors", flavor=bare.name)
        self.assert_open(flavor=bare.name, boot_from_volume=True)

    def networks(self):
        neutron = self.admin.network
        key = self.network(self.beta, "192.0.2.16/28")
        (subnet,) = neutron.subnets(network_id=key)
        port = self.beta.network.create_port(network_id=key)
        for word in key, self.region, subnet.id, port.id:
            self.assert_hidden(word, networks=[word])
        neutron.update_network(key, is_router_external=True)
        self.assert_hidden(key, networks=[key])
        neutron.update_network(key, is_router_external=False)

        self.made(
            self.beta.network,
            "rbac_policy",
            object_type="network",
            object_id=key,
            action="access_as_shared",
            target_project_id=self.project,
        )
        self.assert_open(networks=[{"name": key, "addresses": "reserved"}])
        self.assertRaises(
            exceptions.ForbiddenException,
            self.alpha.network.create_port,
            network_id=key,
            fixed_ips=[{"ip_address": "192.0.2.20"}],
        )
        static = {"name": key, "addresses": ["192.0.2.20-192.0.2.21"]}
        self.assert_for_operators("choose_addresses", networks=[static])

        own = self.network(self.alpha, "192.0.2.16/28", "own")
        self.assert_open(networks=[static | {"name": own}])
        neutron.update_network(own, is_router_external=True)
        self.assert_for_operators("use_external_networks", networks=[own])

    def the_rest(self):
        name, beta = uuid.uuid4().hex, self.beta
        group = self.made(beta.network, "security_group", name=name)
        for word in name, group.id:
            self.assert_hidden(word, security_groups=[word])

        group = self.made(
            beta.compute, "server_group", name=name, policy="affinity"
        )
        for word in name, group.id:
            self.assert_hidden(word, server_group=word)

        for nova in beta.compute, self.nova:
            self.made(nova, "keypair", name=name, public_key=PUBLIC_KEY)
        self.assert_hidden(name, key_name=name)
        nameless = self.member | {"user_id": None}
        self.assertIn("user_id", self.objection(nameless, key_name=name))

        cinder = self.admin.block_storage
        kind = self.made(cinder, "type", name=name, is_public=False)
        for word in name, kind.id:
            self.assert_hidden(word, disk={"size_gb": 1, "type": word})
        cinder.add_type_access(kind, self.project)
        self.assert_open(disk={"size_gb": 1, "type": name})

        orphan, _ = self.disk(beta.block_storage)
        marks = {"bayplan:server": "shop/db-0", "bayplan:orphan": "true"}
        beta.block_storage.set_volume_metadata(orphan, **marks)
        self.assert_hidden(orphan, disk=1, servers={"0": {"volume": orphan}})

        for zone in "az1:az1-r1-h1", "internal":
            self.assertIn("zone", self.objection(zones=[zone]))
        self.assertIn("own", self.objection(metadata={"bayplan:server": "x"}))
        self.assertIn("own", self.objection(tags=["bayplan:x.1"]))


class ServersTest(AccessCase):
    def test_a_server_is_traced_and_kept_from_those_who_may_not_touch_it(self):
        traced = generate_request_id()
        context = self.member | {"global_request_id": traced}
        self.assertEqual("completed", self.carry_out(context, one(disk=1)))
        (server,) = self.servers().values()
        self.addCleanup(self.remove_volume, server.attached_volumes[0].id)

        self.marks(server)
        self.locks(server)
        self.member, own = self.as_beta(), self.member
        self.assert_hidden(server.id, servers={"0": {"adopt": server.id}})

        self.carry_out(own | {"global_request_id": traced}, ABSENT)
        # The lab's Neutron logs no requests.
        for name, request in (
            ("nova-api", 'POST /v2.1/servers"'),
            ("cinder-api", "Create volume of"),
            ("placement", f"GET /allocations/{server.id}"),
        ):
            log = self.lab.home / "state" / "log" / f"{name}.log"
            self.assertRegex(log.read_text(), f"{traced} .*{request}")
        self.assertRegex(self.engine.log.read_text(), f"{traced} .*planned")

    def marks(self, server):
        """By them Bayplan tells its own servers from a tenant's copies."""
        own = ProjectClients.of(lambda _: self.admin, self.project)
        other = ProjectClients.of(lambda _: self.alpha, self.project)
        (tag,) = server.tags
        self.assertEqual(
            [tag.partition(":")[2]], deletion.marks(own, server.id)
        )
        self.assertEqual([], deletion.marks(other, server.id))

    def locks(self, server):
        self.alpha.compute.lock_server(server.id)
        self.assertIn("force the change", self.objection(count=0))
        self.assertIsNone(self.objection(force=True, count=0))

        self.nova.lock_server(server.id)
        refused = self.alpha.compute.post(
            f"/servers/{server.id}/action", json={"unlock": None}
        )
        self.assertEqual(403, refused.status_code)
        self.assertIn("by an admin", self.objection(force=True, count=0))
        self.assertIsNone(self.objection(OPERATOR, force=True, count=0))
        self.nova.unlock_server(server.id)

    def as_beta(self):
        return {
            "roles": ["member"],
            "project_id": self.beta.current_project_id,
        }

    def remove_volume(self, key):
        self.remove_servers()
        cinder = self.alpha.block_storage
        volume = cinder.get_volume(key)
        cinder.wait_for_status(volume, "available", interval=0.2)
        cinder.delete_volume(volume)
        cinder.wait_for_delete(volume, interval=0.2)
