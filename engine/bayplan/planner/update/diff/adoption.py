"""Existing servers that a manifest takes into its deployment."""

import dataclasses
from collections.abc import Iterator, Mapping

from bayplan.model.cloud import Cloud
from bayplan.model.deployment import Deployment, Member
from bayplan.model.draft import Draft
from bayplan.model.errors import InvalidInput, suggestion
from bayplan.model.server import Server


def granted(
    cloud: Cloud, deployment: Deployment, adopted: Mapping[str, Member]
) -> Cloud:
    if not adopted:
        return cloud
    draft, project = Draft(cloud), deployment.project
    for key, member in adopted.items():
        server = cloud.servers[key]
        draft.put(dataclasses.replace(server, member=member, project=project))
    return draft.build()


def wishes(
    cloud: Cloud, deployment: Deployment
) -> Iterator[tuple[str, Member]]:
    asked = {
        Member(deployment.name, name, each.number): each.adopt
        for name, group in deployment.groups.items()
        for each in group.servers
        if each.adopt and not deployment.absent
    }
    if not asked:
        return
    there = {server.member for server in cloud.servers_of(deployment.key)}
    there.update(cloud.ledger.member_records(deployment.key).detached)
    called: dict[str, list[Server]] = {}
    asked = {
        member: word
        for member, word in asked.items()
        if not (
            member in there and _was_adopted(cloud, deployment, member, word)
        )
    }
    for server in cloud.servers.values() if asked else ():
        if server.project in (None, deployment.project):
            for word in {server.key, server.name}:
                called.setdefault(word, []).append(server)
    taken: set[str] = set()
    for member, word in asked.items():
        found = called.get(word, [])
        where = f"groups.{member.group}.servers.{member.number}.adopt"
        if member in there:
            if found and all(server.member != member for server in found):
                raise InvalidInput(
                    f"{where}: {member} is another server already; adopt "
                    f"{word!r} under a free index"
                )
            continue
        if not found and _was_adopted(cloud, deployment, member, word):
            continue
        if not found:
            hint = suggestion(word, called)
            raise InvalidInput(f"{where}: no server {word!r}{hint}")
        if len(found) > 1:
            raise InvalidInput(
                f"{where}: {len(found)} servers are called {word!r}; give a "
                "UUID"
            )
        if found[0].member or found[0].key in taken:
            whose = found[0].member or "adopted"
            raise InvalidInput(f"{where}: {word!r} is {whose} already")
        taken.add(found[0].key)
        yield found[0].key, member


def _was_adopted(
    cloud: Cloud, deployment: Deployment, member: Member, word: str
) -> bool:
    """One that has since been deleted is made anew, like any other."""
    recorded = cloud.ledger.deployments.get(deployment.key)
    group = recorded.groups.get(member.group) if recorded else None
    return group is not None and any(
        (each.number, each.adopt) == (member.number, word)
        for each in group.servers
    )
