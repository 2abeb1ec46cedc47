"""Reading Nova and Keystone, when they answer and when they do not."""

import socket

from bayplan.model.errors import InvalidInput, NotFound, Unavailable
from bayplan.model.fleet import HostState
from bayplan.model.image import Image
from bayplan.model.policy import PlacementPolicy
from bayplan.model.resources import MAX_AMOUNT
from bayplan.openstack import limits, reader
from bayplan.openstack.server_images import VOLUMES
from bayplan.tracker.source import CellDown
from tests.support import fake_cloud
from tests.unit.openstack import base


class ReaderTest(base.SourceTest):
    def setUp(self):
        super().setUp()
        node = self.cloud.add_node("c1")
        for key in "abcde":
            self.cloud.add_server(key, node)
        self.cloud.max_limit = 2

    def test_lists_are_whole_when_nova_gives_less_than_was_asked_for(self):
        for key in "vwxyz":
            self.cloud.groups[key] = {
                "id": key,
                "name": key,
                "project_id": "alpha",
                "policy": "affinity",
                "rules": {},
                "members": [],
            }
        cloud = self.sync()
        self.assertEqual({*"abcde"}, cloud.servers.keys())
        self.assertEqual({*"vwxyz"}, cloud.server_groups.keys())

    def test_a_bad_page_keeps_the_model_and_names_the_cause(self):
        before = self.sync()
        again = {"servers": [self.cloud.servers["b"]]}
        for answer, cause in (
            ((500, {}), "Nova answered GET /servers/detail with HTTP 500"),
            ((403, {}), "needs the admin role"),
            ((200, "<html>"), "Nova's answer is not as expected"),
            ((200, {"servers": [{"id": "x"}]}), "no 'status'"),
            ((200, again), "repeats a page"),
        ):
            self.cloud.faults["marker=b"] = answer
            self.assertIn(
                cause, str(self.assertRaises(Unavailable, self.sync))
            )
            self.assertIs(before, self.tracker.snapshot())

    def test_a_soft_deleted_server_is_listed_until_it_is_truly_gone(self):
        for key, status in {"a": "SOFT_DELETED", "b": "DELETED"}.items():
            self.cloud.servers[key] |= {
                "status": status,
                "OS-EXT-STS:vm_state": "soft-delete",
            }
        servers = self.sync().servers
        self.assertEqual({*"acde"}, servers.keys())
        self.assertEqual("soft-delete", servers["a"].state)

    def test_stub_records_of_a_down_cell_change_no_server(self):
        before = self.sync()
        for key in "ab":
            self.cloud.servers[key] = {"id": key, "status": "UNKNOWN"}
        self.assertIs(before, self.sync())
        self.cloud.services["c1"] = {"host": "c1", "status": "UNKNOWN"}
        cloud = self.sync()
        self.assertEqual(before.servers, cloud.servers)
        self.assertEqual(HostState.DOWN, cloud.fleet["c1"].state)
        self.assertEqual([], self.cloud.asked("/servers/[ab]"))

    def test_a_down_cell_is_told_though_nova_fails_to_show_an_image(self):
        self.cloud.servers["a"] = {"id": "a", "status": "UNKNOWN"}
        self.cloud.faults["/servers/a compute 2.98"] = 500, {}

        self.assertRaises(CellDown, self.source.server, "a")

    def test_only_novas_own_404_removes_a_server(self):
        self.sync()
        del self.cloud.servers["a"]
        self.cloud.faults["/servers/a"] = 404, "<h1>Not Found</h1>"
        self.assertIn("a", self.sync().servers)
        self.cloud.faults.clear()
        self.assertNotIn("a", self.sync().servers)

    def test_an_id_from_a_notification_cannot_change_the_path(self):
        self.assertIsNone(self.source.server("../os-services"))
        self.assertIsNone(self.source.server_group("a?b"))
        self.assertEqual([], self.cloud.requests)

    def test_ussuri_is_asked_for_nothing_that_it_lacks(self):
        self.cloud.newest = "2.87"
        self.cloud.quota = dict.fromkeys(
            ("cores", "ram", "instances", "server_group_members"), 10
        )

        cloud = self.sync()

        self.assertEqual({*"abcde"}, cloud.servers.keys())
        self.assertEqual([], self.source.problems())
        self.assertEqual("a", self.source.server("a").server.key)
        quota = self.source.quota("alpha", PlacementPolicy())
        self.assertEqual(10, quota["VCPU"])

    def test_an_old_nova_leaves_an_image_s_features_to_glance(self):
        self.cloud.newest = "2.96"
        self.cloud.images["debian"] = {"hw_tpm_version": "2.0", "name": "x"}
        node = self.cloud.add_node("tpm")
        self.cloud.add_server("one", node)
        self.cloud.add_server("two", node)

        cloud = self.sync()

        self.assertEqual((2, 96), cloud.microversion)
        self.assertEqual(
            {"hw_tpm_version": "2.0"}, cloud.servers["two"].image.properties
        )
        self.assertEqual(1, len(self.cloud.asked("images/debian")))

    def test_a_server_keeps_the_minimums_that_nova_checks_in_a_resize(self):
        self.cloud.newest = "2.96"
        self.cloud.images["debian"] = {"min_ram": 512, "min_disk": 30}
        self.cloud.add_server("one", self.cloud.add_node("new"))

        self.assertEqual(Image({}, 512, 30), self.sync().servers["one"].image)

    def test_a_new_nova_s_copy_of_an_image_lacks_its_traits_and_minimums(self):
        self.cloud.newest = "2.100"
        ssd = {"trait:CUSTOM_SSD": "required"}
        self.cloud.images["ssd"] = ssd | {"min_ram": 512, "os_distro": "since"}
        copy = {"hw_vif_model": "e1000"}
        self.cloud.servers["a"]["image"] = {"id": "ssd", "properties": copy}

        self.assertEqual(
            Image(copy | ssd, 512), self.sync().servers["a"].image
        )

    def test_a_root_volume_s_image_is_read_on_request_and_then_kept(self):
        self.cloud.servers["a"] |= {"image": "", VOLUMES: [{"id": "root"}]}
        built_from = {"hw_tpm_version": "2.0", "min_ram": "256"}
        self.cloud.volumes["root"] = {"volume_image_metadata": built_from}
        self.assertIsNone(self.sync().servers["a"].image)

        self.tracker.reread(["a"])

        self.assertEqual(
            Image({"hw_tpm_version": "2.0"}, 256),
            self.sync().servers["a"].image,
        )
        self.assertEqual([], self.cloud.asked("volumes/root"))

    def test_a_server_is_read_though_cinder_is_down(self):
        self.sync()
        self.cloud.servers["a"] |= {"image": "", VOLUMES: [{"id": "root"}]}
        self.cloud.faults["volumes/root"] = 503, {}

        self.tracker.reread(["a"])

        self.assertTrue(self.tracker.snapshot().servers["a"].boot_from_volume)

    def test_a_private_flavor_is_never_taken_for_a_public_one(self):
        for key in "kept 1.0", "deleted":
            self.cloud.flavors[key] = {
                "id": key,
                "name": key,
                "vcpus": 1,
                "ram": 512,
                "disk": 1,
                "swap": "",
                "extra_specs": {},
                "OS-FLV-EXT-DATA:ephemeral": 0,
                "OS-FLV-DISABLED:disabled": False,
                "os-flavor-access:is_public": False,
            }
        self.cloud.access["kept 1.0"] = ["alpha"]
        (flavor,) = self.sync().flavors.values()
        self.assertEqual({"alpha"}, flavor.projects)
        self.cloud.faults["access"] = 500, {}
        self.assertRaises(Unavailable, self.sync)

    def test_a_quota_of_minus_one_is_no_limit(self):
        self.cloud.quota = {"cores": 0, "ram": -1, "instances": 10}
        self.cloud.quota["server_group_members"] = 5
        self.assertEqual(
            {"VCPU": 0, "instances": 10, "server_group_members": 5},
            self.source.quota("p", PlacementPolicy()),
        )

    def test_a_project_is_found_by_id_or_by_its_one_name(self):
        for key, name in (
            ("1", "a/b &c"),
            ("2", "duplicate"),
            ("3", "duplicate"),
        ):
            self.cloud.projects[key] = {"id": key, "name": name}
        self.assertEqual("1", self.source.project("a/b &c"))
        self.assertEqual("2", self.source.project("2"))
        self.assertRaises(InvalidInput, self.source.project, "duplicate")
        self.assertRaises(NotFound, self.source.project, "other")

    def test_an_id_is_taken_on_trust_if_keystone_will_not_say(self):
        self.cloud.faults["/projects"] = 403, {}
        self.assertEqual("f" * 32, self.source.project("f" * 32))
        self.assertRaises(Unavailable, self.source.project, "alpha")


