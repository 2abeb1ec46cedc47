"""What earlier releases wrote, which every later one must still open.

Each folder is one set, named for its schema revision. `make` writes a new one.
Never change a set: users' databases and files will not change with it.
"""

import json
from pathlib import Path

HOME = Path(__file__).parent


def sets():
    return sorted(file.parent for file in HOME.glob("*/database.json"))


def load(path):
    return json.loads(path.read_text())


def lost(old, new, path=""):
    """List where a document no longer says what it did. It may say more."""
    if isinstance(old, dict) and isinstance(new, dict):
        keys = old
    elif (
        isinstance(old, list)
        and isinstance(new, list)
        and len(old) == len(new)
    ):
        keys, new = range(len(old)), dict(enumerate(new))
    else:
        return [] if old == new else [f"{path}: {old!r} is now {new!r}"]
    return [
        loss
        for key in keys
        for loss in lost(old[key], new.get(key, "gone"), f"{path}/{key}")
    ]
