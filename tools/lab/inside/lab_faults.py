"""What a server's metadata, or `lab fault`, may ask of a hypervisor."""

import math
import re
from typing import NamedTuple

OPERATIONS = (
    "build",
    "incoming",
    "live-migration",
    "resize",
    "finish-resize",
)
# In a host's state_path: a JSON object, from operations to behaviours.
FILE = "faults.json"


class Behaviour(NamedTuple):
    seconds: float
    fails: bool


def parse(text):
    """Read "5", "stuck", "fail" or "5,fail"."""
    if text == "fail":
        return Behaviour(0, True)
    found = re.fullmatch(r"(stuck|\d+(?:\.\d+)?)(,fail)?", text)
    if not found:
        raise ValueError(
            f"{text!r} is none of SECONDS, stuck, fail and SECONDS,fail"
        )
    seconds = math.inf if found[1] == "stuck" else float(found[1])
    return Behaviour(seconds, bool(found[2]))
