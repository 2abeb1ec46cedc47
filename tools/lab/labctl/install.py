"""`lab install`: Debian packages and the virtual environment."""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

from . import LabError, say
from .settings import BIN, HOME, SOURCE, VENV

RABBIT_BIN = Path("/usr/lib/rabbitmq/bin")
# Debian package -> a file that shows it is there
PACKAGES = {
    "rabbitmq-server": RABBIT_BIN / "rabbitmq-server",
    "mariadb-server": Path("/usr/bin/mariadb-install-db"),
}
OPENSTACK_PACKAGES = {"memcached": Path("/usr/bin/memcached")}
REQUIREMENTS = SOURCE / "requirements.txt"
CONSTRAINTS = SOURCE / "constraints.txt"
OLDEST_PYTHON = (3, 11)
STAMP = VENV / "lab-installed"


def _run(*argv, **options):
    argv = [str(word) for word in argv]
    if subprocess.run(argv, **options).returncode:
        raise LabError("failed: " + " ".join(argv))


def missing_packages(openstack):
    needed = PACKAGES | (OPENSTACK_PACKAGES if openstack else {})
    return [name for name, proof in needed.items() if not proof.exists()]


def install_packages(missing):
    if not missing:
        return
    say("installing " + ", ".join(missing))
    sudo = ["sudo"] if os.geteuid() else []
    apt = [*sudo, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
    # Debian starts a server as soon as it is installed, RabbitMQ on every
    # interface. Unless the machine has a policy of its own, forbid that for
    # the length of this installation.
    policy = Path("/usr/sbin/policy-rc.d")
    borrow = not policy.exists()
    try:
        if borrow:
            _run(
                *sudo,
                "install",
                "-m",
                "755",
                "/dev/stdin",
                policy,
                input=b"#!/bin/sh\nexit 101\n",
            )
        _run(*apt, "update")
        _run(
            *apt,
            "install",
            "-y",
            "--no-install-recommends",
            "--no-remove",  # MariaDB would otherwise replace a MySQL
            *missing,
            stdout=subprocess.DEVNULL,
        )
    finally:
        if borrow:
            _run(*sudo, "rm", "-f", policy)


def fastest_python():
    """The system's build of this Python version, if it can make a venv.

    Distributions optimize theirs. pyenv's takes about a third longer.
    """
    system = "/usr/bin/python{}.{}".format(*sys.version_info)
    usable = os.access(system, os.X_OK) and not subprocess.call(
        [system, "-c", "import ensurepip"], stderr=subprocess.DEVNULL
    )
    return system if usable else sys.executable


def _install_venv():
    wanted = hashlib.sha256(
        REQUIREMENTS.read_bytes() + CONSTRAINTS.read_bytes()
    ).hexdigest()
    if STAMP.exists() and STAMP.read_text() == wanted:
        return
    if sys.version_info < OLDEST_PYTHON:
        raise LabError("these OpenStack releases need Python 3.11 or newer")
    say(f"installing OpenStack into {VENV}")
    if not (BIN / "pip").exists():
        _run(fastest_python(), "-m", "venv", VENV)
    pins = ["-r", REQUIREMENTS.name, "-c", CONSTRAINTS.name]
    _run(BIN / "pip", "install", "-q", "uv", "-c", CONSTRAINTS)
    try:
        _run(
            BIN / "uv",
            "pip",
            "install",
            "-q",
            "--system-certs",
            "--cache-dir",
            HOME / "uv-cache",
            "--python",
            BIN / "python",
            *pins,
            cwd=SOURCE,
        )
    except LabError:
        say("uv failed; trying pip, which reads pip's own configuration")
        _run(BIN / "pip", "install", "-q", *pins, cwd=SOURCE)
    STAMP.write_text(wanted)


def install(openstack=True):
    """Install whatever is missing; instant when nothing is."""
    install_packages(missing_packages(openstack))
    if openstack:
        _install_venv()
