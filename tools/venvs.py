"""Virtual environments for tools/run and tools/test.

Any Python 3 from 3.6 must be able to import this, to be told it is too old.
"""

import fcntl
import hashlib
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENVS = ROOT / ".venvs"
OLDEST_PYTHON = (3, 11)


def require_python():
    if sys.version_info < OLDEST_PYTHON:
        oldest = ".".join(map(str, OLDEST_PYTHON))
        sys.exit(
            f"Bayplan needs Python {oldest} or later, and this is "
            f"{sys.version.split()[0]}. Name a newer one, as in: "
            f"python{oldest} {sys.argv[0]}"
        )


def _succeeds(*argv):
    # Standard output is the caller's: it may be a pipe that expects JSON.
    done = subprocess.run(
        argv, cwd=ROOT, stdin=subprocess.DEVNULL, stdout=sys.stderr
    )
    return done.returncode == 0


def _create(venv):
    if not _succeeds(sys.executable, "-m", "venv", "--clear", venv):
        sys.exit(
            f"Could not create {venv}. On Debian and Ubuntu, install "
            "python3-venv."
        )


def _install(venv, requirements):
    pip = [venv / "bin/python", "-m", "pip", "--disable-pip-version-check"]
    if not _succeeds(*pip, "install", "-qq", *requirements):
        sys.exit(f"Could not install into {venv}; see pip's error above.")


def _read(path):
    return path.read_bytes() if path.exists() else b""


def ensure(name, requirements, watched=()):
    """Install `requirements` in a venv, and return its folder of programs.

    Does nothing unless they, or one of the `watched` files, have changed.
    """
    venv = VENVS / name
    programs, stamp = venv / "bin", venv / "installed"
    # A venv holds its own path, so one that has moved is out of date too.
    inputs = [str(venv), requirements, [_read(ROOT / f) for f in watched]]
    wanted = hashlib.sha256(ascii(inputs).encode()).digest()
    VENVS.mkdir(exist_ok=True)
    with open(VENVS / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if _read(stamp) != wanted or not (programs / "python").exists():
            print(f"Setting up {venv}; this takes a minute.", file=sys.stderr)
            _create(venv)
            _install(venv, requirements)
            stamp.write_bytes(wanted)
    return programs
