"""Tells which ports and volumes Nova made for Bayplan. If unsure, not ours."""

import datetime
import json
from collections.abc import Collection

from bayplan.openstack.api import Json, segment
from bayplan.openstack.driver.clients import ProjectClients
from bayplan.openstack.driver.reading.resource_listing import (
    BORROWED,
    KEPT,
    RESERVED,
)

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


def our_ports(
    clients: ProjectClients,
    server: Json | None,
    recorded: Collection[str] | None,
) -> set[str]:
    """Return the dynamic ports that may be deleted with a server.

    Without a record, they are those that are marked or came with its boot.
    Times cannot show the latter once somebody else has attached a port.
    """
    if server is None:
        return set()
    query = {"device_id": server["id"], "project_id": clients.project}
    rows = clients.neutron.get("/ports", None, **query)["ports"]
    rows = [row for row in rows if not preexisting(server, row)]
    if recorded is not None or not rows:
        return {row["id"] for row in rows}.intersection(recorded or ())
    log = action_log(clients, server["id"])
    untouched = not attached_by_hand(clients, log)
    ends = (row.get("updated_at") for row in log if row["action"] == "create")
    # A rebuild or resize resets launched_at.
    end = server.get(LAUNCHED) and (next(ends, None) or server[LAUNCHED])
    return {
        row["id"]
        for row in rows
        if row["description"] == KEPT
        or (untouched and not earlier(end, row.get("created_at"), _ROUNDING))
    }


def made_by_nova(
    clients: ProjectClients,
    server: Json,
    port: Json,
    recorded: Collection[str] | None,
) -> bool:
    """Say whether it is Bayplan's port, and Nova made it for this server."""
    made, booted = port.get("created_at"), server.get("created")
    if recorded is not None:
        return port["id"] in recorded and not earlier(made, booted, _ROUNDING)
    return (
        port["description"] == RESERVED
        and earlier(booted, made)
        and not _attachers(action_log(clients, server["id"]))
    )


def action_log(clients: ProjectClients, server: str) -> list[Json]:
    path = f"/servers/{segment(server)}/os-instance-actions"
    return list((clients.nova.find(path) or {}).get("instanceActions", ()))


def attached_by_hand(clients: ProjectClients, log: list[Json]) -> bool:
    """Say whether anyone but Bayplan may have attached a port."""
    return bool(_attachers(log) - {clients.nova.user()})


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
    """Not `is_maker`: only a step knows a delegate, and plans must agree."""
    return not volume.get("name") and bool(
        volume.get("user_id") == server["user_id"] == clients.nova.user()
    )


def _attachers(log: list[Json]) -> set[str | None]:
    """Return who attached ports. A log that is cut short may hide anyone."""
    users = {r["user_id"] for r in log if r["action"] == "attach_interface"}
    whole = any(row["action"] == "create" for row in log)
    return users if whole else {None}