class ConnectionTest(base.SourceTest):
    def setUp(self):
        super().setUp()
        self.cloud.add_server("a", self.cloud.add_node("c1"))

    def test_a_token_that_is_refused_is_renewed(self):
        self.sync()
        self.cloud.tokens.clear()
        self.assertEqual({"a"}, self.sync().servers.keys())

    def test_a_debug_log_has_no_password_token_or_user_data(self):
        self.sync()
        self.assertIn("/servers/detail", self.log.output)
        for secret in fake_cloud.PASSWORD, fake_cloud.USER_DATA:
            self.assertNotIn(secret, self.log.output)
        for token in self.cloud.tokens:
            self.assertNotIn(token, self.log.output)

    def test_a_wrong_password_is_named_but_not_shown(self):
        self.connect(nova=self.cloud.credentials() | {"password": "hunter2"})
        message = str(self.assertRaises(Unavailable, self.sync))
        self.assertIn("check the credentials in [nova]", message)
        self.assertNotIn("hunter2", message + self.log.output)

    def test_a_silent_service_times_out(self):
        silent = socket.create_server(("127.0.0.1", 0))
        self.addCleanup(silent.close)
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/v2.1"
        options = {
            "endpoint_override": url,
            "timeout": 1,
            "connect_retries": 0,
        }
        self.connect(nova=self.cloud.credentials() | options)
        error = self.assertRaises(Unavailable, self.source.services)
        self.assertIn("cannot reach Nova", str(error))

    def test_a_caller_is_not_kept_for_as_long_as_a_sync_would_wait(self):
        self.patch(reader, "CALLER_SECONDS", 0.05)
        self.patch(limits, "CALLER_SECONDS", 0.05)
        self.connect(nova=self.cloud.credentials() | {"timeout": 86_400})
        self.cloud.faults["quota|projects"] = fake_cloud.SILENCE
        self.assertIsNone(self.tracker.quota("alpha"))
        self.assertRaises(Unavailable, self.tracker.project, "alpha")

    def test_placement_can_be_somewhere_else(self):
        other = self.useFixture(fake_cloud.FakeCloud())
        other.tokens = self.cloud.tokens
        other.add_node("c1", totals={"MEMORY_MB": 7})
        self.connect(
            nova=self.cloud.credentials(),
            placement={"endpoint_override": f"{other.url}/placement"},
        )
        pools = self.sync().fleet["c1"].inventories
        self.assertEqual(7, pools["MEMORY_MB"].total)

    def test_any_of_keystoneauths_plugins_can_be_configured(self):
        self.connect(
            nova={
                "auth_type": "v3applicationcredential",
                "auth_url": self.cloud.credentials()["auth_url"],
                "application_credential_id": "bayplan",
                "application_credential_secret": fake_cloud.PASSWORD,
            }
        )
        self.assertEqual({"a"}, self.sync().servers.keys())

    def test_bad_options_are_refused_with_their_cause(self):
        for options, cause in (
            ({}, "auth_type is not set"),
            ({"auth_type": "pasword"}, "pasword"),
            ({"auth_type": "password"}, "auth_url"),
            (self.cloud.credentials() | {"timeout": "soon"}, "timeout"),
        ):
            error = self.assertRaises(InvalidInput, self.connect, nova=options)
            self.assertIn(cause, str(error))


class ServerGroupTest(base.SourceTest):
    def test_a_tenant_s_huge_limit_is_cut_to_what_can_be_counted(self):
        self.cloud.groups["g"] = {
            "id": "g",
            "name": "g",
            "project_id": "alpha",
            "policy": "anti-affinity",
            "rules": {"max_server_per_host": str(2**70)},
            "members": [],
        }
        (group,) = self.source.server_groups()
        self.assertEqual(MAX_AMOUNT, group.max_per_host)
