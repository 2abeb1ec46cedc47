"""Resolves the existing servers that a manifest adopts."""

import dataclasses
from collections.abc import Iterator, Mapping

from bayplan.model.cloud import Cloud
from bayplan.model.deployment import Deployment, Member
from bayplan.model.draft import Draft
from bayplan.model.errors import InvalidInput, suggestion
from bayplan.model.server import Server


def applied(
    cloud: Cloud, deployment: Deployment, adopted: Mapping[str, Member]
) -> Cloud:
    if not adopted:
        return cloud
    draft, project = Draft(cloud), deployment.project
    for key, member in adopted.items():
        server = cloud.servers[key]
        draft.put(dataclasses.replace(server, member=member, project=project))
    return draft.build()


def requested(
    cloud: Cloud, deployment: Deployment
) -> Iterator[tuple[str, Member]]:
    """Yield the key of each server to adopt, and the member it becomes."""
    asked = {
        Member(deployment.name, name, each.number): each.adopt
        for name, group in deployment.groups.items()
        for each in group.servers
        if each.adopt and not deployment.absent
    }
    if not asked:
        return
    existing = {server.member for server in cloud.servers_of(deployment.key)}
    existing.update(cloud.ledger.member_records(deployment.key).detached)
    by_reference: dict[str, list[Server]] = {}
    asked = {
        member: ref
        for member, ref in asked.items()
        if member not in existing
        or not _was_adopted(cloud, deployment, member, ref)
    }
    for server in cloud.servers.values() if asked else ():
        if server.project in (None, deployment.project):
            for ref in {server.key, server.name}:
                by_reference.setdefault(ref, []).append(server)
    taken: set[str] = set()
    for member, ref in asked.items():
        found = by_reference.get(ref, [])
        where = f"groups.{member.group}.servers.{member.number}.adopt"
        if member in existing:
            if found and all(server.member != member for server in found):
                raise InvalidInput(
                    f"{where}: {member} is another server already; adopt "
                    f"{ref!r} under a free index"
                )
            continue
        if not found and _was_adopted(cloud, deployment, member, ref):
            continue
        if not found:
            hint = suggestion(ref, by_reference)
            raise InvalidInput(f"{where}: no server {ref!r}{hint}")
        if len(found) > 1:
            raise InvalidInput(
                f"{where}: {len(found)} servers are called {ref!r}; give a "
                "UUID"
            )
        if found[0].member or found[0].key in taken:
            owner = found[0].member or "adopted"
            raise InvalidInput(f"{where}: {ref!r} is {owner} already")
        taken.add(found[0].key)
        yield found[0].key, member


def _was_adopted(
    cloud: Cloud, deployment: Deployment, member: Member, ref: str
) -> bool:
    """Say if this adoption is on record. A deleted server is recreated."""
    recorded = cloud.ledger.deployments.get(deployment.key)
    group = recorded.groups.get(member.group) if recorded else None
    return group is not None and any(
        (each.number, each.adopt) == (member.number, ref)
        for each in group.servers
    )
