"""The call that Nova's filter makes, beside an echo."""

import itertools
import uuid

from benchmarks import clouds
from benchmarks.rig import OPERATOR, Rig, medians, timed
from benchmarks.rows import Row, duration, require

MOST_ECHOES = 4
SIZE = {"name": "small", "vcpus": 1, "ram_mb": 2048, "disk_gb": 20}
STACK_SIZE = 12
ALTERNATES = 2


def run(hosts=10_000, candidates=1000, rounds=200):
    with Rig() as rig:
        _, client = rig.engine(clouds.snapshot(hosts))
        _, peer = rig.peer()
        names = [clouds.host_name(n) for n in range(candidates)]
        planned = _planned_servers(client, names)

        def ask(offered, hints=None):
            key = str(uuid.uuid4())
            return timed(
                lambda: client.filter_hosts(
                    OPERATOR,
                    server=key,
                    project="bench",
                    size=SIZE,
                    hosts=offered,
                    hints=hints,
                )["allowed"]
            )

        def of_a_stack():
            offered, hints = next(planned)
            seconds, allowed = ask(offered, hints)
            require(
                0 in allowed and len(allowed) <= 1 + ALTERNATES,
                "it was not given its planned host and alternates",
            )
            return seconds

        def of_no_stack():
            seconds, allowed = ask(names)
            require(
                len(allowed) > candidates // 2, "it was kept off free hosts"
            )
            return seconds

        def echo():
            return timed(lambda: peer.call({}, "echo", text="hello"))[0]

        *ours, theirs = medians(rounds, of_a_stack, of_no_stack, echo)
    for whose, seconds in zip(("a stack's", "any other"), ours, strict=True):
        yield Row(
            f"filter {candidates:,} of {hosts:,} hosts for {whose} server",
            duration(seconds),
            f"an echo RPC: {duration(theirs)}",
            seconds / theirs,
            f"at most {MOST_ECHOES} times",
            seconds <= MOST_ECHOES * theirs,
        )


def _planned_servers(client, names):
    """Hold stack after stack. Yield each server's candidates and hints."""
    server = {"type": "OS::Nova::Server", "properties": {"flavor": "small"}}
    resources = {f"server{n}": server for n in range(STACK_SIZE)}
    template = {"heat_template_version": "2021-04-16", "resources": resources}
    for name in (f"stack{n}" for n in itertools.count()):
        plan = client.reserve_stack(
            OPERATOR,
            {"template": template},
            stack_id=name,
            name=name,
            key=name,
        )
        for each in plan["servers"]:
            hints = {
                "heat_root_stack_id": [name],
                "heat_resource_name": [each["id"]],
            }
            others = [host for host in names if host != each["host"]]
            yield [each["host"], *others[: len(names) - 1]], hints
