"""`openstack bayplan`, in this process, with the commands of setup.cfg."""

import configparser
import dataclasses
import io
import pkgutil
import types

import openstack
from cliff import app, commandmanager
from keystoneauth1 import session, token_endpoint

from bayplanclient import sdk
from tests.support import paths


def commands():
    setup = configparser.ConfigParser()
    setup.read(paths.ROOT / "client/setup.cfg")
    lines = setup["options.entry_points"]["openstack.bayplan.v1"]
    pairs = (line.split(" = ") for line in lines.strip().splitlines())
    return {name.replace("_", " "): target for name, target in pairs}


def connect(url, token="token", auth=None):
    auth = auth or token_endpoint.Token(url, token)
    return openstack.connection.Connection(
        session=session.Session(auth), bayplan_endpoint_override=url
    )


@dataclasses.dataclass
class Said:
    status: int
    out: str
    err: str


class Shell(app.App):
    def __init__(self, conn, stdin):
        manager = commandmanager.CommandManager()
        for name, target in commands().items():
            manager.add_command(name, pkgutil.resolve_name(target))
        super().__init__(
            "openstack", "0", manager, stdin, io.StringIO(), io.StringIO()
        )
        self.client_manager = types.SimpleNamespace(bayplan=sdk.client(conn))

    def configure_logging(self):
        pass


def run(conn, *words, stdin=None):
    shell = Shell(conn, stdin or io.StringIO())
    status = shell.run(["bayplan", *map(str, words)])
    return Said(status, shell.stdout.getvalue(), shell.stderr.getvalue())
