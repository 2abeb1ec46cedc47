"""What Linux says of processes."""

import contextlib
from pathlib import Path

from bayplan.service.workers import worker


def is_running(pid):
    return _status(pid).get("State", "Z")[0] not in "ZX"


def workers_of(parent):
    """The ids of the processes that run an engine's hard searches."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        if _status(folder.name).get("PPid") == str(parent):
            with contextlib.suppress(OSError):
                if worker.__name__ in (folder / "cmdline").read_text():
                    found.append(int(folder.name))
    return found


def _status(pid):
    try:
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    except OSError:
        return {}
    pairs = (line.partition(":") for line in lines)
    return {name: value.strip() for name, _, value in pairs}
