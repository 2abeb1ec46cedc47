"""`lab up --bayplan`: puts this checkout in the cloud, and takes it out."""

import hashlib
import shutil
import socket
import sys
import tempfile
from pathlib import Path

from . import LabError, provision, say
from .client import Cloud
from .files import make_folder
from .processes import run_once
from .services import base_env, bayplan_env
from .settings import (
    BIN,
    CHECKOUT,
    CONF,
    ENGINE,
    ENGINE_PYTHON,
    REGION,
    STATE,
    VENV,
)

_ACCOUNT = "bayplan-account"
_CLIENT = "python-bayplanclient"
_OLDEST_FOR_CLIENT = "2026.2"
_CLIENT_STAMP = VENV / "bayplanclient-installed"
_NOT_SOURCE = shutil.ignore_patterns("__pycache__", "*.egg-info", "build")
# Nova and Heat get the package alone, so that it runs on their libraries.
_PACKAGE = CONF / "site/bayplan"
_DELETE_QUEUES = """
import os, sys, kombu
with kombu.Connection(os.environ["LAB_AMQP_URL"]) as connection:
    for name in sys.argv[1:]:
        connection.default_channel.queue_delete(name)
"""


def _link(path, target):
    path.unlink(missing_ok=True)
    make_folder(path.parent)
    path.symlink_to(target)


def _engine_venv(s):
    """One of its own: OR-Tools does not keep to OpenStack's pins."""
    if s.bayplan_venv:
        venv = Path(s.bayplan_venv)
        if not (venv / "bin/python").exists():
            raise LabError(f"--bayplan-venv: there is no {venv}/bin/python")
        return venv
    sys.path.append(str(CHECKOUT / "tools"))
    import venvs

    return venvs.ensure(
        "lab",
        ["--editable", ".[mysql]", "gunicorn"],
        watched=["setup.cfg", "pyproject.toml"],
    ).parent


def _pip(*words):
    # With the caller's settings for pip, but not its PYTHONPATH.
    pip = BIN / "python", "-I", "-m", "pip", "--disable-pip-version-check"
    run_once("bayplanclient", [*pip, *words], env=None)


def _install_client():
    # From a copy, because a build writes beside its source.
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "client")
        shutil.copytree(CHECKOUT / "client", copy, ignore=_NOT_SOURCE)
        files = sorted(path for path in copy.rglob("*") if path.is_file())
        wanted = hashlib.sha256(b"".join(map(Path.read_bytes, files)))
        stamp = _CLIENT_STAMP.exists() and _CLIENT_STAMP.read_text()
        if stamp != wanted.hexdigest():
            say("installing Bayplan's client")
            _pip("install", "--no-deps", "--force-reinstall", copy)
            _CLIENT_STAMP.write_text(wanted.hexdigest())


def install(s):
    _link(ENGINE_PYTHON.parent.parent, _engine_venv(s))
    _link(_PACKAGE, ENGINE / "bayplan")
    if s.release >= _OLDEST_FOR_CLIENT:
        _install_client()
    else:
        say("this openstack command is too old for Bayplan's client")


def _account(s):
    """The user has no role in the tenants' projects."""
    keystone = Cloud(s).keystone
    provision.service_user(s, keystone, "bayplan")
    provision.register(s, keystone, "bayplan")


def set_up(s):
    """Call while the engine is stopped."""
    provision.once(_ACCOUNT, _account, s)
    manage = [ENGINE_PYTHON, "-m", "bayplan.cmd.manage"]
    conf = "--config-file", CONF / "bayplan.conf"
    run_once("bayplan", [*manage, *conf, "db", "sync"], bayplan_env())


def remove(s):
    """Undo `install` and `set_up`; instant if there is nothing to undo."""
    _PACKAGE.unlink(missing_ok=True)
    ENGINE_PYTHON.parent.parent.unlink(missing_ok=True)
    if _CLIENT_STAMP.exists():
        _pip("uninstall", "--yes", _CLIENT)
        _CLIENT_STAMP.unlink()
    marker = STATE / "done" / _ACCOUNT
    if not marker.exists():
        return
    say("removing Bayplan's account, records and queues")
    keystone = Cloud(s).keystone
    # Keystone deletes a user's trusts, and a service's endpoints, with it.
    for kind in ("users", "services"):
        for each in keystone.get(f"/{kind}?name=bayplan")[kind]:
            keystone.delete(f"/{kind}/{each['id']}")
    provision.sql(s, ["DROP DATABASE bayplan", "CREATE DATABASE bayplan"])
    queues = (
        f"bayplan-tracker.{REGION}",
        "bayplan_notifications.info",
        f"bayplan.{REGION}",
        f"bayplan.{REGION}.{socket.gethostname()}",
    )
    run_once(
        "bayplan",
        [BIN / "python", "-c", _DELETE_QUEUES, *queues],
        base_env() | {"LAB_AMQP_URL": s.amqp_url},
    )
    marker.unlink()
