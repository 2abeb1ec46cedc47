"""bayplan-status, on a sound installation with one thing wrong at a time."""

import contextlib
import io
import json
import sqlite3
import subprocess
import sys
from pathlib import Path

import fixtures
import testtools
from cryptography import fernet
from oslo_upgradecheck.upgradecheck import Code

from bayplan.cmd import manage, status
from bayplan.model.policy import STOCK_FILTERS
from tests.support import fake_cloud

URL = "rabbit://user:s3cret@broker.invalid:5672/"
FILTER = "bayplan.plugins.nova_filter.BayplanFilter"
STOCK = ", ".join(sorted(STOCK_FILTERS))
ISOLATION = "AggregateMultiTenancyIsolation"
IMPORT = "from bayplan.plugins.heat import resource_mapping\n"
RABBIT = "oslo_messaging_rabbit"
SENDING = "oslo_messaging_notifications"


class StatusTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.useFixture(fixtures.FakeLogger())
        self.folder = Path(self.useFixture(fixtures.TempDir()).path)
        self.cloud = self.useFixture(fake_cloud.FakeCloud())
        for name in ("h1", "h2", "h3"):
            self.cloud.add_node(name)
        self.plugin = self.folder / "plugins/ours.py"
        self.plugin.parent.mkdir()
        self.plugin.write_text(IMPORT)
        self.database = self.folder / "bayplan.sqlite"
        self.files = {
            "bayplan": {
                "DEFAULT": {"transport_url": URL},
                "database": {"connection": f"sqlite:///{self.database}"},
                "nova": self.cloud.credentials(),
            },
            "nova": {
                "DEFAULT": {"transport_url": URL},
                SENDING: {"driver": "messagingv2"},
                "notifications": {
                    "notification_format": "versioned",
                    "notify_on_state_change": "vm_and_task_state",
                },
                "filter_scheduler": {
                    "available_filters": [
                        "nova.scheduler.filters.all_filters",
                        FILTER,
                    ],
                    "enabled_filters": f"{STOCK}, BayplanFilter",
                },
            },
            "heat": {
                "DEFAULT": {
                    "transport_url": URL,
                    "stack_scheduler_hints": True,
                    "plugin_dirs": self.plugin.parent,
                }
            },
        }
        with contextlib.redirect_stdout(io.StringIO()):
            manage.main([f"--config-file={self.write()}", "db", "sync"])

    def set(self, service, section, **options):
        """A list is one line for each value, so [] unsets an option."""
        self.files[service].setdefault(section, {}).update(options)

    def write(self):
        for service, sections in self.files.items():
            lines = []
            for section, options in sections.items():
                lines.append(f"[{section}]")
                for name, value in options.items():
                    values = value if isinstance(value, list) else [value]
                    lines += (f"{name} = {each}" for each in values)
            (self.folder / f"{service}.conf").write_text("\n".join(lines))
        return self.folder / "bayplan.conf"

    def words(self):
        return [
            f"--config-file={self.write()}",
            f"--nova-config={self.folder}/nova.conf",
            f"--heat-config={self.folder}/heat.conf",
        ]

    def problems(self, *more, words=None):
        argv = [*(words or self.words()), *more, "upgrade", "check", "--json"]
        with contextlib.redirect_stdout(io.StringIO()) as output:
            code = status.main(argv)
        self.assertNotIn("s3cret", output.getvalue())
        checks = json.loads(output.getvalue())["checks"]
        self.assertEqual(max(each["result"] for each in checks), code)
        return {
            each["check"]: (each["result"], each["details"])
            for each in checks
            if each["result"]
        }

    def finds(self, code, text, *checks):
        problems = self.problems()
        self.assertEqual(set(checks), problems.keys(), problems)
        for found, details in problems.values():
            self.assertEqual(code, found, details)
            self.assertIn(text, details)

    def fails(self, text, *checks):
        self.finds(Code.FAILURE, text, *checks)

    def warns(self, text, *checks):
        self.finds(Code.WARNING, text, *checks)

    def passes(self):
        self.assertEqual({}, self.problems())

    def test_the_command_passes_a_sound_installation(self):
        program = [sys.executable, "-m", "bayplan.cmd.status"]
        done = subprocess.run(
            [*program, *self.words(), "upgrade", "check"],
            capture_output=True,
            text=True,
        )
        self.assertEqual((0, ""), (done.returncode, done.stderr), done.stdout)
        self.assertEqual(14, done.stdout.count("Result: Success"))

    def test_an_api_that_is_configured_must_be_in_the_catalogue(self):
        self.set("bayplan", "keystone_authtoken", auth_type="password")
        self.warns("Tenants cannot find the API", "HTTP API")

    def test_an_api_in_the_catalogue_must_answer_and_have_a_key(self):
        self.cloud.more_services["bayplan"] = "bayplan"
        stock = self.cloud.version
        ours = {"/bayplan/v1/openapi.json": {"paths": {"/v1/deployments": {}}}}
        self.cloud.version = lambda path: ours.get(path) or stock(path)
        self.warns("set [security] encryption_keys", "Delegation")

        key = fernet.Fernet.generate_key().decode()
        self.set("bayplan", "security", encryption_keys=key)
        self.passes()

        self.cloud.more_services["bayplan"] = "bayplan/v1"
        self.fails("URL without a version", "HTTP API")

    def test_the_engine_must_know_how_nova_schedules(self):
        check = "Scheduler settings"
        filters = f"{STOCK}, NumInstancesFilter, BayplanFilter"
        self.set("nova", "filter_scheduler", enabled_filters=filters)
        self.set("nova", "cinder", cross_az_attach=False)
        self.fails(
            "Nova runs NumInstancesFilter; Nova's [cinder] cross_az_attach "
            "is 'false'",
            check,
        )

        self.set("bayplan", "planning", nova_config=self.folder / "nova.conf")
        self.passes()

        self.set("bayplan", "planning", tenant_isolation=True)
        self.fails(f"Nova does not run {ISOLATION}", check)
        self.fails("unset tenant_isolation", check)

    def test_another_projects_filter_is_named(self):
        filters = f"{STOCK}, BlazarFilter, BayplanFilter"
        self.set("nova", "filter_scheduler", enabled_filters=filters)
        self.set("bayplan", "planning", nova_config=self.folder / "nova.conf")
        self.warns("cannot judge BlazarFilter", "Scheduler settings")

    def test_a_nova_that_schedules_by_cells_needs_a_source_of_them(self):
        check, file = "NUMA cells and PCI devices", self.folder / "hosts.yaml"
        filters = f"{STOCK}, NUMATopologyFilter, BayplanFilter"
        self.set("nova", "filter_scheduler", enabled_filters=filters)
        self.set("nova", "pci", alias='{"name": "gpu", "vendor_id": "10de"}')
        self.warns("set [tracker] cell_database", check)

        file.write_text("hardware: [{hosts: ['h*']}]")
        self.set("bayplan", "topology", file=file)
        self.fails(
            "Nova runs NUMATopologyFilter; Nova has other PCI aliases",
            "Scheduler settings",
        )
        self.set("bayplan", "planning", nova_config=self.folder / "nova.conf")
        self.passes()

        self.set("bayplan", "tracker", cell_database="sqlite://")
        self.warns("h1 and 2 more: the cell database sqlite:// failed", check)
        self.set("bayplan", "tracker", cell_database="mysql:/a:s3cret@b")
        self.fails("cell_database is not a database URL", check)

    def test_a_database_that_is_absent_is_not_made(self):
        self.database.unlink()
        self.fails("db sync", "Database schema")
        self.assertFalse(self.database.exists())

    def test_an_old_or_a_foreign_schema(self):
        for version, text in ("0001", "db sync"), ("9999", "newer release"):
            with contextlib.closing(sqlite3.connect(self.database)) as db, db:
                db.execute(
                    "UPDATE alembic_version SET version_num = ?", [version]
                )
            self.fails(text, "Database schema")

    def test_notifications_off(self):
        for driver in ([], "noop", "log"):
            self.set("nova", SENDING, driver=driver)
            self.fails("driver = messagingv2", "Nova notifications")

    def test_legacy_notifications_are_slow_if_heard_and_else_lost(self):
        self.set("nova", "notifications", notification_format=[])
        self.warns("no versioned notifications", "Nova notifications")
        self.set("bayplan", "tracker", topics="versioned_notifications")
        self.fails("Nova sends to notifications,", "Nova notifications")

    def test_notifications_on_another_topic(self):
        self.set("nova", "notifications", versioned_notifications_topics="x")
        self.fails("Nova sends to x,", "Nova notifications")
        self.set("nova", "notifications", notification_format="both")
        self.warns("put x in", "Nova notifications")
        self.set("bayplan", "tracker", topics="x")
        self.passes()

    def test_no_notifications_of_updates(self):
        self.set("nova", "notifications", notify_on_state_change=[])
        self.warns("notify_on_state_change", "Nova notifications")

    def test_notifications_on_another_exchange(self):
        self.set("nova", "DEFAULT", control_exchange="compute")
        self.fails("'compute'", "Nova notifications")

    def test_notifications_on_another_bus(self):
        self.set("nova", SENDING, transport_url=URL.replace("broker", "other"))
        self.warns("other.invalid:5672", "Nova notifications")
        self.set("nova", SENDING, transport_url=f"{URL}telemetry")
        self.fails("virtual host 'telemetry'", "Nova notifications")
        self.set("bayplan", "tracker", transport_url=f"{URL}telemetry")
        self.passes()

    def test_durable_queues_on_one_side_only(self):
        self.set("nova", RABBIT, rabbit_quorum_queue=True)
        self.fails(
            "Nova's queues are durable",
            "Nova queue settings",
            "Nova filter's way to the engine",
        )
        self.set("bayplan", RABBIT, amqp_durable_queues=True)
        self.fails("Heat's are not", "Heat plug-in's way to the engine")
        self.set(
            "heat", "DEFAULT", transport_url=f"{URL}?amqp_durable_queues=true"
        )
        self.passes()
        self.set("bayplan", "tracker", pool="")
        self.fails("rabbit_quorum_queue", "Nova queue settings")

    def test_auto_delete_on_one_side_only(self):
        self.set("heat", RABBIT, amqp_auto_delete=True)
        self.fails("amqp_auto_delete", "Heat plug-in's way to the engine")

    def test_fewer_placement_results_than_hosts(self):
        self.set("nova", "scheduler", max_placement_results=3)
        self.passes()
        self.set("nova", "scheduler", max_placement_results=2)
        self.fails("at most 2 of the 3 hosts", "Nova placement results")

    def test_hosts_that_cannot_be_counted(self):
        self.cloud.faults["resource_providers"] = 503, {}
        self.warns("HTTP 503", "Nova placement results")

    def test_the_filter_not_enabled_or_not_last(self):
        for filters, text in (
            ([], "ignore plans"),
            (f"BayplanFilter, {STOCK}", "A later filter"),
        ):
            self.set("nova", "filter_scheduler", enabled_filters=filters)
            self.fails(text, "Nova filter")

    def test_the_filter_not_available_or_alone(self):
        for filters, text in ([], FILTER), (FILTER, "all_filters"):
            self.set("nova", "filter_scheduler", available_filters=filters)
            self.fails(text, "Nova filter")

    def test_plug_ins_that_call_another_region(self):
        self.set("bayplan", "DEFAULT", region="east")
        self.set("heat", "bayplan", region="east")
        self.fails("'RegionOne'", "Nova filter's way to the engine")
        self.set("nova", "bayplan", region="east")
        self.set("heat", "bayplan", region="west")
        self.fails("'west'", "Heat plug-in's way to the engine")

    def test_a_plug_in_on_another_virtual_host(self):
        self.set("heat", "DEFAULT", transport_url=f"{URL}heat")
        self.fails("virtual host 'heat'", "Heat plug-in's way to the engine")
        self.set("heat", "bayplan", transport_url=URL)
        self.passes()

    def test_a_mirror_that_nova_ignores_or_turns_into_a_cage(self):
        self.set("bayplan", "aggregates", mirror=True)
        self.set("bayplan", "planning", nova_config=self.folder / "nova.conf")
        self.fails(ISOLATION, "Exclusive hosts")
        filters = f"{STOCK},{ISOLATION},BayplanFilter"
        self.set("nova", "filter_scheduler", enabled_filters=filters)
        self.passes()
        self.set(
            "nova", "scheduler", limit_tenants_to_placement_aggregate=True
        )
        self.fails("confined", "Exclusive hosts")

    def test_an_aggregate_that_the_mirror_left_behind(self):
        mark = {"bayplan:mirror": "RegionOne:u"}
        row = {"id": 1, "uuid": "u", "name": "relic", "metadata": mark}
        self.cloud.faults["os-aggregates"] = 200, {"aggregates": [row]}
        self.warns("left relic behind", "Exclusive hosts")

    def test_heat_without_hints(self):
        self.set("heat", "DEFAULT", stack_scheduler_hints=[])
        self.fails("stack_scheduler_hints", "Heat options")

    def test_heat_without_convergence(self):
        self.set("heat", "DEFAULT", convergence_engine=False)
        self.fails("convergence_engine", "Heat options")

    def test_a_heat_that_the_plug_in_does_not_support(self):
        self.cloud.more_services["orchestration"] = "heat"
        self.warns("restart heat-engine", "Heat plug-in")
        support = {"status": "UNSUPPORTED", "message": "It has no state_set"}
        self.cloud.faults["Bayplan::Rule"] = 200, {"support_status": support}
        self.fails("It has no state_set. No stack is planned", "Heat plug-in")
        support["status"] = "SUPPORTED"
        self.passes()

    def test_a_plug_in_that_heat_would_not_load(self):
        for name, text in (
            ("ours.py", f"# {IMPORT}"),
            ("ours.py", f"{IMPORT.strip()} as other"),
            ("ours.py", f"{IMPORT}("),
            ("ours.txt", IMPORT),
            ("ours.old.py", IMPORT),
            ("setup.py", IMPORT),
            ("folder/ours.py", IMPORT),
        ):
            path = self.plugin.parent / name
            path.parent.mkdir(exist_ok=True)
            path.write_text(text)
            self.fails(IMPORT.strip(), "Heat plug-in")
        path.with_name("__init__.py").touch()
        self.passes()

    def test_an_absent_file_is_a_warning_unless_it_is_not_needed(self):
        del self.files["heat"]
        (self.folder / "heat.conf").unlink()
        self.warns(
            "heat.conf is absent",
            "Heat options",
            "Heat plug-in",
            "Heat plug-in's way to the engine",
        )
        self.set("nova", "filter_scheduler", enabled_filters=[])
        self.assertEqual({}, self.problems("--noheat", "--nofilter"))

    def test_files_are_found_where_their_services_would_find_them(self):
        self.useFixture(fixtures.EnvironmentVariable("HOME", str(self.folder)))
        self.set("heat", "DEFAULT", convergence_engine=False)
        problems = self.problems(words=self.words()[:1])
        self.assertEqual({"Heat options"}, problems.keys())

    def test_a_later_directory_overrides_the_file(self):
        (folder := self.folder / "more").mkdir()
        (folder / "a.conf").write_text("[bayplan]\nregion = west\n")
        self.assertEqual(
            {"Nova filter's way to the engine"},
            self.problems(f"--nova-config={folder}").keys(),
        )

    def test_values_that_cannot_be_read_never_show_a_password(self):
        link = "Heat plug-in's way to the engine"
        self.set("heat", "DEFAULT", transport_url="user:s3cret@broker")
        self.fails("transport_url", link)
        self.set("heat", "DEFAULT", transport_url="rabbit://u:$s3cret@broker")
        self.warns("refers with $", link)
        self.set("heat", "DEFAULT", transport_url=f"{URL}\ns3cret")
        self.fails(
            "Heat's configuration", link, "Heat options", "Heat plug-in"
        )

    def test_a_value_of_the_wrong_type(self):
        self.set("nova", "scheduler", max_placement_results="many")
        self.fails("max_placement_results", "Nova placement results")

    def test_another_command_is_refused(self):
        with contextlib.redirect_stderr(io.StringIO()) as errors:
            code = status.main([*self.words(), "upgrade", "now"])
        self.assertEqual(2, code)
        self.assertIn("upgrade check", errors.getvalue())
