"""A request that has a layout, which no search finds in any time limit."""

import itertools
import random

_CLASSES = "CUSTOM_A", "CUSTOM_B", "CUSTOM_C"
_HOSTS = 50
_PIECES = 6
_SIZE = 10**6


def add_to(snapshot):
    """Add hosts and flavors to a snapshot, and return a manifest for them.

    Each host is cut at random into pieces, so that every fit must be exact.
    """
    pick, groups = random.Random(0), {}
    for host in range(_HOSTS):
        capacity = dict.fromkeys(_CLASSES, _SIZE)
        snapshot["hosts"][f"puzzle{host}"] = {"capacity": capacity}
        cuts = [_cut(pick) for _ in _CLASSES]
        for piece, amounts in enumerate(zip(*cuts, strict=True)):
            name = f"piece{host}x{piece}"
            asked = dict(zip(_CLASSES, amounts, strict=True))
            asked |= {"VCPU": 0, "MEMORY_MB": 0}
            specs = {f"resources:{c}": str(n) for c, n in asked.items()}
            flavor = {"vcpus": 1, "ram_mb": 1, "extra_specs": specs}
            snapshot["flavors"][name] = flavor
            groups[name] = {"flavor": name}
    return {"version": 1, "name": "puzzle", "groups": groups}


def _cut(pick):
    marks = sorted(pick.sample(range(1, _SIZE), _PIECES - 1))
    return [b - a for a, b in itertools.pairwise([0, *marks, _SIZE])]
