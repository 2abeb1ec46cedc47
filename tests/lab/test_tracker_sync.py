"""A sync against real Nova, Placement and Keystone."""

import time
import uuid

import testtools

from bayplan.model.deployment import MEMBER_KEY, Member
from bayplan.model.errors import NotFound
from bayplan.model.fleet import HostState
from bayplan.model.resources import Inventory
from bayplan.model.server import GroupPolicy
from bayplan.openstack import connection, reader
from bayplan.tracker.topology import TopologyRules
from bayplan.tracker.tracker import Tracker
from tests.support import fake_cloud, lab
from tests.unit.tracker.fakes import usage

MICROVERSIONS = {"compute": "2.74", "placement": "1.36"}


def call(proxy, method, path, body=None):
    response = proxy.request(
        path,
        method,
        json=body,
        microversion=MICROVERSIONS.get(proxy.service_type),
        raise_exc=True,
    )
    return response.json() if response.content else None


class SyncTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.lab = self.useFixture(lab.Lab())
        self.nova = self.lab.admin.compute
        self.placement = self.lab.admin.placement
        conf = fake_cloud.configuration(self, nova=self.lab.credentials())
        self.link = connection.connect(conf)
        self.addCleanup(self.link.session.session.close)
        self.patch(reader, "PAGE_SIZE", 2)
        self.tracker = Tracker(
            reader.OpenStackSource(self.link), TopologyRules({"rack": "rack"})
        )

    def sync(self):
        self.tracker.sync()
        return self.tracker.snapshot()

    def create(self, proxy, path, kind, **fields):
        fields["name"] = f"tracker-{uuid.uuid4().hex[:8]}"
        made = call(proxy, "POST", path, {kind: fields})[kind]
        self.addCleanup(call, proxy, "DELETE", f"{path}/{made['id']}")
        return made

    def flavor(self, specs, **fields):
        size = {"vcpus": 2, "ram": 512, "disk": 3} | fields
        flavor = self.create(self.nova, "/flavors", "flavor", **size)
        path = f"/flavors/{flavor['id']}/os-extra_specs"
        call(self.nova, "POST", path, {"extra_specs": specs})
        return flavor

    def boot(self, project, flavor, hints=None, **more):
        image = project.image.find_image("image-a").id
        server = {"name": "tracker", "flavorRef": flavor, "imageRef": image}
        request = {
            "server": server | {"networks": "none"} | more,
            "os:scheduler_hints": hints or {},
        }
        key = call(project.compute, "POST", "/servers", request)["server"][
            "id"
        ]
        self.addCleanup(self.delete, key)
        self.wait(key, "ACTIVE")
        return key

    def delete(self, key):
        self.nova.delete_server(key)
        self.wait(key, None)

    def wait(self, key, status):
        for _ in range(300):
            server = self.nova.get(f"/servers/{key}").json().get("server", {})
            if server.get("status") == status:
                return
            self.assertNotEqual("ERROR", status and server["status"], server)
            time.sleep(0.2)
        self.fail(f"{key} never became {status}")

    def assert_agrees(self, cloud):
        """Compare with what the APIs say when asked the slow, plain way."""
        rows = call(self.placement, "GET", "/resource_providers")
        providers = rows["resource_providers"]
        names = {p["uuid"]: p["name"] for p in providers}
        expected = {}
        for provider in providers:
            path = f"/resource_providers/{provider['uuid']}/usages"
            used = call(self.placement, "GET", path)["usages"]
            for name in filter(used.get, used):
                root = names[provider["root_provider_uuid"]]
                expected.setdefault(root, {})[name] = used[name]
        self.assertEqual(expected, usage(cloud))
        self.assertEqual(
            {
                s.id: s.compute_host
                for s in self.nova.servers(all_projects=True)
            },
            {key: server.host for key, server in cloud.servers.items()},
        )

    def test_hosts_have_their_inventories_state_and_topology(self):
        fleet = self.sync().fleet
        self.assertEqual(
            {h.id: h.name for h in self.nova.hypervisors()},
            {host.uuid: host.name for host in fleet.hosts},
        )
        for host in fleet.hosts:
            zone, rack, _ = host.name.split("-")
            self.assertEqual(
                {"zone": zone, "rack": f"{zone}-{rack}"}, host.topology
            )
            path = f"/resource_providers/{host.uuid}/inventories"
            records = call(self.placement, "GET", path)["inventories"]
            self.assertEqual(
                {name: Inventory(**row) for name, row in records.items()},
                host.inventories,
            )
            self.assertIn("COMPUTE_NODE", host.traits)

        name = fleet.hosts[0].name
        (service,) = self.nova.services(host=name, binary="nova-compute")
        path = f"/os-services/{service.id}"
        self.addCleanup(call, self.nova, "PUT", path, {"status": "enabled"})
        call(self.nova, "PUT", path, {"status": "disabled"})
        self.tracker.check_services()
        state = self.tracker.snapshot().fleet[name].state
        self.assertEqual(HostState.DISABLED, state)

    def test_servers_and_groups_of_every_project_are_paged_in(self):
        alpha, beta = self.lab.alpha, self.lab.beta
        groups = [
            self.create(
                project.compute, "/os-server-groups", "server_group", **f
            )
            for project, f in (
                (alpha, {"policy": "affinity"}),
                (beta, {"policy": "soft-affinity"}),
                (
                    beta,
                    {
                        "policy": "anti-affinity",
                        "rules": {"max_server_per_host": 2},
                    },
                ),
            )
        ]
        member = self.boot(alpha, "tiny", metadata={MEMBER_KEY: "shop/db-0"})
        pinned = self.boot(beta, "small", availability_zone="az2")
        grouped = self.boot(beta, "tiny", {"group": groups[2]["id"]})
        cloud = self.sync()
        self.assert_agrees(cloud)
        self.assertEqual(Member("shop", "db", 0), cloud.servers[member].member)
        self.assertEqual("az2", cloud.servers[pinned].pinned_zone)
        self.assertEqual(
            [
                (alpha.current_project_id, GroupPolicy.AFFINITY, 1, set()),
                (beta.current_project_id, GroupPolicy.SOFT_AFFINITY, 1, set()),
                (
                    beta.current_project_id,
                    GroupPolicy.ANTI_AFFINITY,
                    2,
                    {grouped},
                ),
            ],
            [
                (g.project, g.policy, g.max_per_host, g.members)
                for g in (cloud.server_groups[made["id"]] for made in groups)
            ],
        )

        self.delete(pinned)
        self.assert_agrees(self.sync())
        self.assertEqual(1, self.tracker.status()["drift"]["servers"])

    def test_an_unconfirmed_resize_takes_room_on_both_hosts(self):
        key = self.boot(self.lab.alpha, "tiny")
        source = self.nova.get_server(key).compute_host
        self.nova.resize_server(key, "small")
        self.wait(key, "VERIFY_RESIZE")
        cloud = self.sync()
        self.assert_agrees(cloud)
        self.assertEqual((source,), cloud.servers[key].also_on)

    def test_a_private_flavor_asks_for_what_nova_really_allocates(self):
        specs = {"resources:VCPU": "3", "trait:COMPUTE_NODE": "required"}
        made = self.flavor(
            specs,
            swap=1025,
            **{
                "OS-FLV-EXT-DATA:ephemeral": 5,
                "os-flavor-access:is_public": False,
            },
        )
        project = self.lab.alpha.current_project_id
        access = {"addTenantAccess": {"tenant": project}}
        call(self.nova, "POST", f"/flavors/{made['id']}/action", access)
        key = self.boot(self.lab.alpha, made["id"])
        cloud = self.sync()
        self.assertLessEqual(
            {"tiny", "small", "medium", "large", "xlarge"},
            cloud.flavors.keys(),
        )
        flavor = cloud.flavors[made["name"]]
        self.assertEqual(
            ({project}, specs), (flavor.projects, flavor.extra_specs)
        )
        body = call(self.placement, "GET", f"/allocations/{key}")
        (real,) = (row["resources"] for row in body["allocations"].values())
        self.assertEqual({"VCPU": 3, "MEMORY_MB": 512, "DISK_GB": 10}, real)
        self.assertEqual(real, flavor.demand().resources)
        self.assertEqual(real, cloud.servers[key].demand.resources)

    def test_a_child_provider_is_part_of_its_host(self):
        hosts = self.sync().fleet.hosts
        # Nova caches the child, and would fail on it once it is deleted.
        self.addCleanup(self.lab.run, "restart", hosts[0].name)
        child = {"name": "tracker-gpu", "parent_provider_uuid": hosts[0].uuid}
        child = call(self.placement, "POST", "/resource_providers", child)
        path = f"/resource_providers/{child['uuid']}"
        self.addCleanup(call, self.placement, "DELETE", path)
        pools = {
            "inventories": {"VGPU": {"total": 4, "max_unit": 1}},
            "resource_provider_generation": child["generation"],
        }
        call(self.placement, "PUT", f"{path}/inventories", pools)
        key = self.boot(
            self.lab.beta, self.flavor({"resources:VGPU": "1"})["id"]
        )
        cloud = self.sync()
        self.assert_agrees(cloud)
        host = cloud.fleet.hosts[0]
        self.assertEqual(len(hosts), len(cloud.fleet))
        self.assertEqual(Inventory(4, max_unit=1), host.inventories["VGPU"])
        self.assertEqual({"VGPU"}, host.nested_classes)
        self.assertEqual(1, cloud.allocations[host.name][key]["VGPU"])

    def test_a_host_with_no_memory_left_is_still_read(self):
        host = self.sync().fleet.hosts[-1]
        free = host.inventories["MEMORY_MB"].capacity
        free -= usage(self.sync()).get(host.name, {}).get("MEMORY_MB", 0)
        consumer = str(uuid.uuid4())
        claim = {
            "allocations": {host.uuid: {"resources": {"MEMORY_MB": free}}},
            "consumer_generation": None,
            "project_id": consumer,
            "user_id": consumer,
        }
        path = f"/allocations/{consumer}"
        call(self.placement, "PUT", path, claim)
        self.addCleanup(call, self.placement, "DELETE", path)
        cloud = self.sync()
        self.assert_agrees(cloud)
        self.assertEqual(host, cloud.fleet[host.name])
        self.assertIn(consumer, cloud.occupants(host.name))

    def test_a_revoked_token_is_replaced(self):
        token = self.link.session.get_token()
        self.lab.admin.identity.delete(
            "/auth/tokens", headers={"X-Subject-Token": token}, raise_exc=True
        )
        self.assert_agrees(self.sync())
        self.assertNotEqual(token, self.link.session.get_token())

    def test_a_project_has_its_id_and_its_quota(self):
        project = self.create(self.lab.admin.identity, "/projects", "project")
        key = project["id"]
        self.assertEqual(key, self.tracker.project(project["name"]))
        self.assertEqual(key, self.tracker.project(key))
        self.assertRaises(NotFound, self.tracker.project, "no such project")
        path = f"/os-quota-sets/{key}"
        limits = {"cores": 7, "instances": 3, "ram": -1}
        call(self.nova, "PUT", path, {"quota_set": limits})
        self.addCleanup(call, self.nova, "DELETE", path)
        self.assertEqual({"VCPU": 7, "instances": 3}, self.tracker.quota(key))
