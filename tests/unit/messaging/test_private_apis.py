"""What Bayplan uses of oslo.messaging beyond its public API.

If a test here fails, a release has changed one of these. Adapt the module of
bayplan.messaging that the failure names; no other package uses them.
"""

import ast
import importlib
import inspect
import re

import oslo_messaging
import testtools

from bayplan.conf import opts
from bayplan.messaging import servers, transports
from tests.support import paths

_RABBIT = "oslo_messaging._drivers.impl_rabbit"
_SERVER = "oslo_messaging.server:MessageHandlingServer"

# Our module, their function, and the parameters that we pass or override.
_FUNCTIONS = [
    ("servers", f"{_SERVER}._on_incoming", "incoming"),
    ("servers", f"{_SERVER}._process_incoming", "incoming"),
    ("servers", f"{_SERVER}._create_listener", ""),
    ("tls", f"{_RABBIT}:Connection._fetch_ssl_params", ""),
    ("tls", f"{_RABBIT}:Connection.ensure_connection", ""),
    ("event_ttl", f"{_RABBIT}:Connection._set_current_channel", "new_channel"),
    (
        "transports",
        "oslo_messaging:Transport._send_notification",
        "target ctxt message version retry",
    ),
    (
        "transports",
        "oslo_messaging._drivers.common:ConfigOptsProxy.__init__",
        "conf url group",
    ),
    (
        "in_memory",
        "kombu.transport.memory:Channel._put",
        "queue message kwargs",
    ),
]
# Our module, their class, and what its source must still have.
_INTERNALS = [
    ("servers", f"{_RABBIT}:RabbitMessage", "self._raw_message = "),
    ("servers", f"{_RABBIT}:Consumer", servers._UNDECODABLE),
    (
        "servers",
        "oslo_messaging._drivers.base:PollStyleListenerAdapter",
        "self._listen_thread = ",
    ),
    ("event_ttl", f"{_RABBIT}:Connection", "self._producer.publish("),
    (
        "tls",
        "oslo_messaging._drivers.pool:ConnectionPool",
        "self.connection_cls(",
    ),
]


class PrivateApiTest(testtools.TestCase):
    def find(self, user, name):
        module, _, path = name.partition(":")
        try:
            found = importlib.import_module(module)
            for part in path.split("."):
                found = getattr(found, part)
        except (ImportError, AttributeError):
            self.fail(f"{name} is gone, and messaging/{user}.py uses it")
        return found

    def test_the_functions_that_we_call_have_the_same_parameters(self):
        for user, name, expected in _FUNCTIONS:
            _, *found = inspect.signature(self.find(user, name)).parameters
            self.assertEqual(
                expected.split(),
                found,
                f"{name} has changed, and messaging/{user}.py uses it",
            )

    def test_the_classes_that_we_reach_into_have_the_same_parts(self):
        for user, name, part in _INTERNALS:
            self.assertTrue(
                part in inspect.getsource(self.find(user, name)),
                f"{name} lacks {part!r}, and messaging/{user}.py needs it",
            )

    def test_a_transport_has_a_pool_whose_connections_we_can_replace(self):
        transport = transports.rpc_transport(opts.load(), "kombu+memory:////")
        self.addCleanup(transport.cleanup)
        self.assertIs(
            oslo_messaging._drivers.impl_rabbit.Connection,
            transport._driver._connection_pool.connection_cls,
            "messaging/tls.py and event_ttl.py replace this class",
        )

    def test_the_driver_logs_under_the_name_that_we_filter(self):
        theirs = self.find("servers", f"{_RABBIT}:LOG")
        self.assertEqual(transports.DRIVER_LOG.name, theirs.name)

    def test_no_other_package_uses_any_of_them(self):
        private = re.compile(
            r"oslo_messaging\.(_|rpc\.server|notify\.)"
            r"|\._(driver\._|raw_message|send_notification|listen_thread"
            r"|\w+_incoming|create_listener)"
        )
        source = paths.ROOT / "engine/bayplan"
        users = {
            path.relative_to(source).parts[0]
            for path in source.rglob("*.py")
            if private.search(_with_full_imports(path.read_text()))
        }
        self.assertEqual({"messaging"}, users)


def _with_full_imports(text):
    imported = [
        f"{node.module}.{each.name}"
        for node in ast.parse(text).body
        if isinstance(node, ast.ImportFrom)
        for each in node.names
    ]
    return "\n".join([text, *imported])
