"""Mistakes are told without the secrets near them, which rest encrypted."""

import contextlib
import io
import logging
import pathlib
import sqlite3
import traceback
import zlib

import fixtures
import testtools
from cryptography.fernet import Fernet
from oslo_config import cfg
from oslo_context import fixture as context_fixture
from oslo_context.context import RequestContext

from bayplan.cmd import cli, engine, manage, status
from bayplan.conf import opts
from bayplan.model.errors import InvalidInput, Unavailable
from bayplan.openstack.driver import job
from bayplan.plugins import connection
from tests.support import fake_cloud
from tests.unit.cli.running import CLOUD
from tests.unit.formats.heat import stacks
from tests.unit.service import story
from tests.unit.service.deployments.test_applying import ApplyingCase

CANARY = "canary"
SOURCE = "[DEFAULT]\nconfig_source = v\n[v]\ndriver = remote_file\n"
GROUP = "name: shop\ngroups:\n  db:\n    flavor: small\n"
HIDDEN = (
    "heat_template_version: wallaby\nparameters:\n  p: {hidden: true, %s}\n"
)
SERVER = "resources:\n  s: {type: OS::Nova::Server, properties: {%s}}\n"
USES = SERVER % "flavor: small, %s"
DOCUMENTS = [
    GROUP + '    user_data: "canary\n',
    GROUP + "    user_data: canary: canary: canary\n",
    GROUP + "    user_data: |\n      x\n     canary\n",
    GROUP + "    user_data: |\n      x\n\tcanary\n",
    GROUP + "    user_data: [canary]\n",
    GROUP + "    user_data: {canary: canary}\n",
    GROUP + "    user_data: *canary\n",
    GROUP + "    user_data: !canary x\n",
    GROUP + "    user_data: !!int canary\n",
    GROUP + '    user_data: "canary\\q"\n',
    GROUP + "    user_data: canary\x01\n",
    GROUP + "    user_data: canary\n    user_data: canary\n",
    GROUP + "    userdata: canary\n",
    GROUP + f"    user_data: {'canary' * 10_000}\n",
    '{"name": "shop", "groups": {"db": {"user_data": "canary}}}',
    HIDDEN % "type: number, default: canary",
    HIDDEN % "type: boolean, default: canary",
    HIDDEN % "type: json, default: '{canary'",
    HIDDEN % "type: string, default: [canary]",
    HIDDEN % "type: string, default: canary, constraints: [length: {max: 1}]",
    HIDDEN
    % "type: string, default: canary, constraints: [allowed_values: [a]]",
    *(
        HIDDEN % "type: string, default: canary" + use
        for use in (
            USES % "name: {get_param: p}, image: {get_param: p}",
            USES % "scheduler_hints: {group: {get_param: p}}",
            USES % "user_data: {get_file: {get_param: p}}",
            USES % "user_data: {str_split: [x, {get_param: p}, 9]}",
            USES % "user_data: {map_merge: [{get_param: p}]}",
            USES % "user_data: {digest: [{get_param: p}, x]}",
            USES
            % "name: {yaql: {expression: $.data.x, data: {get_param: p}}}",
            "resources:\n  g: {type: OS::Heat::ResourceGroup, properties: "
            "{count: {get_param: p}, resource_def: {type: OS::Heat::None}}}",
        )
    ),
]


class QuotingTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.log = self.useFixture(fixtures.FakeLogger(level=1))
        self.file = pathlib.Path(self.useFixture(fixtures.TempDir()).join("f"))

    def said(self, command, *words):
        stream = io.StringIO()
        with (
            contextlib.redirect_stdout(stream),
            contextlib.redirect_stderr(stream),
        ):
            command.main(list(map(str, words)))
        self.assertNotEqual("", stream.getvalue())
        return stream.getvalue() + self.log.output

    def test_no_plan_or_complaint_quotes_user_data_or_a_hidden_parameter(self):
        leaks = {}
        for text in DOCUMENTS:
            self.file.write_text(text)
            for form in "text", "json", "html":
                words = "plan", self.file, "--snapshot", CLOUD, "-f", form
                if CANARY in (said := self.said(cli, *words)):
                    leaks.setdefault(text[-150:], said[:400])
        self.assertEqual({}, leaks)

    def test_no_command_quotes_a_password_from_a_faulty_configuration(self):
        cloud = self.useFixture(fake_cloud.FakeCloud())
        cloud.faults["/faulty"] = 200, "[nova]\ncanary"
        # So that it answers without a token.
        cloud.tokens.add(None)
        source = f"{SOURCE}uri = " + cloud.url.replace("//", "//user:canary@")
        for text, told in (
            ("[nova]\npassword canary", "f:2"),
            ("[monitoring]\nhost = a$canary", "write $$"),
            ("[security]\nencryption_keys = a$canary", "write $$"),
            (f"{source}/absent", "the source [v]: HTTP 404"),
            (f"{source}/faulty", "the source [v]: ConfigFileParseError"),
            (source.replace("remote_file", "x"), "no driver 'x'"),
        ):
            self.file.write_text(text)
            for command, *words in (
                [engine],
                [manage, "db", "version"],
                [status, "upgrade", "check"],
                [cli, "status"],
            ):
                said = self.said(command, "--config-file", self.file, *words)
                self.assertIn(told, said)
                self.assertNotIn(CANARY, said)

    def test_a_source_s_address_is_left_out_of_a_dump_of_the_options(self):
        cloud = self.useFixture(fake_cloud.FakeCloud())
        cloud.faults["/file"] = 200, "[DEFAULT]\nregion = far"
        cloud.tokens.add(None)
        self.file.write_text(f"{SOURCE}uri = {cloud.url}/file?key=canary")
        conf = opts.load([self.file])
        conf.log_opt_values(logging.getLogger(), logging.INFO)
        self.assertRegex(self.log.output, r"(?s)= far\n.*v\.uri += \*")

    def test_a_plug_in_quotes_no_faulty_url_and_passes_on_no_token(self):
        self.useFixture(context_fixture.ClearRequestContext())
        RequestContext(auth_token=CANARY, service_token=CANARY)
        self.assertNotIn(CANARY, str(connection._context()))
        for url in (
            "//user:canary@127.0.0.1",
            "rabbit://user:canary/x@127.0.0.1",
        ):
            way = connection.EngineConnection(conf := cfg.ConfigOpts())
            conf.set_override("transport_url", url, "bayplan")
            error = self.assertRaises(
                Unavailable, way.call_for_a_tenant, print
            )
            told = traceback.format_exception(error)
            self.assertNotIn(CANARY, "".join(told))

    def test_a_server_s_fault_ends_where_it_would_quote_user_data(self):
        server = {
            "fault": {"message": "Failed: [parameters: ('Y2FuYXJ5LWN ... ')]"},
            "OS-EXT-SRV-ATTR:user_data": "Y2FuYXJ5LWNhbmFyeQ==",
        }
        self.assertEqual("Failed: [parameters: ('***", job._fault_of(server))


class EncryptionTest(ApplyingCase):
    def restart(self, *keys):
        live = self.nova, self.engine.endpoints[0].driver
        self.start(live=live, security={"encryption_keys": list(keys)})

    def deploy(self, name):
        doc = story.manifest(name, image="one", user_data=f"{CANARY} {name}")
        self.ended(self.client.apply(story.ALPHA, doc, key=name))
        template = stacks.hot(s=stacks.server("large", user_data=CANARY))
        self.client.reserve_stack(
            story.ADMIN,
            stack={"template": template},
            stack_id=name,
            name=name,
            key=f"s{name}",
        )

    def readable(self):
        """Count the values, in all tables, that a thief could read it in."""
        found = 0
        with contextlib.closing(sqlite3.connect(f"{self.folder}/db")) as db:
            tables = "SELECT name FROM sqlite_master WHERE type = 'table'"
            for (table,) in db.execute(tables).fetchall():
                for row in db.execute(f"SELECT * FROM {table}"):
                    for value in row:
                        with contextlib.suppress(TypeError, zlib.error):
                            value = zlib.decompress(value)
                        found += CANARY in str(value)
        return found

    def test_old_rows_open_new_ones_are_encrypted_and_keys_rotate(self):
        first, second = (Fernet.generate_key().decode() for _ in range(2))
        self.start_acting()
        self.deploy("old")
        in_the_clear = self.readable()
        self.assertGreater(in_the_clear, 1)

        self.restart(first)
        self.deploy("new")
        self.assertLessEqual(self.readable(), in_the_clear)

        self.restart(second, first)
        deployments = self.engine.region.snapshot().deployments
        self.assertEqual(
            [["canary new"], ["canary old"]],
            sorted(
                list(record.deployment.user_data.values())
                for record in deployments.values()
                if record.managed
            ),
        )
        for keys in [second], []:
            error = self.assertRaises(Unavailable, self.restart, *keys)
            self.assertIn("encryption_keys", str(error))
        error = self.assertRaises(InvalidInput, self.restart, CANARY)
        self.assertNotIn(CANARY, str(error))
