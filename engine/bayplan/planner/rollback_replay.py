"""Goes through a rollback before it begins, to see that its servers fit.

Nova need not give a server the cells that it had, so the reverse of a safe
order may fail.
"""

import dataclasses
from collections.abc import Sequence

from bayplan.model.cloud import Cloud
from bayplan.model.deployment import Deployment, Member
from bayplan.model.draft import Draft
from bayplan.model.flavor import Flavor
from bayplan.model.ledger import Slot
from bayplan.model.server import Server
from bayplan.model.step import Action, Step
from bayplan.planner import rollback_hosts
from bayplan.planner.verify.fit import HostUsage


def placed(
    cloud: Cloud, manifest: Deployment, steps: Sequence[Step]
) -> list[Step]:
    """Return the steps, with hosts that fit and a chain on each host.

    They end early, at a server with cells or devices that no host could make.
    """
    ledger = cloud.ledger.without_hold(manifest.key)
    cloud = dataclasses.replace(cloud, ledger=ledger)
    found: list[Step] = []
    # By host: the latest step in its chain, and all the steps that free room.
    last: dict[str, int] = {}
    freeing: dict[str, list[int]] = {}
    for at, step in enumerate(steps):
        slot, after = rollback_hosts.arrival(cloud, step), set(step.after)
        if slot and slot.guest and not _fits(cloud, step, slot):
            later = [
                each
                for each in steps[at + 1 :]
                if each.action in rollback_hosts.ARRIVALS
            ]
            host = rollback_hosts.choose(cloud, manifest, step, later)
            if host is None and step.action is Action.CREATE:
                break
            if host and step.takes:
                step = step.on(host)
                after.update(freeing.get(host, ()))
            slot = rollback_hosts.arrival(cloud, step) if step.takes else None
        for each in (slot, step.frees):
            if each and each.guest:
                after.add(last.get(each.host, step.id))
                last[each.host] = step.id
        if step.frees:
            freeing.setdefault(step.frees.host, []).append(step.id)
        edges = tuple(sorted(after - {step.id}))
        found.append(dataclasses.replace(step, after=edges))
        if slot or step.frees:
            cloud = _after(cloud, manifest, step, slot)
    return found


def _fits(cloud: Cloud, step: Step, slot: Slot) -> bool:
    return not (
        rollback_hosts.is_barred(cloud, step)
        or HostUsage(cloud, cloud.fleet[slot.host]).lacks(slot.resources)
        or rollback_hosts.lacks_cells(cloud, step)
    )


def _after(
    cloud: Cloud, manifest: Deployment, step: Step, slot: Slot | None
) -> Cloud:
    draft, server = Draft(cloud), cloud.servers.get(step.key or "")
    if server and (slot or step.action is Action.DELETE):
        draft.remove(server.key)
    elif server and server.state == "resized" and server.host != step.host:
        # The room that it goes back to is taken already.
        draft.allocate(server.host or "", server.key, {})
    if slot and slot.host in cloud.fleet:
        server = server or Server(
            f"step-{step.id}",
            "",
            Flavor(slot.flavor, 0, 0),
            project=manifest.project,
            member=Member.parse(step.server or ""),
        )
        state = cloud.hardware_state(slot.host)
        claim = slot.guest and state.claim_for(slot.guest)
        draft.put(dataclasses.replace(server, host=slot.host, also_on=()))
        draft.allocate(slot.host, server.key, slot.resources, claim)
    return draft.build()
