"""Parses Nova's notifications into events, with no side effects."""

import dataclasses
import sys
from typing import NamedTuple

from bayplan.model.flavor import Flavor
from bayplan.model.fleet import Aggregate
from bayplan.model.resources import MAX_AMOUNT
from bayplan.model.server import GroupPolicy, Server, ServerGroup
from bayplan.tracker import source
from bayplan.tracker.backlog import ALL, Kind
from bayplan.tracker.payload import DATA, Fields, Malformed

# Nova's default service_down_time.
HEARTBEAT_SECONDS = 60

_AGGREGATE_ACTIONS = frozenset(
    f"{action}.end"
    for action in (
        "create",
        "delete",
        "add_host",
        "remove_host",
        "update_metadata",
        "update_prop",
    )
)


class ServerEvent(NamedTuple):
    action: str
    seen: source.Observation
    # The host in publisher_id. It means something for some actions only.
    sender: str | None
    new_flavor: Flavor | None


class AggregateEvent(NamedTuple):
    aggregate: Aggregate
    deleted: bool
    # False if the payload left out its hosts or its metadata.
    whole: bool


class FlavorEvent(NamedTuple):
    flavor: Flavor
    deleted: bool
    # False if the payload left out its extra specs or its projects.
    whole: bool


class GroupEvent(NamedTuple):
    group: ServerGroup
    deleted: bool


class ServiceEvent(NamedTuple):
    service: source.Service
    deleted: bool


class ReadHint(NamedTuple):
    """Something has changed, and only a read can tell how."""

    kind: Kind
    key: str = ALL
    # Pairs of service host and node whose usage may have changed too.
    places: tuple[tuple[str | None, str | None], ...] = ()


Event = (
    ServerEvent
    | AggregateEvent
    | FlavorEvent
    | GroupEvent
    | ServiceEvent
    | ReadHint
)


def envelope(metadata: object) -> tuple[str | None, float]:
    """Return a message's id and when it was sent. Both are optional."""
    try:
        fields = Fields(metadata)
        return fields.optional_text("message_id"), fields.time("timestamp")
    except Malformed:
        return None, 0.0


def read(
    event_type: object, publisher_id: object, payload: object, sent: float
) -> Event | None:
    """Return a notification's event, if it has one; or raise Malformed."""
    if not isinstance(event_type, str):
        raise Malformed("event_type is not text")
    publisher = publisher_id if isinstance(publisher_id, str) else ""
    subject, _, action = event_type.partition(".")
    deleted = action.startswith("delete")
    match subject:
        case "instance":
            data = Fields(payload).versioned()
            return _server(action, publisher, data, sent)
        case "flavor":
            return _flavor(action, Fields(payload).versioned())
        case "server_group":
            return GroupEvent(_group(Fields(payload).versioned()), deleted)
        case "service":
            service = _service(Fields(payload).versioned(), sent)
            return ServiceEvent(service, deleted) if service else None
        case "aggregate" | "compute_task" if DATA not in Fields(payload).data:
            return _legacy(subject, action, publisher, Fields(payload))
        case "aggregate" if action in _AGGREGATE_ACTIONS:
            return _aggregate(Fields(payload).versioned(), deleted)
        case "compute_task":
            key = Fields(payload).versioned().text("instance_uuid")
            return ReadHint(Kind.SERVERS, key)
        case "compute" if action.startswith("instance."):
            return _legacy(subject, action, publisher, Fields(payload))
        case "servergroup" | "HostAPI":
            return _legacy(subject, action, publisher, Fields(payload))
    return None


