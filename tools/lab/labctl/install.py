"""`lab install`: Debian packages and the virtual environment."""

import hashlib
import os
import shutil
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
# The oldest and newest Python that each release's pins are for.
PYTHONS = {"2024.1": ((3, 9), (3, 11)), "2026.2": ((3, 11), None)}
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


def _check_python(python, release):
    if not shutil.which(python):
        raise LabError(f"there is no Python called {python}")
    said = subprocess.run(
        [python, "-c", "import sys; print(*sys.version_info[:2])"],
        stdout=subprocess.PIPE,
    )
    if said.returncode:
        raise LabError(f"{python} does not run; give its full path")
    version = tuple(map(int, said.stdout.split()))
    oldest, newest = PYTHONS[release]
    if not oldest <= version <= (newest or version):
        upto = "to {}.{}".format(*newest) if newest else "or newer"
        raise LabError(
            f"OpenStack {release} needs Python {oldest[0]}.{oldest[1]} "
            f"{upto}; name one with --python"
        )


def _install_venv(settings):
    folder = SOURCE / "releases" / settings.release
    files = "requirements.txt", "constraints.txt"
    wanted = hashlib.sha256(
        b"".join((folder / name).read_bytes() for name in files)
        + (settings.python or "").encode()
    ).hexdigest()
    if STAMP.exists() and STAMP.read_text() == wanted:
        return
    python = settings.python or fastest_python()
    _check_python(python, settings.release)
    say(f"installing OpenStack {settings.release} into {VENV}")
    _run(python, "-m", "venv", "--clear", VENV)
    pins = ["-r", files[0], "-c", files[1]]
    _run(BIN / "pip", "install", "-q", "uv", "-c", files[1], cwd=folder)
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
            cwd=folder,
        )
    except LabError:
        say("uv failed; trying pip, which reads pip's own configuration")
        _run(BIN / "pip", "install", "-q", *pins, cwd=folder)
    STAMP.write_text(wanted)


def install(settings):
    """Install whatever is missing; instant when nothing is."""
    install_packages(missing_packages(settings.openstack))
    if settings.openstack:
        _install_venv(settings)
