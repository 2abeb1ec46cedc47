"""The client against a server that answers as each test tells it to."""

import ast
import http.server
import json
import pathlib
import threading
import types
from unittest import mock
from urllib import parse

import fixtures
import hypothesis
import testtools
from hypothesis import strategies as st
from keystoneauth1 import access, fixture
from keystoneauth1.identity import v3

from bayplanclient import errors, files, sdk, transport
from tests.support import paths
from tests.unit.client import shell

UNCHANGED = {
    "outcome": "unchanged",
    "steps": [],
    "changed": False,
    "run": None,
    "text": ["shop: unchanged"],
}


def failure(status, code, **headers):
    error = {"status": status, "code": f"bayplan.{code}", "detail": code}
    return status, {"errors": [error]}, headers


class Handler(http.server.BaseHTTPRequestHandler):
    def answer(self):
        url = parse.urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if url.path.rstrip("/") in ("", "/v1"):
            links = [{"rel": "self", "href": f"{self.server.url}/v1"}]
            version = {"id": "v1.0", "status": "CURRENT", "links": links}
            status, doc, headers = 200, {"versions": [version]}, {}
        else:
            self.server.asked.append(
                types.SimpleNamespace(
                    path=url.path,
                    query=parse.parse_qs(url.query, keep_blank_values=True),
                    key=self.headers["Idempotency-Key"],
                    body=body.decode(),
                )
            )
            status, doc, headers = self.server.answers.pop(0)
        if status is None:
            return
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(json.dumps(doc).encode())

    do_GET = do_POST = do_DELETE = answer

    def log_message(self, *_):
        pass


class ScriptedCase(testtools.TestCase):
    def setUp(self):
        super().setUp()
        server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
        self.url = server.url = f"http://127.0.0.1:{server.server_port}"
        self.asked = server.asked = []
        self.answers = server.answers = []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        self.addCleanup(server.server_close)
        self.addCleanup(server.shutdown)
        self.slept = []
        clock = types.SimpleNamespace(
            sleep=self.slept.append, monotonic=lambda: sum(self.slept)
        )
        self.useFixture(fixtures.MockPatchObject(transport, "time", clock))
        self.log = self.useFixture(fixtures.FakeLogger(level=10))
        self.conn = shell.connect(self.url)
        self.client = sdk.client(self.conn)


class RepeatTest(ScriptedCase):
    def test_a_change_is_repeated_with_its_key_after_the_pause_asked_for(self):
        self.answers += [
            failure(429, "busy", Retry_After="7"),
            failure(503, "unavailable"),
            (None, None, None),
            (200, UNCHANGED, {}),
        ]

        self.assertEqual(UNCHANGED, self.client.apply({"name": "shop"}))

        (key,) = {each.key for each in self.asked}
        self.assertTrue(key)
        self.assertEqual([7, 1, 1], [int(each) for each in self.slept])

    def test_repeats_end_and_the_command_names_the_key(self):
        self.answers += [failure(503, "unavailable", Retry_After="8")] * 9

        said = shell.run(self.conn, "deployment", "delete", "shop")

        self.assertEqual((4, 4), (said.status, len(self.asked)))
        self.assertIn(f"repeat it with --key {self.asked[0].key}", said.err)

    def test_a_fault_is_not_repeated_and_a_proxys_page_is_not_shown(self):
        self.answers.append((500, "<html>", {}))

        said = shell.run(self.conn, "deployment", "list")

        self.assertEqual((4, 1), (said.status, len(self.asked)))
        self.assertIn("answered 500", said.err)


