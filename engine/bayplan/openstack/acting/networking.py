"""Changing the networks that a server is on."""

import contextlib
import dataclasses
from collections import Counter

from bayplan.model.deployment import Group
from bayplan.openstack.acting import ports
from bayplan.openstack.acting.job import Job
from bayplan.openstack.acting.surveying import KEPT, RESERVED
from bayplan.openstack.api import Json, Missing


def differ(was: Group, spec: Group) -> bool:
    return sorted(was.networks) != sorted(spec.networks) or sorted(
        was.dynamic_networks
    ) != sorted(spec.dynamic_networks)


def reconnect(job: Job) -> None:
    """Join the new networks before leaving the old.

    Reserved ports have steps of their own.
    """
    nova, path = job.site.nova, f"{job.path}/os-interface"

    def interfaces() -> list[Json]:
        return [
            r for r in ports.of_server(job) if r["description"] != RESERVED
        ]

    def networks() -> list[str]:
        return [interface["network_id"] for interface in interfaces()]

    if job.task.undoes and "networks" not in job.to_restore:
        return
    kept = [r["id"] for r in interfaces() if r["description"] == KEPT]
    job.remember(networks=networks(), kept_ports=kept)
    wanted = _wanted(job)
    for network in (wanted - Counter(networks())).elements():
        nova.send("POST", path, {"interfaceAttachment": {"net_id": network}})
    count = wanted.total()
    for interface in interfaces():
        wanted[interface["network_id"]] -= 1
        if wanted[interface["network_id"]] < 0:
            with contextlib.suppress(Missing):
                nova.send("DELETE", f"{path}/{interface['id']}")
    job.until("it to leave a network", lambda: len(interfaces()) <= count)
    for uuid in job.found.get("kept_ports", ()):
        ports.discard(job, uuid)


def _wanted(job: Job) -> Counter[str]:
    """Interfaces that no manifest named are kept, where that can be told."""
    if job.task.undoes:
        return Counter(job.to_restore["networks"])
    was, spec = job.task.step.was, job.spec
    dynamic = dataclasses.replace(spec, networks=tuple(spec.dynamic_networks))
    all_reserved = spec.reserving and not dynamic.networks
    wanted = Counter(() if all_reserved else job.site.networks(dynamic))
    assert was
    if not was.networks:
        return wanted
    had: Counter[str] = Counter(job.found["networks"])
    ours: Counter[str] = Counter()
    for word in was.dynamic_networks:
        called = (row["id"] for row in job.site.networks_called(word))
        ours.update([each for each in called if had[each] > ours[each]][:1])
    return wanted + (had - (ours | wanted))
