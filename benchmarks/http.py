"""A plan over HTTP, under gunicorn, beside the same plan over RPC."""

import os
import socket
import subprocess
import sys

import requests
from keystoneauth1.fixture import V3Token

from benchmarks import clouds
from benchmarks.plan import planning
from benchmarks.rig import OPERATOR, PATIENCE, Rig, medians, timed
from benchmarks.rows import Row, duration, require
from tests.support import fake_cloud

MOST_CALLS = 2
_TOKENS = "/identity/v3/auth/tokens"


class _Keystone(fake_cloud.FakeCloud):
    """It takes any token for the operator's."""

    def read(self, path, query):
        if path != _TOKENS:
            raise KeyError(path)
        token = V3Token(project_id=OPERATOR["project_id"])
        for role in OPERATOR["roles"]:
            token.add_role(name=role)
        return token


def _serve(rig, keystone):
    """Start the API, and return its URL."""
    login = "".join(f"{k} = {v}\n" for k, v in keystone.credentials().items())
    (rig.folder / "bayplan.conf").write_text(
        f"[DEFAULT]\ntransport_url = {rig.broker.transport_url}\n"
        f"log_file = {rig.folder}/api.log\n"
        f"[keystone_authtoken]\ninterface = public\n{login}"
        f"www_authenticate_uri = {keystone.url}\n"
    )
    with socket.create_server(("127.0.0.1", 0)) as listener:
        process = subprocess.Popen(
            [
                *(sys.executable, "-m", "gunicorn", "--threads=16"),
                *("--log-level=error", f"--bind=fd://{listener.fileno()}"),
                "bayplan.wsgi.api:application",
            ],
            env=os.environ
            | dict.fromkeys(("HOME", "OS_BAYPLAN_CONFIG_DIR"), rig.folder),
            pass_fds=[listener.fileno()],
        )
        rig.addCleanup(process.wait)
        rig.addCleanup(process.terminate)
        return f"http://127.0.0.1:{listener.getsockname()[1]}"


def run(hosts=10_000, sizes=(100, 10), rounds=200):
    with Rig() as rig, requests.Session() as session:
        keystone = rig.useFixture(_Keystone())
        url = _serve(rig, keystone)
        _, client = rig.engine(clouds.snapshot(hosts))
        session.headers["X-Auth-Token"] = "operator"
        session.trust_env = False

        def post(manifest):
            reply = session.post(
                f"{url}/v1/plans",
                json={"manifest": manifest},
                timeout=PATIENCE,
            )
            require(reply.ok, f"the API answered {reply.status_code}")
            return reply.json()

        for servers in sizes:
            manifest = clouds.stack(servers)

            def over_http(manifest=manifest):
                seconds, plan = timed(lambda: post(manifest))
                clouds.check(plan, manifest)
                return seconds

            ours, rpc = medians(rounds, over_http, planning(client, manifest))
            checks = [line for line in keystone.requests if _TOKENS in line]
            require(len(checks) < 3, "the token was not cached")
            yield Row(
                f"plan {servers} servers on {hosts:,} hosts over HTTP",
                duration(ours),
                f"over RPC: {duration(rpc)}",
                ours / rpc,
                f"at most {MOST_CALLS} times",
                ours <= MOST_CALLS * rpc,
            )
