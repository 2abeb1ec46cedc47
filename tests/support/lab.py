"""The real OpenStack of tools/lab, as a fixture."""

import contextlib
import fcntl
import functools
import os
import shlex
import subprocess
import sys
from pathlib import Path

import fixtures
import openstack
import yaml

from tests import support
from tests.support import paths


def run(home, *words):
    """Run a verb on the lab in ``home``, and return what it printed."""
    done = subprocess.run(
        [sys.executable, paths.LAB / "lab", *words],
        env=os.environ | {"LAB_HOME": str(home)},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise RuntimeError(
            f"lab {' '.join(words)} failed:\n{done.stdout}{done.stderr}"
        )
    return done.stdout


@functools.cache
def exports(home):
    """The variables of ``lab env``."""
    words = shlex.split(run(home, "env"))
    return dict(word.split("=", 1) for word in words if word != "export")


@functools.cache
def _claim():
    """Of several labs, take one that no other worker has, for good."""
    homes = os.environ.pop("BAYPLAN_TEST_LABS", "")
    for home in filter(None, homes.split(os.pathsep)):
        with contextlib.suppress(BlockingIOError):
            lock = os.open(home, os.O_RDONLY)
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            os.environ.update(exports(Path(home)))
            return
    assert not homes, "there are more workers than labs"


class Lab(fixtures.Fixture):
    """The running lab that ``eval "$(tools/lab/lab env)"`` points at.

    ``admin``, ``alpha`` and ``beta`` are openstacksdk connections. The cloud
    is shared between tests, so each must delete what it creates.
    """

    def setUp(self):
        # Not in _setUp, which would turn a skip into an error.
        if not {"LAB_HOME", "LAB_BIN"} <= os.environ.keys():
            raise support.unavailable("needs a lab: run tools/test lab")
        super().setUp()

    def _setUp(self):
        _claim()
        self.home = Path(os.environ["LAB_HOME"])
        variables = exports(self.home)
        self.bin = Path(variables["LAB_BIN"])
        self.transport_url = variables["LAB_TRANSPORT_URL"]
        self.amqp_url = variables["LAB_AMQP_URL"]
        self.database_url = variables["LAB_DATABASE_URL"]
        self.bayplan_conf = Path(variables["LAB_BAYPLAN_CONF"])
        clouds_file = Path(variables["OS_CLIENT_CONFIG_FILE"])
        self._clouds = yaml.safe_load(clouds_file.read_text())["clouds"]
        self.admin = self._connect("admin")
        self.alpha = self._connect("alpha")
        self.beta = self._connect("beta")

    def credentials(self, cloud="admin"):
        """keystoneauth's options, as in a section of a configuration file."""
        entry = self._clouds[cloud]
        return {
            "auth_type": "password",
            "region_name": entry["region_name"],
            **entry["auth"],
        }

    def _connect(self, cloud):
        connection = openstack.connect(
            load_yaml_config=False, load_envvars=False, **self._clouds[cloud]
        )
        self.addCleanup(connection.close)
        return connection

    def run(self, *words):
        """Run a verb of the lab, and return what it printed."""
        return run(self.home, *words)

    def start(self, *services):
        self.run("start", *services)

    def stop(self, *services, kill=False):
        """Stop services or hosts, until the end of the test at most."""
        self.addCleanup(self.start, *services)
        self.run("stop", *services, *(["--kill"] if kill else []))

    def restart(self, *services, kill=False):
        self.stop(*services, kill=kill)
        self.start(*services)

    def fault(self, host, **faults):
        """Make a host slow or faulty, until the end of the test at most.

        For example ``build="fail"``, ``incoming="fail"`` or
        ``live_migration="5,fail"``. With none, the host is set right.
        """
        if "fail" in str(faults.get("build")):
            self.addCleanup(self.forget_failed_builds, host)
        self.addCleanup(self.run, "fault", host)
        words = (f"{k.replace('_', '-')}={v}" for k, v in faults.items())
        self.run("fault", host, *words)

    def forget_failed_builds(self, host):
        """Nova's scheduler avoids a host until a build succeeds there."""
        nova = self.admin.compute
        server = nova.create_server(
            name="forget-failed-builds",
            image_id=self.admin.image.find_image("image-a").id,
            flavor_id="tiny",
            networks="none",
            availability_zone=f":{host}",
        )
        try:
            nova.wait_for_server(server, interval=0.2)
        finally:
            nova.delete_server(server)
            nova.wait_for_delete(server, interval=0.2)
