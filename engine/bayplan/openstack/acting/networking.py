"""Changing the networks that a server is on."""

import contextlib
from collections import Counter

from bayplan.openstack.acting.job import Job
from bayplan.openstack.api import Json, Missing


def reconnect(job: Job) -> None:
    """Join the new networks before leaving the old."""
    nova, path = job.site.nova, f"{job.path}/os-interface"

    def interfaces() -> list[Json]:
        return list(nova.get(path)["interfaceAttachments"])

    def networks() -> list[str]:
        return [interface["net_id"] for interface in interfaces()]

    if job.task.undoes and "networks" not in job.to_restore:
        return
    job.remember(networks=networks())
    wanted = _wanted(job)
    for network in (wanted - Counter(networks())).elements():
        nova.send("POST", path, {"interfaceAttachment": {"net_id": network}})
    count = wanted.total()
    for interface in interfaces():
        wanted[interface["net_id"]] -= 1
        if wanted[interface["net_id"]] < 0:
            with contextlib.suppress(Missing):
                nova.send("DELETE", f"{path}/{interface['port_id']}")
    job.until("it to leave a network", lambda: len(interfaces()) <= count)


def _wanted(job: Job) -> Counter[str]:
    """Interfaces that no manifest named are kept, where that can be told."""
    if job.task.undoes:
        return Counter(job.to_restore["networks"])
    was, wanted = job.task.step.was, Counter(job.site.networks(job.spec))
    assert was
    if not was.networks:
        return wanted
    had: Counter[str] = Counter(job.found["networks"])
    ours: Counter[str] = Counter()
    for word in was.networks:
        called = (row["id"] for row in job.site.networks_called(word))
        ours.update([each for each in called if had[each] > ours[each]][:1])
    return wanted + (had - (ours | wanted))
