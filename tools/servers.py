"""The servers that tests need, each for the length of a `with` block.

Both kinds are labs, in a home of the tests' own. The block is given the
variables that lead to them.
"""

import contextlib
import os
import shlex
import shutil
import socket
import subprocess
import sys
from concurrent import futures

from lab.labctl import LabError, install, settings

HOMES = settings.CACHE / "bayplan-tests"
# Clear of a lab's default ports, and of those that Linux gives to clients.
PORT_BASES = range(15100, 16100, 20)
# A test needs a lab to itself, and keeps about one core busy there.
# lab_workers.yaml has as many workers.
LABS = 2
# Programs that tests start by themselves. Debian's packages have their names.
PROGRAMS = ("haproxy", "chromium", "prometheus")
# From conda-forge, for the test of a tenant's own tools.
OPENTOFU = ("opentofu", "terraform-provider-openstack")


class Unavailable(Exception):
    """The servers are not installed, and cannot be installed from here."""


class Failed(Exception):
    """The servers could not be started or stopped."""


def _lab(home, *words, **options):
    done = subprocess.run(
        [sys.executable, settings.SOURCE / "lab", *words],
        env=os.environ | {"LAB_HOME": str(home)},
        text=True,
        **options,
    )
    if done.returncode:
        raise Failed(f"`lab {words[0]}` failed in {home}")
    return done.stdout


def _is_up(home):
    try:
        _lab(home, "status", capture_output=True)
    except Failed:
        print(f"The lab in {home} is not up, so the tests start their own.")
        return False
    return True


def _exports(home):
    words = shlex.split(_lab(home, "env", stdout=subprocess.PIPE))
    return dict(word.split("=", 1) for word in words if word != "export")


def _may_install():
    if not shutil.which("apt-get"):
        return False
    if os.geteuid() == 0:
        return True
    sudo = shutil.which("sudo")
    return bool(sudo) and not subprocess.call(
        [sudo, "-n", "true"], stderr=subprocess.DEVNULL
    )


def _install_programs():
    """Try to. Without one, only the tests that need it skip or fail."""
    path = os.environ.get("PATH", os.defpath) + ":/usr/sbin"
    missing = [name for name in PROGRAMS if not shutil.which(name, path=path)]
    if missing and _may_install():
        try:
            install.install_packages(missing)
        except LabError as error:
            print(f"Could not install {' and '.join(missing)}: {error}")


def _install_opentofu():
    """Try to, and return the variables that lead to it."""
    prefix = HOMES / "opentofu"
    if not (prefix / "bin/tofu").exists() and shutil.which("micromamba"):
        create = ["micromamba", "create", "--yes", "--quiet", "-p", prefix]
        channel = ["--override-channels", "-c", "conda-forge"]
        if subprocess.call([*create, *channel, *OPENTOFU]):
            print("Could not install OpenTofu.")
    found = (prefix / "bin/tofu").exists()
    return {"BAYPLAN_TEST_OPENTOFU": str(prefix)} if found else {}


def _is_free(port):
    with socket.socket() as probe:
        try:
            probe.bind((settings.LOOPBACK, port))
        except OSError:
            return False
    return True


def _free_port_bases():
    for base in PORT_BASES:
        if all(map(_is_free, range(base, base + len(settings.PORTS)))):
            yield base
    raise Failed(f"no free ports from {PORT_BASES.start} to {PORT_BASES.stop}")


def _wipe(home):
    # In its own session, so that Ctrl-C at the terminal does not reach it.
    _lab(home, "down", "--wipe", start_new_session=True)
    shutil.rmtree(home / "etc", ignore_errors=True)


def _clear_away(home, results):
    try:
        with contextlib.suppress(FileNotFoundError):
            shutil.copytree(home / "state/log", results / "log" / home.name)
    finally:
        _wipe(home)


@contextlib.contextmanager
def own_labs(homes, results, openstack, *flags):
    missing = install.missing_packages(openstack)
    if missing and not _may_install():
        raise Unavailable(
            f"it needs the Debian or Ubuntu packages {' '.join(missing)}"
        )
    try:
        install.install_packages(missing)
    except LabError as error:
        raise Failed(str(error)) from None
    mode = "--openstack" if openstack else "--no-openstack"

    def start(home, port_base):
        _lab(home, "up", mode, f"--port-base={port_base}", *flags)

    with contextlib.ExitStack() as undo:
        for home in homes:
            _wipe(home)  # a run that was killed leaves its processes and state
            undo.callback(_clear_away, home, results)
        with futures.ThreadPoolExecutor() as pool:
            list(pool.map(start, homes, _free_port_bases()))
        yield


@contextlib.contextmanager
def nothing(results):
    yield {}


@contextlib.contextmanager
def broker_and_database(results):
    """RabbitMQ and MariaDB. Their logs are kept in `results`."""
    home = os.environ.get("BAYPLAN_TEST_SERVICES")
    if home and _is_up(home):
        yield {}
        return
    home = HOMES / "services"
    with own_labs([home], results, openstack=False):
        yield {"BAYPLAN_TEST_SERVICES": str(home)}


@contextlib.contextmanager
def programs_and_servers(results):
    """PROGRAMS installed, RabbitMQ and MariaDB running."""
    _install_programs()
    with broker_and_database(results) as variables:
        yield variables


@contextlib.contextmanager
def cloud(results, release=None, python=None, hardware=False):
    """A whole OpenStack for each worker. The logs are kept in `results`."""
    # LAB_HOME alone only says where a lab would be; `lab env` sets both.
    home = os.environ.get("LAB_BIN") and os.environ.get("LAB_HOME")
    wanted = not python and release in (None, os.environ.get("LAB_RELEASE"))
    wanted &= hardware == bool(os.environ.get("LAB_CELL_DATABASES"))
    programs = {} if hardware else _install_opentofu()
    if home and wanted and _is_up(home):
        yield programs
        return
    # Each release keeps its own installation.
    suffix = f"-{release}" if release else ""
    homes = [HOMES / f"lab{number}{suffix}" for number in range(1, LABS + 1)]
    flags = ["--cinder"]
    flags += ["--hardware", "--zones=1"] if hardware else []
    flags += [f"--release={release}"] if release else []
    flags += [f"--python={python}"] if python else []
    with own_labs(homes, results, True, *flags):
        yield _exports(homes[0]) | {
            **programs,
            "BAYPLAN_TEST_LABS": os.pathsep.join(map(str, homes)),
            "BAYPLAN_TEST_WORKERS": "--worker-file=tools/lab_workers.yaml",
        }
