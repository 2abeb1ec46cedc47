"""Bayplan as a user gets it: from a new checkout, or from a wheel."""

import contextlib
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import unittest
import zipfile
from pathlib import Path

from tests.support import paths

BUILD_FILES = (
    "LICENSE",
    "README.rst",
    "pyproject.toml",
    "setup.cfg",
    "setup.py",
)


def copy_source(target, *folders):
    # An old egg-info would supply files that setup.cfg does not ask for.
    litter = shutil.ignore_patterns("*.egg-info", "__pycache__", ".*")
    for name in folders:
        shutil.copytree(paths.ROOT / name, target / name, ignore=litter)
    for name in BUILD_FILES:
        shutil.copy(paths.ROOT / name, target)


def call(folder, *argv):
    done = subprocess.run(
        argv,
        cwd=folder,
        # Compiling every module would take longer than all the rest.
        env=os.environ | {"PYTHONPATH": "", "PIP_COMPILE": "false"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=900,
    )
    if done.returncode:
        raise AssertionError(f"{argv}:\n{done.stdout}{done.stderr}")
    return done


def python_3_9():
    """pyenv puts a stand-in on the PATH, which fails unless 3.9 is chosen."""
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    for found in (
        *pyenv.glob("versions/3.9.*/bin/python3.9"),
        shutil.which("python3.9"),
    ):
        if found and not subprocess.call([found, "-c", "import ensurepip"]):
            return found
    return None


class CheckoutTest(unittest.TestCase):
    def test_tools_run_sets_itself_up_once_and_runs_the_demo(self):
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        checkout = folder / "my checkout"
        copy_source(checkout, "engine", "tools")

        first = call(folder, checkout / "tools/run", "demo")
        second = call(folder, checkout / "tools/run", "--version")

        self.assertIn("refused", first.stdout.lower())
        self.assertIn("Setting up", first.stderr)
        self.assertEqual("", second.stderr)


class WheelTest(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        cls.programs = cls.folder / "venv/bin"
        source = cls.folder / "source"
        copy_source(source, "engine")
        cls.source_files = {
            path.relative_to(source / "engine").as_posix()
            for path in (source / "engine").rglob("*")
            if path.is_file()
        }
        # This builds an sdist, and then the wheel from that.
        cls.call(sys.executable, "-m", "build", "--outdir=dist", source)
        shutil.rmtree(source)
        (cls.wheel,) = cls.folder.glob("dist/*.whl")
        cls.call(sys.executable, "-m", "venv", "--without-pip", "venv")
        pip = sys.executable, "-m", "pip", "--python", cls.programs / "python"
        cls.call(*pip, "install", cls.wheel)

    @classmethod
    def call(cls, *argv):
        return call(cls.folder, *argv).stdout

    def test_the_wheel_has_every_file_of_the_package(self):
        with zipfile.ZipFile(self.wheel) as wheel:
            packed = {n for n in wheel.namelist() if ".dist-info/" not in n}
        self.assertEqual(self.source_files, packed)

    def test_every_entry_point_loads(self):
        loaded = self.call(
            self.programs / "python",
            "-c",
            "from importlib.metadata import distribution\n"
            "for point in distribution('bayplan').entry_points:\n"
            "    print(point.name, point.load())",
        )
        self.assertIn("bayplan-engine", loaded)

    def test_the_demo_places_one_request_and_refuses_another(self):
        output = self.call(self.programs / "bayplan", "demo").lower()
        self.assertIn("planned", output)
        self.assertIn("refused", output)

    def test_the_client_runs_on_python_3_9_and_the_libraries_of_2024_1(self):
        if not (old := python_3_9()):
            self.skipTest("needs Python 3.9")
        self.call(old, "-m", "venv", "old")
        python = self.folder / "old/bin/python"
        pip = python, "-m", "pip"
        pins = paths.LAB / "releases/2024.1/constraints.txt"

        self.call(*pip, "install", "-c", pins, self.wheel, "oslo.messaging")
        said = self.call(python, Path(__file__).with_name("old_caller.py"))

        self.assertEqual(
            [
                "{'ready': True}",
                "NotFound: no such hold",
                "Unavailable: the engine of region RegionOne did not answer "
                "within 1 s",
            ],
            said.splitlines(),
        )

    def test_db_sync_creates_the_schema(self):
        database, conf = self.folder / "db.sqlite", self.folder / "db.conf"
        conf.write_text(f"[database]\nconnection = sqlite:///{database}\n")

        manage = self.programs / "bayplan-manage"
        self.call(manage, "--config-file", conf, "db", "sync")

        with contextlib.closing(sqlite3.connect(database)) as connection:
            versions = connection.execute("SELECT * FROM alembic_version")
            self.assertEqual(1, len(versions.fetchall()))


class ClientTest(unittest.TestCase):
    def test_the_client_installs_alone_and_gives_openstack_its_commands(self):
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        copy_source(folder, "client")
        call(folder, sys.executable, "-m", "venv", "--without-pip", "venv")
        programs = folder / "venv/bin"
        pip = sys.executable, "-m", "pip", "--python", programs / "python"

        call(folder, *pip, "install", "./client")

        listed = call(folder, *pip, "list", "--format=freeze").stdout
        names = {
            line.partition("==")[0].lower().replace(".", "-").replace("_", "-")
            for line in listed.splitlines()
        }
        self.assertIn("python-bayplanclient", names)
        heavy = {"bayplan", "numpy", "ortools", "oslo-messaging"}
        self.assertEqual(set(), heavy & names)
        words = "bayplan", "deployment", "list", "--help"
        said = call(folder, programs / "openstack", *words)
        self.assertIn("List the deployments.", said.stdout)
