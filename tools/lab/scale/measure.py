"""Time a block of code, and the lab's daemons while it runs."""

import contextlib
import json
import os
import time

from labctl.processes import cpu_seconds

WATCHED = ("nova-scheduler", "nova-api", "placement", "mariadb", "rabbitmq")


@contextlib.contextmanager
def measured(what, watched=WATCHED):
    """Print a line of JSON: wall time, CPU seconds, the block's figures."""
    before = {name: cpu_seconds(name) for name in watched}
    figures, own, began = {}, time.process_time(), time.perf_counter()
    yield figures
    wall, own = time.perf_counter() - began, time.process_time() - own
    cpu = {name: cpu_seconds(name) - before[name] for name in watched} | {
        "self": own
    }
    print(
        json.dumps(
            {
                "what": what,
                "wall_s": round(wall, 3),
                **figures,
                "cpu_s": {
                    name: round(s, 2) for name, s in cpu.items() if s >= 0.005
                },
                "load": round(os.getloadavg()[0], 1),
            }
        ),
        flush=True,
    )