class RequestTest(ScriptedCase):
    def test_pages_are_followed_at_the_catalogues_address(self):
        link = {"rel": "next", "href": "/elsewhere?marker=a%2Fb&limit=1"}
        self.answers += [
            (200, {"holds": [1], "links": [link]}, {}),
            (200, {"holds": [2], "links": []}, {}),
        ]

        self.assertEqual([1, 2], list(self.client.list_holds(project="p")))

        last = self.asked[-1]
        self.assertEqual("/v1/holds", last.path)
        self.assertEqual({"project": ["p"], "marker": ["a/b"]}, last.query)

    def test_a_name_cannot_reach_another_resource(self):
        for name in "", "..", "a/../../holds":
            self.assertRaises(
                errors.InvalidInput, self.client.delete_deployment, name
            )
        self.answers.append((200, UNCHANGED, {}))

        self.client.delete_deployment("a?force=true", consent=[])

        (only,) = self.asked
        self.assertEqual("/v1/deployments/a%3Fforce%3Dtrue", only.path)
        self.assertEqual(({}, '{"consent": []}'), (only.query, only.body))

    def test_a_table_shows_a_control_character_as_text(self):
        row = {"id": "1", "server": "a\x1b[2Jb", "size_gb": 1}
        self.answers.append((200, {"orphans": [row], "links": []}, {}))

        said = shell.run(self.conn, "orphan", "list")

        self.assertIn(r"a\x1b[2Jb", said.out)


class DelegationTest(ScriptedCase):
    def setUp(self):
        super().setUp()
        auth = v3.ApplicationCredential(
            self.url,
            application_credential_id="cred",
            application_credential_secret="hunter2",
        )
        token = fixture.V3Token(application_credential_id="cred")
        auth.get_auth_ref = mock.Mock(
            return_value=access.create(body=token, auth_token="token")
        )
        self.conn = shell.connect(self.url, auth=auth)
        self.answers += [
            failure(403, "delegation_required"),
            (200, UNCHANGED, {}),
        ]

    def scale(self, *more):
        words = "deployment", "scale", "shop", "web", "+1"
        return shell.run(self.conn, *words, *more)

    def test_the_secret_is_not_sent_unasked(self):
        said = self.scale()

        self.assertEqual(2, said.status)
        self.assertIn("add --delegate-credential", said.err)
        self.assertNotIn("hunter2", str(self.asked))

    def test_it_is_sent_when_allowed_and_needed_and_is_not_logged(self):
        said = self.scale("--delegate-credential")

        first, second = self.asked
        self.assertEqual((0, first.key), (said.status, second.key))
        self.assertNotIn("hunter2", first.body + self.log.output)
        self.assertEqual(
            {"application_credential": {"id": "cred", "secret": "hunter2"}},
            json.loads(second.body)["delegation"],
        )


class FileTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        folder = self.useFixture(fixtures.TempDir()).path
        self.file = pathlib.Path(folder, "shop.yaml")

    @hypothesis.given(
        st.lists(st.text(st.characters(categories=["L", "N", "Zs"]))),
        st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be"]),
        st.sampled_from(["\n", "\r\n"]),
    )
    def test_a_file_reads_the_same_however_it_was_saved(
        self, lines, encoding, end
    ):
        lines = ["name: shop", *lines]
        self.file.write_bytes(end.join(lines).encode(encoding))

        self.assertEqual("\n".join(lines), files.read_text(str(self.file)))

    def test_another_encoding_is_refused_with_its_line(self):
        self.file.write_bytes("name: shop\n# café\n".encode("cp1252"))

        error = self.assertRaises(
            errors.InvalidInput, files.read_text, str(self.file)
        )

        self.assertIn("shop.yaml:2: not UTF-8 text", str(error))


class PackageTest(testtools.TestCase):
    def test_the_client_imports_nothing_of_the_engine(self):
        imported = {
            (getattr(node, "module", None) or alias.name).split(".")[0]
            for file in (paths.ROOT / "client/bayplanclient").rglob("*.py")
            for node in ast.walk(ast.parse(file.read_text()))
            if isinstance(node, ast.Import | ast.ImportFrom)
            for alias in node.names
        }

        self.assertIn("openstack", imported)
        heavy = {"bayplan", "numpy", "ortools", "oslo_messaging"}
        self.assertEqual(set(), heavy & imported)

    def test_the_manual_names_every_command(self):
        page = (paths.ROOT / "doc/source/user/openstack.rst").read_text()

        for name in shell.commands():
            self.assertIn(f"``{name.removeprefix('bayplan ')}", page)
