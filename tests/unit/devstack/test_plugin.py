"""The DevStack plug-in, phase by phase, over stubs.

Set BAYPLAN_DEVSTACK to a checkout of DevStack to use its own inc/ini-config.
"""

import base64
import getpass
import os
import subprocess
from pathlib import Path

import fixtures
import requests
import testtools

from bayplan.cmd.checks import heat, nova
from bayplan.cmd.checks.installation import Installation
from bayplan.conf import opts
from bayplan.openstack import connection
from bayplan.store import database
from tests.support import paths

PLUGIN = paths.ROOT / "devstack"
STUBS = Path(__file__).with_name("stubs.sh")
PHASES = "pre-install", "install", "post-config", "extra", "test-config"
URL = "rabbit://stack:pw@broker.invalid:5672/"
ALL_FILTERS = "nova.scheduler.filters.all_filters"
FILTER = "bayplan.plugins.nova_filter.BayplanFilter"
ISOLATION = "AggregateMultiTenancyIsolation"

# As stack.sh does it: in one shell, where a command that fails ends all.
SCRIPT = """
set -o errexit
source "$1"
source "$2/settings"
for phase in "${@:3}"; do
    source "$2/plugin.sh" $phase
done
"""
NOVA_CONF = f"""
[DEFAULT]
transport_url = {URL}
[filter_scheduler]
enabled_filters = ComputeFilter,SameHostFilter
[notifications]
notification_format = unversioned
"""


class PluginTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.root = root = Path(self.useFixture(fixtures.TempDir()).path)
        self.conf = root / "etc/bayplan.conf"
        self.nova_conf, self.heat_conf = root / "nova.conf", root / "heat.conf"
        self.cell_conf = root / "nova_cell1.conf"
        self.nova_conf.write_text(NOVA_CONF)
        self.heat_conf.write_text(f"[DEFAULT]\ntransport_url = {URL}\n")
        self.cell_conf.write_text(f"[DEFAULT]\ntransport_url = {URL}cell1\n")
        (root / "bin").mkdir()
        self.variables = {
            "PATH": os.environ["PATH"],
            "BAYPLAN_DEVSTACK": os.environ.get("BAYPLAN_DEVSTACK", ""),
            "CALLS": root / "calls",
            "BAYPLAN_BIN_DIR": root / "bin",
            "BAYPLAN_CONF_DIR": self.conf.parent,
            "DATA_DIR": root / "data",
            "NOVA_CONF": self.nova_conf,
            "HEAT_CONF": self.heat_conf,
            "DEVSTACK_PLUGINS": ",heat,bayplan",
            "ENABLED_SERVICES": "n-api,n-sch,n-cond,n-cpu,h-eng",
            "ENABLE_DEBUG_LOG_LEVEL": "True",
            "KEYSTONE_SERVICE_URI": "http://keystone.invalid/identity",
            "NOVA_NUM_CELLS": "1",
            "PYTHON3_VERSION": "STUB",
            "REGION_NAME": "east",
            "SERVICE_DOMAIN_NAME": "Default",
            "SERVICE_HOST": "cloud.invalid",
            "SERVICE_PASSWORD": "pw",
            "SERVICE_PROTOCOL": "https",
            "SERVICE_PROJECT_NAME": "service",
            "SERVICE_TIMEOUT": "0",
            "STACK_USER": getpass.getuser(),
        }

    def shell(self, phases, variables):
        (self.root / "calls").write_text("")
        return subprocess.run(
            ["bash", "-c", SCRIPT, "-", STUBS, PLUGIN, *phases],
            env=self.variables | variables,
            cwd=self.root,
            capture_output=True,
            text=True,
            timeout=60,
        )

    def run_phases(self, *phases, **variables):
        """Return the calls that DevStack got, without define_plugin."""
        done = self.shell(phases, variables)
        self.assertEqual((0, ""), (done.returncode, done.stderr))
        calls = (self.root / "calls").read_text()
        calls = calls.replace(str(paths.ROOT), "SOURCE")
        return calls.replace(str(self.root), "").splitlines()[1:]

    def stack(self, **variables):
        return self.run_phases(*(f"stack {p}" for p in PHASES), **variables)

    def dies(self, text, **variables):
        done = self.shell([f"stack {p}" for p in PHASES], variables)
        self.assertEqual(1, done.returncode)
        self.assertIn(text, done.stderr)

    def load(self, nova_conf=None):
        """Read the three services' files with oslo.config."""
        conf = opts.new_conf()
        database.register_options(conf)
        opts.parse(conf, [f"--config-file={self.conf}"])
        nova_conf = nova_conf or self.nova_conf
        return Installation(conf, [str(nova_conf)], [str(self.heat_conf)])

    def test_it_installs_signs_up_migrates_starts_and_checks(self):
        conf = "--config-file|/etc/bayplan.conf"
        self.assertEqual(
            [
                "pip|install|-e|SOURCE[mysql]",
                "install_apache_uwsgi",
                "pip_install|--no-deps|-e|SOURCE/client",
                "pip_install|--no-deps|-e|SOURCE",
                "write_uwsgi_config|/etc/bayplan-uwsgi.ini|"
                "bayplan.wsgi.api:application|/bayplan||bayplan-api",
                "create_service_user|bayplan|admin",
                "get_or_add_user_project_role|admin|bayplan|demo|Default|"
                "default",
                "recreate_database|bayplan",
                f"bayplan-manage|{conf}|db|sync",
                "run_process|bayplan-engine|/data/bayplan/venv/bin/"
                "bayplan-engine --config-file /etc/bayplan.conf",
                f"bayplan|host|list|{conf}",
                "get_or_create_service|bayplan|bayplan|"
                "Placement and update planner",
                "get_or_create_endpoint|bayplan|east|"
                "https://cloud.invalid/bayplan",
                "run_process|bayplan-api|uwsgi --procname-prefix bayplan-api "
                "--ini /etc/bayplan-uwsgi.ini",
                f"bayplan-status|{conf}|--nova-config|/nova.conf|"
                "--heat-config|/heat.conf|upgrade|check",
            ],
            self.stack(),
        )
        self.assertTrue((self.root / "bin/bayplan-status").is_file())

    def test_bayplan_status_finds_fault_before_and_none_after(self):
        # No Heat runs here to be asked.
        self.patch(heat, "_plugin_running", lambda installation: ())
        checks = (
            nova.notifications,
            nova.scheduler_model,
            nova.filter_enabled,
            nova.filter_link,
            nova.isolation,
            heat.engine_options,
            heat.plugin_loaded,
            heat.plugin_link,
        )

        def faulty():
            installation = self.load()
            return tuple(c for c in checks if list(c(installation)))

        self.stack(ENABLED_SERVICES="")
        self.assertEqual(checks, faulty())
        self.stack()
        self.assertEqual((), faulty())

    def test_the_engine_gets_its_region_database_and_credentials(self):
        bundle = requests.certs.where()
        self.stack(ENABLED_SERVICES="n-api,tls-proxy", SSL_BUNDLE_FILE=bundle)
        conf = self.load().engine
        session = connection.connect(conf).session
        self.assertEqual(("east", True), (conf.region, conf.aggregates.mirror))
        self.assertEqual([str(self.nova_conf)], conf.planning.nova_config)
        self.assertEqual(
            "mysql+pymysql://root:pw@db.invalid/bayplan?charset=utf8",
            conf.database.connection,
        )
        self.assertEqual(
            ("http://keystone.invalid/identity", bundle),
            (session.auth.auth_url, session.verify),
        )
        self.assertEqual(0o600, self.conf.stat().st_mode & 0o777)

    def test_the_api_can_check_tokens_and_the_engine_has_a_key(self):
        self.stack()
        conf = self.load().engine
        self.assertIn("keystone_authtoken", conf.list_all_sections())
        (key,) = conf.security.encryption_keys
        self.assertEqual(32, len(base64.urlsafe_b64decode(key)))

    def test_the_api_can_be_left_out(self):
        calls = self.stack(DISABLED_SERVICES="bayplan-api")
        self.assertNotIn("uwsgi", "".join(calls))
        self.assertNotIn("keystone_authtoken", self.conf.read_text())

    def test_the_engine_reads_each_cells_database(self):
        (self.root / "nova_cell2.conf").touch()
        self.stack(NOVA_NUM_CELLS="2")
        self.assertEqual(
            [
                f"mysql+pymysql://root:pw@db.invalid/{name}?charset=utf8"
                for name in ("nova_cell1", "nova_cell2")
            ],
            self.load().engine.tracker.cell_database,
        )

    def test_a_password_stays_as_it_was_typed(self):
        for password in (" a  * $region $$ \\$x \\ & #;", '"$(touch x)`"'):
            self.stack(SERVICE_PASSWORD=password)
            conf = self.load().engine
            connection.connect(conf)
            self.assertEqual(password, conf.nova.password)
        self.dies("line break", SERVICE_PASSWORD="pw\n[database]")

    def test_a_cells_conductor_notifies_on_the_shared_virtual_host(self):
        self.stack()
        self.assertEqual(
            [], list(nova.notifications(self.load(self.cell_conf)))
        )

    def test_legacy_notifications_are_neither_stopped_nor_started(self):
        for before, after in ("unversioned", "both"), ("versioned",) * 2:
            self.nova_conf.write_text(NOVA_CONF.replace("unversioned", before))
            self.stack()
            notifications = self.load().nova.notifications
            self.assertEqual(after, notifications.notification_format)

    def test_running_it_again_adds_nothing_twice(self):
        self.assertEqual(self.stack(), self.stack())
        found = self.load()
        scheduler = found.nova.filter_scheduler
        self.assertEqual([ALL_FILTERS, FILTER], scheduler.available_filters)
        self.assertEqual(
            ["ComputeFilter", "SameHostFilter", ISOLATION, "BayplanFilter"],
            scheduler.enabled_filters,
        )
        self.assertEqual(5, len(found.heat.plugin_dirs))
        self.assertEqual(1, self.conf.read_text().count("[nova]"))

    def test_what_other_plug_ins_added_is_kept(self):
        available = [ALL_FILTERS, "their.Filter"]
        lines = "".join(f"\navailable_filters = {each}" for each in available)
        self.nova_conf.write_text(
            NOVA_CONF.replace(
                "SameHostFilter", f" BayplanFilter, Filter{lines}"
            )
        )
        self.heat_conf.write_text("[DEFAULT]\nplugin_dirs = /theirs\n")
        self.stack(BAYPLAN_MIRROR="False")
        found = self.load()
        scheduler = found.nova.filter_scheduler
        self.assertEqual([*available, FILTER], scheduler.available_filters)
        self.assertEqual(
            ["ComputeFilter", "Filter", "BayplanFilter"],
            scheduler.enabled_filters,
        )
        self.assertEqual("/theirs", found.heat.plugin_dirs[0])
        self.assertFalse(found.engine.aggregates.mirror)

    def test_without_heat_nothing_of_heats_is_touched(self):
        self.heat_conf.unlink()
        calls = self.stack(ENABLED_SERVICES="n-api,n-sch")
        self.assertIn("|--noheat|", calls[-1])
        self.assertFalse(self.heat_conf.exists())

    def test_a_compute_node_gets_only_notifications(self):
        calls = self.stack(
            ENABLED_SERVICES="n-cpu", DISABLED_SERVICES="bayplan-engine"
        )
        self.assertEqual([], calls)
        self.assertIn("vm_and_task_state", self.nova_conf.read_text())
        self.assertNotIn("BayplanFilter", self.nova_conf.read_text())

    def test_offline_it_uses_what_was_installed(self):
        self.stack()
        self.assertNotIn(
            "pip|install|-e|SOURCE[mysql]", self.stack(OFFLINE="True")
        )

    def test_settings_that_cannot_work_stop_it_before_it_installs(self):
        self.dies("must follow", DEVSTACK_PLUGINS=",bayplan,aodh,heat")
        self.dies("BAYPLAN_REGION", REGION_NAME="the east")
        self.dies("USE_VENV", USE_VENV="True")
        self.assertFalse((self.root / "data").exists())

    def test_a_silent_engine_or_a_failed_check_stops_it(self):
        self.dies("did not start", STATUS_bayplan="4")
        self.dies("bayplan-api did not start", STATUS_api="1")
        self.dies("misconfiguration", STATUS_bayplan_status="2")
        self.stack(STATUS_bayplan_status="1")

    def test_unstack_stops_it_and_clean_removes_only_its_own(self):
        self.stack()
        theirs = self.conf.with_name("other.conf")
        theirs.touch()
        self.assertEqual(
            ["stop_process|bayplan-api", "stop_process|bayplan-engine"],
            self.run_phases("unstack"),
        )
        self.run_phases("clean", "clean")
        left = [
            path
            for folder in ("bin", "data", "etc")
            for path in (self.root / folder).iterdir()
        ]
        self.assertEqual([theirs], left)

    def test_the_sample_enables_the_plug_ins_in_an_order_that_works(self):
        sample = (PLUGIN / "local.conf.sample").read_text()
        localrc = sample.partition("[[local|localrc]]")[2].partition("[[")[0]
        stub = 'function enable_plugin { printf ",$1"; }'
        plugins = subprocess.check_output(
            ["bash", "-ec", stub + localrc], text=True
        )
        self.assertEqual({"", "heat", "bayplan"}, set(plugins.split(",")))
        self.stack(DEVSTACK_PLUGINS=plugins)
