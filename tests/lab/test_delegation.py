"""A tenant applies in a project where Bayplan has no role."""

import uuid

import openstack
from cryptography.fernet import Fernet

from bayplan.model.errors import DelegationRequired, InvalidInput
from tests.lab.applying import ABSENT, ApplyCase
from tests.lab.test_apply import PUBLIC_KEY, RACKS, shop
from tests.support.heat_lab import PlugIns
from tests.unit.service.story import eventually

TRUSTS = "/OS-TRUST/trusts"
STATEFUL = {"networks": [{"name": "shared", "addresses": "reserved"}]} | {
    "disk": 1
}


class DelegationCase(ApplyCase):
    def sections(self):
        key = Fernet.generate_key().decode()
        return super().sections() | {"security": {"encryption_keys": key}}

    def setUp(self):
        super().setUp()
        self.keystone = keystone = self.lab.admin.identity
        project = keystone.create_project(name=self.region)
        self.addCleanup(keystone.delete_project, project)
        self.project = project.id
        self.addCleanup(self.remove_resources)
        self.tenant = self.member()
        self.client = self.bus.client(self.region)

    def member(self):
        keystone, name = self.keystone, uuid.uuid4().hex
        user = keystone.create_user(name=name, password=name)
        self.addCleanup(keystone.delete_user, user)
        role = keystone.find_role("member")
        keystone.assign_project_role_to_user(self.project, user, role)
        cloud = openstack.connect(
            load_yaml_config=False,
            load_envvars=False,
            auth_url=self.lab.credentials()["auth_url"],
            user_id=user.id,
            password=name,
            project_id=self.project,
        )
        self.addCleanup(cloud.close)
        return cloud

    def remove_servers(self):
        """Those of the test's own project go before the project does."""

    def remove_resources(self):
        self.engine.kill()
        for server in self.servers().values():
            self.nova.delete_server(server)
            self.wait_until_gone(server)
        neutron, cinder = self.lab.admin.network, self.lab.admin.block_storage
        for port in self.ports():
            neutron.delete_port(port)
        for group in neutron.security_groups(project_id=self.project):
            neutron.delete_security_group(group)
        for volume in self.volumes():
            cinder.delete_volume(volume)

    def ports(self):
        return list(self.lab.admin.network.ports(project_id=self.project))

    def volumes(self):
        cinder = self.lab.admin.block_storage
        return list(cinder.volumes(all_projects=True, project_id=self.project))

    def trusts(self):
        rows = self.keystone.get(TRUSTS).json()["trusts"]
        return [row for row in rows if row["project_id"] == self.project]

    def context(self):
        user = self.tenant.current_user_id
        return {"roles": ["member"], "project_id": self.project} | {
            "user_id": user
        }

    def trust(self, asked):
        asked = asked | {"trustor_user_id": self.tenant.current_user_id}
        made = self.tenant.identity.post(TRUSTS, json={"trust": asked})
        return {"trust_id": made.json()["trust"]["id"]}

    def start(self, method, *words, **more):
        """Call as the API does: with a new trust, if the engine asks."""
        call = getattr(self.client, method)
        more = {"key": str(uuid.uuid4()), "delegation": {}} | more
        try:
            return call(self.context(), *words, **more)
        except DelegationRequired as needed:
            more["delegation"] = self.trust(needed.trust)
            return call(self.context(), *words, **more)

    def finish(self, plan, status="completed"):
        def ended():
            run = self.call("get_run", plan_id=plan["id"])
            return run["ended"] and run

        run = eventually(ended, 120, 0.2)
        self.assertEqual(status, run["status"], run)

    def assert_as_planned(self, plan):
        steps = self.call("get_plan", plan_id=plan["id"])["steps"]
        creates = [step for step in steps if step["action"] == "create"]
        self.assertNotEqual([], creates)
        for step in creates:
            server = self.servers()[step["server"].partition("/")[2]]
            self.assertEqual(
                (step["host"], "ACTIVE"), (server.compute_host, server.status)
            )

    def remove(self):
        self.finish(self.start("apply", ABSENT, remove_storage=True))
        heard = {e["event_type"] for e in self.call("list_events")["items"]}
        self.assertNotIn("bayplan.rule.violated", heard)
        self.assertEqual({}, self.servers())
        self.assertEqual([], self.ports() + self.volumes())
        eventually(lambda: not self.trusts(), 10)


class WithoutTheFilterTest(DelegationCase):
    def test_a_trust_lasts_as_long_as_its_deployment(self):
        manifest = shop(RACKS, max=3, **STATEFUL)
        self.assertTrue(self.start("apply", manifest, check=True)["changed"])
        error = self.assertRaises(
            InvalidInput, self.start, "apply", manifest, delegation=None
        )
        self.assertIn("Bayplan's user has no role in project", str(error))

        plan = self.start("apply", manifest)
        self.engine.kill()
        self.engine.start()
        self.finish(plan)
        self.assert_as_planned(plan)
        self.assertEqual((2, 2), (len(self.ports()), len(self.volumes())))
        self.assertFalse(self.start("apply", manifest)["changed"])
        (first,) = self.trusts()

        self.keystone.update_user(first["trustor_user_id"], is_enabled=False)
        self.tenant = self.member()
        plan = self.start("scale", "shop", "db", by=1)
        self.finish(plan)
        self.assert_as_planned(plan)
        (second,) = self.trusts()
        self.assertEqual(
            self.tenant.current_user_id, second["trustor_user_id"]
        )
        self.remove()

    def test_an_application_credential_is_used_and_left_to_its_owner(self):
        user, keystone = self.tenant.current_user_id, self.tenant.identity
        made = keystone.create_application_credential(user, name="bayplan")
        credential = {"id": made.id, "secret": made.secret}
        self.tenant.compute.create_keypair(name="own", public_key=PUBLIC_KEY)
        self.addCleanup(self.tenant.compute.delete_keypair, "own")
        glance = self.tenant.image
        image = glance.create_image(
            "own", data=bytes(512), disk_format="raw", container_format="bare"
        )
        self.addCleanup(glance.delete_image, image)
        manifest = shop(count=1, key_name="own", image="own", **STATEFUL)

        plan = self.start(
            "apply",
            manifest,
            delegation={"application_credential": credential},
        )
        self.finish(plan)
        self.assert_as_planned(plan)
        self.assertEqual([(user,)], self.facts("user_id"))
        self.assertEqual(1, len(list(self.tenant.compute.keypairs())))
        self.assertFalse(self.start("apply", manifest)["changed"])
        self.assertEqual([], self.trusts())
        self.remove()
        self.assertEqual(1, len(list(keystone.application_credentials(user))))
        self.assertNotIn(made.secret, self.engine.said())


class WithTheFilterTest(DelegationCase):
    def sections(self):
        self.useFixture(PlugIns(self.lab, self.region))
        etc = self.lab.home / "etc"
        config = etc / "nova-scheduler.conf.d/bayplan.conf"
        return super().sections() | {"planning": {"nova_config": config}}

    def test_boots_are_steered_and_nothing_is_moved(self):
        plan = self.start("apply", shop(RACKS, max=3, **STATEFUL))
        self.finish(plan)
        self.assert_as_planned(plan)
        plan = self.start("scale", "shop", "db", by=1)
        self.finish(plan)
        self.assert_as_planned(plan)
        for server in self.servers().values():
            actions = self.nova.server_actions(server)
            self.assertEqual(["create"], [each.action for each in actions])
        self.remove()
