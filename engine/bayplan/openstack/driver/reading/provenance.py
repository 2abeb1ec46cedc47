"""Tells which ports and volumes Nova made for Bayplan. If unsure, not ours."""

import datetime
import json

from bayplan.openstack.api import Json, segment
from bayplan.openstack.driver.clients import ProjectClients
from bayplan.openstack.driver.reading.resource_listing import BORROWED, KEPT

LAUNCHED = "OS-SRV-USG:launched_at"
# Services round their times to seconds, each in its own way.
_ROUNDING = datetime.timedelta(seconds=1)
# Neutron's limit for a description.
_LONGEST = 255


def preexisting(server: Json, port: Json) -> bool:
    """Infer that Nova did not make a port: it is labelled, or too old."""
    if port["description"] == KEPT:
        return bool(port["name"])
    return bool(port["name"] or port["description"]) or earlier(
        port.get("created_at"), server.get("created"), _ROUNDING
    )


def our_ports(clients: ProjectClients, server: Json | None) -> set[str]:
    """Return the dynamic ports that came with its boot, or are marked."""
    if server is None:
        return set()
    query = {"device_id": server["id"], "project_id": clients.project}
    rows = clients.neutron.get("/ports", None, **query)["ports"]
    rows = [row for row in rows if not preexisting(server, row)]
    end = _end_of_boot(clients, server) if rows else None
    return {
        row["id"]
        for row in rows
        if row["description"] == KEPT
        or not earlier(end, row.get("created_at"), _ROUNDING)
    }


def borrowed_description(port: Json) -> str:
    """Return a borrowed port's description, with the old labels that fit."""
    name, text = port["name"], port["description"]
    choices = (
        BORROWED + json.dumps(labels, ensure_ascii=False)
        for labels in ([name, text], [name, ""], ["", ""])
    )
    return next(each for each in choices if len(each) <= _LONGEST)


def original_labels(port: Json) -> tuple[str, str] | None:
    """Return the name and description that a borrowed port had."""
    if not port["description"].startswith(BORROWED):
        return None
    try:
        name, text = json.loads(port["description"].removeprefix(BORROWED))
    except (ValueError, TypeError):
        return "", ""
    return str(name), str(text)


def made_for(server: str) -> str:
    """Return the description of a volume that a server's image asked for."""
    return f"made by Bayplan for {server}"


def from_image(clients: ProjectClients, server: Json, volume: Json) -> bool:
    """Say whether the server's image made a volume. Times alone mislead."""
    if server.get(LAUNCHED):
        marked = volume.get("description") == made_for(server["id"])
        return marked and _is_nameless_and_ours(clients, server, volume)
    return made_in_boot(clients, server, volume)


def made_in_boot(clients: ProjectClients, server: Json, volume: Json) -> bool:
    made = volume.get("created_at")
    return (
        not earlier(made, server.get("created"))
        and not earlier(server.get(LAUNCHED), made)
        and _is_nameless_and_ours(clients, server, volume)
    )


def earlier(
    one: str | None,
    other: str | None,
    margin: datetime.timedelta = datetime.timedelta(0),
) -> bool:
    """Compare two timestamps, both UTC whether or not they say so."""
    if not (one and other):
        return False
    first, second = (
        datetime.datetime.fromisoformat(each).replace(tzinfo=None)
        for each in (one, other)
    )
    return first + margin < second


def _is_nameless_and_ours(
    clients: ProjectClients, server: Json, volume: Json
) -> bool:
    return not volume.get("name") and bool(
        volume.get("user_id") == server["user_id"] == clients.nova.user()
    )


def _end_of_boot(clients: ProjectClients, server: Json) -> str | None:
    """Return when the boot ended. A rebuild or resize resets launched_at."""
    if not (launched := server.get(LAUNCHED)):
        return None
    path = f"/servers/{segment(server['id'])}/os-instance-actions"
    rows = (clients.nova.find(path) or {}).get("instanceActions", ())
    ends = (row.get("updated_at") for row in rows if row["action"] == "create")
    return str(next(ends, None) or launched)
