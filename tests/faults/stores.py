"""A RabbitMQ and a MariaDB of the trial's own, to be restarted at will."""

import contextlib
import errno
import fcntl
import os
import random
import shutil
import socket
import subprocess
from pathlib import Path

import fixtures
import sqlalchemy as sa

from tests.faults.proxies import LOOPBACK
from tests.support import lab

_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
# Above those of tools/test.
_PORT_BASES = range(16100, 17100, 20)
# In bytes: free at first, and after each filling, when InnoDB takes 64 MiB.
_ROOM = 384 * 2**20
_TABLE_IS_FULL = 1114


class Stores(fixtures.Fixture):
    """`has_own_disk` is false for a user who may not mount a tmpfs."""

    def __init__(self, folder, cloud):
        self._folder = folder
        # One for each lab, so a trial clears away what a killed one has left.
        self._home = _CACHE / "bayplan-tests" / f"faults-{cloud.home.name}"
        self._disk = self._home / "state/data/mariadb"

    def _setUp(self):
        self._home.mkdir(parents=True, exist_ok=True)
        turn = (self._home / "turn").open("w")
        self.addCleanup(turn.close)
        fcntl.flock(turn, fcntl.LOCK_EX)
        self._wipe()
        self.addCleanup(self._wipe)
        self._disk.mkdir(parents=True)
        mount = ["mount", "-t", "tmpfs", "-o", f"size={_ROOM}", "tmpfs"]
        subprocess.run([*mount, self._disk], capture_output=True)
        self.has_own_disk = self._disk.is_mount()
        self.run("up", "--no-openstack", f"--port-base={_free_port_base()}")
        self.addCleanup(self._keep_logs)
        exports = lab.exports.__wrapped__(
            self._home
        )  # each trial has new ones
        self.transport_url = exports["LAB_TRANSPORT_URL"]
        self.amqp_url = exports["LAB_AMQP_URL"]
        self.database_url = exports["LAB_DATABASE_URL"]

    def run(self, *words):
        lab.run(self._home, *words)

    @contextlib.contextmanager
    def stopped(self, service, kill):
        self.run("stop", service, *(["--kill"] if kill else []))
        try:
            yield
        finally:
            self.run("start", service)

    @contextlib.contextmanager
    def disk_full(self):
        assert self._disk.is_mount(), "only a disk of our own may be filled"
        filler = self._disk / "filler"
        with self._database() as database:
            database.exec_driver_sql("CREATE TABLE ballast (b LONGBLOB)")
        try:
            _fill(filler)
            self._use_up_tablespace()
            yield
        finally:
            filler.unlink()
            size = shutil.disk_usage(self._disk).used + _ROOM
            subprocess.run(
                ["mount", "-o", f"remount,size={size}", self._disk], check=True
            )
            self.run("start", "mariadb")  # it may have given up
            with self._database() as database:
                database.exec_driver_sql("DROP TABLE ballast")

    def _use_up_tablespace(self):
        """InnoDB has room in hand, and would not notice the disk for long."""
        with self._database() as database:
            try:
                while True:
                    database.exec_driver_sql(
                        "INSERT INTO ballast VALUES (REPEAT('x', 500000))"
                    )
            except sa.exc.OperationalError as error:
                if error.orig.args[0] != _TABLE_IS_FULL:
                    raise

    def _database(self):
        return sa.create_engine(
            self.database_url,
            poolclass=sa.NullPool,
            isolation_level="AUTOCOMMIT",
        ).connect()

    def _keep_logs(self):
        for name in ("rabbitmq.log", "mariadb.log"):
            shutil.copy(self._home / "state/log" / name, self._folder)

    def _wipe(self):
        if self._disk.is_mount():
            subprocess.run(["umount", "--lazy", self._disk], check=True)
        self.run("down", "--wipe")
        shutil.rmtree(self._home / "state", ignore_errors=True)


def _fill(path):
    with path.open("wb", buffering=0) as file:
        try:
            while True:
                file.write(bytes(2**20))
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise


def _free_port_base():
    # At random, since another user may be choosing too.
    for base in random.sample(_PORT_BASES, len(_PORT_BASES)):
        with contextlib.suppress(OSError):
            for port in range(base, base + _PORT_BASES.step):
                socket.create_server((LOOPBACK, port)).close()
            return base
    raise RuntimeError(f"no free ports in {_PORT_BASES}")