def _server(
    action: str, publisher: str, data: Fields, sent: float
) -> ServerEvent:
    key = data.text("uuid")
    server = Server(
        key=key,
        name=data.optional_text("display_name") or key,
        flavor=_embedded(data.child("flavor")),
        host=source.shared_text(data.nullable_text("host")),
        project=source.shared_text(data.optional_text("tenant_id")),
        member=source.member_of(data.mapping("metadata") or {}),
        state=sys.intern(data.text("state")),
        boot_from_volume=not data.nullable_text("image_uuid"),
        locked=data.data.get("locked") is True,
    )
    seen = source.Observation(
        server,
        source.shared_text(data.optional_text("node")),
        source.shared_text(data.optional_text("task_state")),
        data.time("updated_at"),
        True,
        sent,
    )
    new_flavor = None
    if data.data.get("new_flavor") is not None:
        new_flavor = _embedded(data.child("new_flavor"))
    sender = publisher.partition(":")[2] or None
    return ServerEvent(action, seen, sender, new_flavor)


def _embedded(data: Fields) -> Flavor:
    return source.embedded_flavor(
        data.text("name"),
        data.amount("vcpus"),
        data.amount("memory_mb"),
        data.amount("root_gb", null=0),
        data.amount("ephemeral_gb", null=0),
        data.amount("swap", null=0),
        frozenset((data.mapping("extra_specs") or {}).items()),
    )


def _flavor(action: str, data: Fields) -> FlavorEvent:
    size = _embedded(data)
    public, projects = data.flag("is_public"), data.names("projects")
    flavor = dataclasses.replace(
        size,
        id=data.text("flavorid"),
        projects=None if public else projects or frozenset(),
        disabled=data.flag("disabled"),
    )
    whole = action == "create" or (
        data.mapping("extra_specs") is not None
        and (public or projects is not None)
    )
    return FlavorEvent(flavor, action == "delete", whole)


def _aggregate(data: Fields, deleted: bool) -> AggregateEvent:
    hosts, metadata = data.names("hosts"), data.mapping("metadata")
    aggregate = Aggregate(
        data.text("name"),
        hosts or frozenset(),
        metadata or {},
        data.text("uuid"),
    )
    return AggregateEvent(aggregate, deleted, None not in (hosts, metadata))


def _group(data: Fields) -> ServerGroup:
    # Before Rocky a group had a list of policies, with one in it.
    policy = data.optional_text("policy")
    policy = policy or min(data.names("policies") or (), default="")
    most = (data.mapping("rules") or {}).get("max_server_per_host", "1")
    try:
        known, per_host = GroupPolicy(policy), int(most)
    except ValueError:
        raise Malformed("policy or rules is not one of Nova's") from None
    if per_host < 1:
        raise Malformed("rules allows no server on a host")
    return ServerGroup(
        id=data.text("uuid"),
        name=data.optional_text("name") or "",
        project=data.text("project_id"),
        policy=known,
        # Nova takes any number from a tenant.
        max_per_host=min(per_host, MAX_AMOUNT),
        members=data.names("members") or frozenset(),
    )


def _service(data: Fields, sent: float) -> source.Service | None:
    if data.text("binary") != "nova-compute":
        return None
    heartbeat = data.time("last_seen_up")
    return source.Service(
        data.text("host"),
        disabled=data.flag("disabled"),
        forced_down=data.flag("forced_down"),
        alive=heartbeat > 0 and sent - heartbeat <= HEARTBEAT_SECONDS,
    )


def _legacy(
    subject: str, action: str, publisher: str, data: Fields
) -> ReadHint | None:
    match subject:
        case "compute" if action != "instance.exists":
            place = data.optional_text("host"), data.optional_text("node")
            sender = publisher.partition(".")[2] or None, None
            key = data.text("instance_id")
            return ReadHint(Kind.SERVERS, key, (place, sender))
        case "compute_task":
            key = data.optional_text("instance_id") or ALL
            return ReadHint(Kind.SERVERS, key) if key else None
        case "aggregate" if action.endswith(".end"):
            if not data.data.keys() & {"aggregate_id", "name"}:
                raise Malformed("no aggregate is named")
            return ReadHint(Kind.AGGREGATES)
        case "servergroup":
            return ReadHint(Kind.SERVER_GROUPS)
        case "HostAPI" if action.endswith(".end"):
            return ReadHint(Kind.SERVICES)
    return None
