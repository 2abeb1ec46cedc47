"""How far a campaign has come, for callers and for the store."""

import datetime

from bayplan.formats import Doc
from bayplan.formats.hold import write_time
from bayplan.model.campaign import Progress

_time = datetime.datetime.fromisoformat


def write(progress: Progress, hosts: int) -> Doc:
    done, due = progress.waves_done, progress.next_wave_at
    left = progress.waves_left
    return {
        "waves": done + left,
        "waves_done": done,
        "hosts": hosts,
        "hosts_done": progress.hosts_done,
        "hosts_left_out": progress.left_out,
        "wave_hosts": list(progress.hosts),
        "seconds_left": round(progress.seconds / done * left)
        if done
        else None,
        "next_wave_at": due and write_time(due),
        "awaits": progress.awaits,
    }


def dump(progress: Progress) -> Doc:
    began = progress.began_at
    return write(progress, 0) | {
        "disabled": sorted(progress.disabled),
        "seconds": progress.seconds,
        "began_at": began and write_time(began),
        "plans": progress.plans,
        "pauses": progress.pauses,
        "told": {key: write_time(at) for key, at in progress.told.items()},
    }


def load(doc: Doc) -> Progress:
    return Progress(
        waves_done=doc["waves_done"],
        waves_left=doc["waves"] - doc["waves_done"],
        hosts_done=doc["hosts_done"],
        left_out=doc.get("hosts_left_out", 0),
        hosts=tuple(doc["wave_hosts"]),
        disabled=frozenset(doc["disabled"]),
        seconds=doc["seconds"],
        began_at=doc["began_at"] and _time(doc["began_at"]),
        next_wave_at=doc["next_wave_at"] and _time(doc["next_wave_at"]),
        awaits=doc["awaits"],
        plans=doc["plans"],
        pauses=doc["pauses"],
        told={key: _time(at) for key, at in doc["told"].items()},
    )
