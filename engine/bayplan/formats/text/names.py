"""Short names for steps, and for many servers: by their ids or paths."""

import itertools
from collections.abc import Iterable

from bayplan.formats import Doc
from bayplan.model.deployment import Member
from bayplan.model.stack import ANY

_MAX_RANGES = 8
_MAX_PATHS = 3
_SHELVING = {"stop": "shelve", "migrate": "unshelve"}


def action_of(step: Doc) -> str:
    action: str = step["action"]
    if step.get("shelved"):
        return _SHELVING[action]
    if action != "migrate":
        return action
    # An older plan, or another project's move, does not give the state.
    state = step.get("state")
    if step.get("cold") or state == "stopped":
        return "cold-migrate"
    return "live-migrate" if state else action


def project_of(doc: Doc) -> str | None:
    """Return the name of a document's project, or else its id."""
    return doc.get("project_name") or doc.get("project")


def moved(step: Doc) -> str:
    """Name a move's server, also as Nova does if that differs."""
    server, name = str(step["server"]), step.get("name")
    same = name in (None, server, server.partition("/")[2])
    return server if same else f"{server} ({name})"


def left_behind(doc: Doc) -> str:
    """Say why a server stays or needs a host, and which server that is."""
    message: str = doc["message"]
    if doc["uuid"] in (None, doc["id"]):
        return message
    owner = f", of project {project_of(doc)}" if doc["project"] else ""
    return f"{message} It is {doc['uuid']}{owner}."


def group_of(server: str) -> str:
    """Return db for shop/db-0, and web/*/server for web/0/server."""
    if member := Member.parse(server):
        return member.group
    parts = server.split("/")
    return "/".join(ANY if p.lstrip(ANY).isdigit() else p for p in parts)


def named(ids: Iterable[str]) -> str:
    """Name servers of one group briefly: shop/db-0..2, 5 (4 servers)."""
    servers = list(ids)
    count = f" ({len(servers):,} servers)" if len(servers) > 1 else ""
    members = list(filter(None, map(Member.parse, servers)))
    if len(members) < len(servers):
        more = ["..."] * (len(servers) > _MAX_PATHS)
        return ", ".join(servers[:_MAX_PATHS] + more) + count
    numbers = sorted({member.number for member in members})
    ranges = []
    for _, run in itertools.groupby(enumerate(numbers), lambda p: p[1] - p[0]):
        low, *rest = (number for _, number in run)
        ranges.append(f"{low}..{rest[-1]}" if rest else str(low))
    if len(ranges) > _MAX_RANGES:
        ranges[_MAX_RANGES:] = ["..."]
    return f"{servers[0].rpartition('-')[0]}-{', '.join(ranges)}{count}"
