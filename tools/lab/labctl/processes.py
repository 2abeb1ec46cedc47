"""Start and stop daemons, knowing them by process id only."""

import contextlib
import dataclasses
import hashlib
import json
import os
import signal
import socket
import subprocess
import time
from pathlib import Path

from . import LabError, wait_for
from .settings import LOG, LOOPBACK, RUN, STATE


def _stat(pid):
    """The fields of /proc/PID/stat after the name; None if it is dead."""
    try:
        fields = (
            Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        )
    except OSError:
        return None
    # A zombie keeps its ports until the last of its other threads has ended.
    return None if fields[0] == "Z" and int(fields[17]) <= 1 else fields


def _birth(pid):
    """What tells this process from a later one that is given the same id."""
    fields = _stat(pid)
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return fields and f"{boot}/{fields[19]}"


def _family(pid):
    """The ids of the live processes in the session that `pid` began."""
    ids = (int(name) for name in os.listdir("/proc") if name.isdigit())
    return [i for i in ids if (fields := _stat(i)) and int(fields[3]) == pid]


def _send(pid, signum):
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signum)


def _last_record(name):
    try:
        return json.loads((RUN / f"{name}.pid").read_text())
    except (FileNotFoundError, ValueError):  # or cut short by a crash
        return None


def _record(name):
    record = _last_record(name)
    alive = record and record["birth"] == _birth(record["pid"])
    return record if alive and record["birth"] else None


def _works_here(pid):
    try:
        return Path(f"/proc/{pid}/cwd").readlink().is_relative_to(STATE)
    except OSError:
        return False


def _orphans(name):
    """What a daemon left running when its first process was killed."""
    record = _last_record(name)
    if not record or _stat(record["pid"]):
        return []
    # The id may since have gone to another program's session.
    return [pid for pid in _family(record["pid"]) if _works_here(pid)]


def pid_of(name):
    record = _record(name)
    return record and record["pid"]


def started():
    """The daemons that were started and not stopped; some may have died."""
    return [path.stem for path in sorted(RUN.glob("*.pid"))]


def cpu_seconds(name):
    """User and system time of all the processes of a daemon."""
    pid = pid_of(name)
    stats = map(_stat, _family(pid) if pid else [])
    ticks = sum(int(s[11]) + int(s[12]) for s in stats if s)
    return ticks / os.sysconf("SC_CLK_TCK")


def rss_mib(pid):
    pages = sum(int(fields[21]) for i in _family(pid) if (fields := _stat(i)))
    return pages * os.sysconf("SC_PAGE_SIZE") // 2**20


def stop(names, kill=False, grace=25):
    """Stop daemons together: SIGTERM, then SIGKILL for whatever is left."""
    pids = [pid for name in names if (pid := pid_of(name))]
    if not kill:
        for pid in pids:
            _send(pid, signal.SIGTERM)
        deadline = time.monotonic() + grace
        while any(map(_stat, pids)) and time.monotonic() < deadline:
            time.sleep(0.1)
    left = [member for pid in pids for member in _family(pid)]
    left += [pid for name in names for pid in _orphans(name)]
    for pid in left:
        _send(pid, signal.SIGKILL)
    wait_for(
        "killed processes to go", lambda: not any(map(_stat, left)), 30, 0.05
    )
    for name in names:
        (RUN / f"{name}.pid").unlink(missing_ok=True)


def listening(port):
    with socket.socket() as probe:
        probe.settimeout(2)
        return probe.connect_ex((LOOPBACK, port)) == 0


def log_tail(path, lines=15):
    text = path.read_text(errors="replace")
    return f"the end of {path}:\n" + "\n".join(text.splitlines()[-lines:])


def run_once(name, argv, env, **options):
    """Run a set-up command to its end, with its output in the log folder."""
    path = LOG / f"setup-{name}.log"
    with path.open("ab") as log:
        done = subprocess.run(
            [str(word) for word in argv],
            env=env,
            cwd=STATE,
            stdout=log,
            stderr=log,
            **options,
        )
    if done.returncode:
        raise LabError(f"setting up {name} failed; {log_tail(path)}")


@dataclasses.dataclass
class Daemon:
    name: str
    stage: int  # daemons of one stage start together, lowest stage first
    argv: list
    env: dict
    port: int | None = None  # ready once this port accepts connections ...
    ready_text: str | None = None  # ... or once this appears in its log
    files: tuple = ()  # configuration files and folders that it reads

    @property
    def log(self):
        return LOG / f"{self.name}.log"

    def _fingerprint(self):
        digest = hashlib.sha256()
        for entry in self.files:
            for path in (
                sorted(entry.glob("*.conf")) if entry.is_dir() else [entry]
            ):
                digest.update(path.read_bytes())
        return digest.hexdigest()

    def outdated(self):
        """Is it running with a configuration that has since changed?"""
        record = _record(self.name)
        return bool(record) and record["config"] != self._fingerprint()

    def start(self):
        if pid_of(self.name):
            return
        stop([self.name], kill=True)  # whatever a crash left behind
        if self.port and listening(self.port):
            raise LabError(
                f"port {self.port}, meant for {self.name}, is taken by "
                "another program (see --port-base)"
            )
        with self.log.open("ab") as log:
            offset = log.tell()
            child = subprocess.Popen(
                [str(word) for word in self.argv],
                env=self.env,
                cwd=STATE,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        (RUN / f"{self.name}.pid").write_text(
            json.dumps(
                {
                    "pid": child.pid,
                    "birth": _birth(child.pid),
                    "config": self._fingerprint(),
                    "log_offset": offset,
                }
            )
        )

    def _has_logged(self, text):
        """Has `text` appeared in the log since this process started?"""
        record = _record(self.name)
        if not record:
            return False
        with self.log.open("rb") as log:
            log.seek(record["log_offset"])
            return any(text.encode() in line for line in log)

    def ready(self):
        if self.port:
            return bool(pid_of(self.name)) and listening(self.port)
        return self._has_logged(self.ready_text)

    def wait(self, timeout=300):
        def probe():
            if not pid_of(self.name):
                raise LabError(f"{self.name} exited; {log_tail(self.log)}")
            if self.ready():
                return True
            # A master process restarts a crashing worker for ever.
            if self._has_logged("exited with status"):
                stop([self.name], kill=True)
                raise LabError(
                    f"{self.name} cannot start; {log_tail(self.log)}"
                )
            return False

        wait_for(f"{self.name} (see {self.log})", probe, timeout)
