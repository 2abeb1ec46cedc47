"""What a plan's document does to each host."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from bayplan.formats import Doc, only
from bayplan.formats.hardware import claim, load
from bayplan.formats.html.hosts import Marks, Tag
from bayplan.model.cloud import Cloud
from bayplan.model.hardware.claim import Claim
from bayplan.model.resources import Amounts
from bayplan.model.step import Action

_MOVES = Action.MIGRATE, Action.EVACUATE, Action.RESIZE, Action.REVERT


class ServerEffect(NamedTuple):
    """One server, from before the plan to after it."""

    id: str
    key: str | None
    way: str | None
    flavor: str | None
    # None if it is new, or a tenant is reading.
    origin: str | None
    # None if it is gone, or a tenant is reading.
    host: str | None


def server_effects(doc: Doc) -> list[ServerEffect]:
    """Return every server that the plan names, those that change first."""
    moved = _moved(doc)
    arrivals = {(each.id, each.host) for each in moved}
    ends = [
        s for s in doc["servers"] if (s["id"], s.get("host")) not in arrivals
    ]
    changes = {change["id"]: change for change in doc["changes"]}
    created = {
        s["server"] for s in doc["steps"] if s["action"] == Action.CREATE
    }
    departures = {
        step["server"]: step
        for step in reversed(doc["steps"])
        if step["action"] in (Action.DELETE, *_MOVES) and not _is_move(step)
    }
    remaining = {server["id"] for server in doc["servers"]}
    gone = [{"id": name} for name in changes if name not in remaining]
    found = []
    for end in (*gone, *ends):
        name = end["id"]
        change, step = changes.get(name, {}), departures.get(name, {})
        origin = None if name in created else end.get("host")
        if step:
            deleted = step["action"] == Action.DELETE
            origin = step.get("host" if deleted else "source")
        key = step.get("uuid") or change.get("uuid")
        way = change.get("way") or step.get("action")
        flavor, host = end.get("flavor"), end.get("host")
        found.append(ServerEffect(name, key, way, flavor, origin, host))
    return moved + sorted(found, key=lambda each: not each.way)


def _is_move(step: Doc) -> bool:
    """Whether the step is a move, which may be of any project's server."""
    return bool(step.get("takes"))


def _moved(doc: Doc) -> list[ServerEffect]:
    flavors = {(s["id"], s.get("host")): s["flavor"] for s in doc["servers"]}
    # By UUID: servers may share a name, and one may move twice.
    found: dict[str, ServerEffect] = {}
    for step in filter(_is_move, doc["steps"]):
        name, key, host = step["server"], step["uuid"], step["host"]
        origin = found[key].origin if key in found else step["source"]
        flavor = flavors.get((name, host))
        found[key] = ServerEffect(
            name, key, step["action"], flavor, origin, host
        )
    return list(found.values())


def marks(doc: Doc, cloud: Cloud | None, on_volumes: Collection[str]) -> Marks:
    found = Marks()
    for server in doc.get("stranded", ()):
        found.alerts[server["host"]].append(f"{server['id']} cannot move")
    for violation in doc.get("unmended", ()):
        for host in violation["hosts"]:
            found.alerts[host].append(f"{violation['rule']} stays broken")
    ends = {(s["id"], s.get("host")): s for s in doc["servers"]}
    for each in server_effects(doc):
        for host, tag in _tags(each):
            found.tags[host].append(tag)
        if cloud:
            for host, amounts, sign in _room(each, cloud, on_volumes):
                for name, amount in amounts.items():
                    found.growth[host][name] += sign * amount
                if host in cloud.fleet and (has := cloud.fleet[host].hardware):
                    taken = cloud.hardware_claim(host, each.key or "")
                    if sign > 0:
                        taken = _claim(ends.get((each.id, host), {}), cloud)
                    change = load.of(has, filter(None, [taken]))
                    growth = found.cell_growth[host]
                    (growth.update if sign > 0 else growth.subtract)(change)
    return found


def _claim(server: Doc, cloud: Cloud) -> Claim:
    """Add each cell's memory, which a plan's document leaves to the flavor."""
    found = claim.parse(only(claim.READERS, server))
    if not (found.cells and (flavor := cloud.flavor(server["flavor"]))):
        return found
    guest = cloud.demand(flavor, False, None).guest
    sizes = [cell.ram_mb for cell in guest.cells] if guest else []
    if len(sizes) != (count := len(found.cells)):
        # Its image asked for the cells.
        sizes = [flavor.ram_mb // count] * count
    pairs = zip(found.cells, sizes, strict=True)
    return found._replace(cells=tuple(c._replace(ram_mb=n) for c, n in pairs))


def _tags(effect: ServerEffect) -> Iterator[tuple[str, Tag]]:
    name, _, way, _, origin, host = effect
    if host and host == origin:
        yield host, Tag(name, "changes" if way else "stays", way or "keep")
        return
    if origin:
        detail = f"{way} to {host}" if host else str(way)
        yield origin, Tag(name, "leaves", detail)
    if host:
        detail = f"{way} from {origin}" if origin else str(way)
        yield host, Tag(name, "arrives", detail)


def _room(
    effect: ServerEffect, cloud: Cloud, on_volumes: Collection[str]
) -> Iterator[tuple[str, Amounts, int]]:
    name, key, way, flavor_name, origin, host = effect
    anew = way in ("create", "replace", "resize")
    if host == origin and not anew:
        return
    had = cloud.allocations.get(origin or "", {}).get(key or "", {})
    old = cloud.servers.get(key or "")
    flavor = cloud.flavor(flavor_name or "")
    if origin:
        yield origin, had, -1
    if host and old and not anew:
        yield host, had or old.demand.resources, 1
    elif host and flavor:
        yield host, flavor.demand(name in on_volumes).resources, 1
