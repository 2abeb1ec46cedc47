"""Plans each boot of a case from a snapshot, and compares Nova's answer."""

import json
import subprocess
import time
from pathlib import Path

from bayplan.formats import manifest as manifest_format
from bayplan.formats import plan as plan_format
from bayplan.formats.hardware import values
from bayplan.formats.snapshot import reader
from bayplan.model.errors import InvalidInput
from bayplan.model.resources import in_placement
from bayplan.planner import planning
from bayplan.planner.budget import Budget

OUTCOMES = {"built": "planned", "invalid": "invalid"}
CHOSEN = ("cells", "pci")
# With it, a case's host that lists no cells is known to have none.
OTHER_HOST = {"capacity": {}, "numa": {"cells": []}}


def judged(cases, python):
    """Have the Nova that ``python`` can import answer each boot."""
    done = subprocess.run(
        [python, "-I", Path(__file__).with_name("judge.py")],
        input="".join(json.dumps(case) + "\n" for case in cases),
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    return [json.loads(line) for line in done.stdout.splitlines()]


def differences(case):
    """Yield each boot on which the two differ. Nova's answers carry on."""
    servers = {}
    for number, boot in enumerate(case["boots"]):
        servers.pop(boot.get("deletes"), None)
        nova = dict(boot["nova"])
        result = nova.pop("result")
        nova.pop("error", None)
        wanted = {"outcome": OUTCOMES.get(result, "refused")} | nova
        found = _plan(_snapshot(case, servers), number)
        if _certain(case, found) != _certain(case, wanted):
            yield f"{case['name']}, boot {number}: {found}; Nova: {wanted}"
        if result == "built":
            servers[number] = nova


def _certain(case, answer):
    """Replace each pin by its core, where Nova's choice of thread varies.

    It goes by the order of a Python set. For numbers that share a slot of the
    set's table, that changes each time that Nova copies the set.
    """
    core_of = {
        cpu: min(core)
        for cell in case["host"].get("numa", {}).get("cells", ())
        for core in map(values.cpus, cell.get("siblings", ()))
        if len({cpu % 8 for cpu in core}) < len(core)
        for cpu in core
    }

    def cores(cell, key):
        return sorted(
            core_of.get(n, n) for n in values.cpus(cell.get(key, ""))
        )

    return answer | {
        "cells": [
            cell | {key: cores(cell, key) for key in ("pinned", "emulator")}
            for cell in answer.get("cells", ())
        ]
    }


def _snapshot(case, servers):
    boots = {f"b{n}": boot for n, boot in enumerate(case["boots"])}
    policy = {"filters": case["filters"]} if "filters" in case else {}
    return {
        "hosts": {"h1": case["host"], "h2": OTHER_HOST},
        "pci_aliases": case.get("pci_aliases"),
        "policy": policy,
        "flavors": {name: boot["flavor"] for name, boot in boots.items()},
        "images": [
            {"name": name, "properties": boot.get("image", {})}
            for name, boot in boots.items()
        ],
        "servers": [
            dict.fromkeys(("name", "flavor", "image"), f"b{number}")
            | {"host": "h1"}
            | {key: nova[key] for key in CHOSEN if key in nova}
            for number, nova in servers.items()
        ],
    }


def _plan(snapshot, number):
    group = {"count": 1} | dict.fromkeys(("flavor", "image"), f"b{number}")
    cloud = reader.read(snapshot)
    deployment = manifest_format.parse(
        {"name": "new", "groups": {"one": group}}, cloud.default_project
    )
    try:
        plan = planning.plan(cloud, deployment, Budget(60, time.monotonic))
    except InvalidInput:
        return {"outcome": "invalid"}
    doc = plan_format.write(plan)
    found = {"outcome": doc["outcome"]}
    for server in doc["servers"]:
        (slot,) = (step.takes for step in plan.steps if step.takes)
        found["resources"] = in_placement(slot.resources)
        found |= {key: server[key] for key in CHOSEN if key in server}
    return found
