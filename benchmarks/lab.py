"""A real OpenStack of the benchmarks' own, with many hosts on record."""

import configparser
import contextlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks.rig import Engine
from tests.support import lab, paths

sys.path.append(str(paths.ROOT / "tools"))

import servers

# The home of a lab that is up already, and that seeding may spoil.
HOME_VARIABLE = "BAYPLAN_BENCH_LAB"
_ONE_HOST = "--zones=1", "--racks=1", "--hosts-per-rack=1"


class SeededLab:
    def __init__(self, home, hosts):
        self.home = home
        self.exports = lab.exports(home)
        # One host is real.
        self.scale("seed", hosts - 1)

    def scale(self, *words):
        """Run tools/lab/scale/hosts.py, and return its series by name."""
        python = Path(self.exports["LAB_BIN"], "python")
        done = subprocess.run(
            [python, paths.LAB / "scale/hosts.py", *map(str, words)],
            env=os.environ | {"LAB_HOME": str(self.home)},
            stdout=subprocess.PIPE,
            check=True,
            text=True,
        )
        lines = (x for x in done.stdout.splitlines() if x.startswith("{"))
        return {series["what"]: series for series in map(json.loads, lines)}

    def engine(self, **defaults):
        """Return an engine for this cloud, with more options in [DEFAULT]."""
        parser = configparser.RawConfigParser(default_section="none")
        parser.read(self.exports["LAB_BAYPLAN_CONF"])
        parser["DEFAULT"].update(defaults)
        return Engine(**{name: parser[name] for name in parser.sections()})


@contextlib.contextmanager
def seeded(hosts):
    if home := os.environ.get(HOME_VARIABLE):
        yield SeededLab(Path(home), hosts)
        return
    home = servers.HOMES / "bench"
    installed = servers.HOMES / "lab1/venv"
    home.mkdir(parents=True, exist_ok=True)
    if installed.exists() and not (home / "venv").exists():
        (home / "venv").symlink_to(installed)
    results = paths.ROOT / f"build/results/bench/lab-{hosts}"
    shutil.rmtree(results, ignore_errors=True)
    with servers.own_labs([home], results, True, *_ONE_HOST):
        lab.run(home, "stop", "--kill", "heat", "neutron", "glance")
        yield SeededLab(home, hosts)
