"""Servers and server groups, from their resources."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from oslo_utils import uuidutils

from bayplan.formats.heat.faults import Fault, TooLarge
from bayplan.formats.heat.language import pending
from bayplan.formats.heat.language.lazy import Lazy, given
from bayplan.formats.heat.resources import (
    block_devices,
    groups,
    nova_resources,
    resource,
)
from bayplan.formats.heat.resources.resource import NOVA_SERVER, Resource
from bayplan.model.heat_names import RULES_KEY
from bayplan.model.resources import MAX_AMOUNT
from bayplan.model.server import GroupPolicy, ServerGroup
from bayplan.model.stack import OTHER_HINTS, StackServer, StackServerGroup

AWS_INSTANCE = "AWS::EC2::Instance"
TYPES = NOVA_SERVER, AWS_INSTANCE, groups.SCALED_INSTANCE
SERVER_GROUP = "OS::Nova::ServerGroup"

_T = TypeVar("_T")
_POLICIES = {
    "flavor_update_policy": ("RESIZE", "REPLACE"),
    "image_update_policy": (
        "REBUILD",
        "REPLACE",
        "REBUILD_PRESERVE_EPHEMERAL",
    ),
    "user_data_update_policy": ("REPLACE", "IGNORE", "REBUILD"),
}
# A property with its default value counts as unset.
_DEFAULTS: Mapping[str, object] = {
    **{key: choices[0] for key, choices in _POLICIES.items()},
    "deployment_swift_data": {},
    "metadata": {},
    "personality": {},
    "security_groups": [],
    "software_config_transport": "POLL_SERVER_CFN",
    "user_data": "",
    "user_data_format": "HEAT_CFNTOOLS",
    "Volumes": [],
}


def server(of: Resource) -> StackServer:
    properties, is_nova = of.properties, of.type == NOVA_SERVER
    bare = StackServer(
        path=of.path,
        family=of.family,
        type=NOVA_SERVER if is_nova else AWS_INSTANCE,
        flavor=None,
        lineage=of.lineage,
        retained_by=of.retained_by,
    )
    if _if_known(of, "properties", properties.entries) is None:
        return bare
    zone, host, node = _if_known(of, "zone", lambda: _zone(of)) or [None] * 3
    digests, references = _trace(of)
    disks = block_devices.of_server(of)
    return dataclasses.replace(
        bare,
        flavor=_if_known(of, "flavor", lambda: _flavor(of)),
        zone=zone,
        host=host,
        node=node,
        image=resource.if_valid(lambda: block_devices.image_of(of)),
        server_group=_if_known(of, "server group", lambda: _group(of)),
        same_host=_hinted(of, "same_host"),
        different_host=_hinted(of, "different_host"),
        other_hints=resource.if_valid(lambda: _other_hints(of)) or (),
        rules=_if_known(of, RULES_KEY, lambda: _rules(of)) or (),
        digests=digests,
        references=references,
        policies=_policies(of),
        **disks._asdict(),
    )


def _if_known(of: Resource, what: str, read: Callable[[], _T]) -> _T | None:
    try:
        return read()
    except pending.NotYet:
        of.job.cannot_know(of.family, f"its {what}")
        return None


def _flavor(of: Resource) -> str | None:
    written = of.properties[
        "flavor" if of.type == NOVA_SERVER else "InstanceType"
    ]
    if (value := resource.text(written)) is None:
        raise Fault("is required", written.place)
    own = of.referent(value)
    if own is None or own.type != nova_resources.FLAVOR:
        return resource.known_name(written)
    if own.is_external:
        return _external_id(own)
    return nova_resources.flavor(own).flavor.name


def _external_id(of: Resource) -> str | None:
    return resource.known_name(of.definition.whole["external_id"])


def _zone(of: Resource) -> list[str | None]:
    """Return the zone, host and node."""
    written = of.properties[
        "availability_zone" if of.type == NOVA_SERVER else "AvailabilityZone"
    ]
    parts = (resource.known_text(written) or "").split(":")
    if len(parts) > 3:
        raise Fault(
            "expected zone, zone:host or zone:host:node", written.place
        )
    names = [resource.known_name(given(p, written.place)) for p in parts]
    return [*names, None, None][:3]


def _pairs(of: Resource, nova_key: str, aws_key: str) -> Lazy:
    """Return a mapping that AWS writes as a list of Key and Value."""
    if of.type == NOVA_SERVER:
        return of.properties[nova_key]
    listed, found = of.properties[aws_key], dict[str, list[object]]()
    for item in resource.items(listed):
        pair = given(item, listed.place)
        values = found.setdefault(str(pair["Key"].value()), [])
        values.append(pair["Value"].value())
    pairs = {key: v if len(v) > 1 else v[0] for key, v in found.items()}
    return given(pairs, listed.place)


def _hint(of: Resource, key: str) -> Iterator[Lazy]:
    """Yield a hint's values: Nova takes one, or a list."""
    hint = _pairs(of, "scheduler_hints", "NovaSchedulerHints")[key]
    value: Any = hint.value()
    for each in value if isinstance(value, list) else [value]:
        yield given(each, hint.place)


def _group(of: Resource) -> str | None:
    if (hint := next(_hint(of, "group"), None)) is None:
        return None
    if (named := of.referent(resource.text(hint))) is None:
        return _uuid(of, hint)
    if named.type == resource.NOTHING:
        return None
    if named.type != SERVER_GROUP:
        if not (alias := named.alias()):
            raise Fault("is not a server group", hint.place)
        return _uuid(of, given(alias, hint.place))
    if named.definition.condition_unknown:
        raise pending.NotYet
    if named.is_external:
        return _external_id(named)
    return server_group(named).path


def _uuid(of: Resource, hint: Lazy) -> str | None:
    word = resource.known_name(hint)
    if word and not uuidutils.is_uuid_like(word):
        of.job.warn(f"{hint.place}: is not a UUID, as Nova needs it to be")
    return word


def _hinted(of: Resource, key: str) -> tuple[str, ...]:
    def servers() -> Iterator[str | None]:
        for hint in _hint(of, key):
            named = of.referent(resource.text(hint))
            if named is None:
                yield _uuid(of, hint)
            elif named.definition.condition_unknown:
                raise pending.NotYet
            elif named.is_external:
                yield _external_id(named)
            elif named.type in TYPES:
                yield named.path
            elif named.type != resource.NOTHING:
                of.job.warn(f"{hint.place}: {named.family} is not a server")

    found = _if_known(of, f"hint {key}", lambda: list(servers())) or []
    return tuple(dict.fromkeys(filter(None, found)))


def _other_hints(of: Resource) -> tuple[str, ...]:
    keys = _pairs(of, "scheduler_hints", "NovaSchedulerHints").entries()
    return tuple(key for key in OTHER_HINTS if key in keys)


def _rules(of: Resource) -> tuple[str, ...]:
    try:
        metadata = _pairs(of, "metadata", "Tags")
        metadata.entries()
    except TooLarge:
        raise
    except (Fault, pending.NotYet):
        # Few servers join rules, so this is not worth a warning.
        return ()
    listed = metadata[RULES_KEY]
    words = (resource.known_text(listed) or "").split(",")
    names = (
        resource.known_name(given(w.strip(), listed.place)) for w in words
    )
    return tuple(dict.fromkeys(filter(None, names)))


def _policies(of: Resource) -> dict[str, str]:
    found = {}
    for key, choices in _POLICIES.items():
        policy = resource.text(of.properties[key]) or choices[0]
        if not pending.is_settled(policy):
            of.job.cannot_know(of.family, f"its {key}")
        elif policy not in choices:
            problem = f"is not one of {', '.join(choices)}"
            raise Fault(problem, of.properties[key].place)
        elif policy != choices[0]:
            found[key] = policy
    group = of.location.parent
    if isinstance(group, groups.ScalingGroup) and not group.updates_members:
        found["member_update_policy"] = "IGNORE"
    return found


def _trace(of: Resource) -> tuple[dict[str, str], dict[str, tuple[str, ...]]]:
    digests, references = {}, {}
    for key, written in of.properties.entries().items():
        try:
            if written.omitted:
                continue
            value = written.value()
        except TooLarge:
            raise
        except Fault as fault:
            of.reject(fault)
            value = fault.problem
        if key in _DEFAULTS and value in (None, _DEFAULTS[key]):
            continue
        # Heat makes text of these before it compares them.
        if isinstance(value, int | None):
            value = "" if value is None else str(value)
        digests[key], sources = of.job.placeholders.trace(value)
        if sources:
            references[key] = tuple(sorted(sources))
    return digests, references


def server_group(of: Resource) -> StackServerGroup:
    policies = of.properties["policies"]
    listed = resource.items(policies) or [GroupPolicy.ANTI_AFFINITY.value]
    if not pending.is_settled(listed):
        raise pending.NotYet
    if listed[0] not in list(GroupPolicy):
        raise Fault(f"is not one of {', '.join(GroupPolicy)}", policies.place)
    limit = of.properties["rules"]["max_server_per_host"]
    most = min(resource.whole_number(limit, default=0), MAX_AMOUNT)
    ruled = of.job.validating and not limit.omitted
    if ruled and listed[0] != GroupPolicy.ANTI_AFFINITY:
        raise Fault("Nova takes it for anti-affinity only", limit.place)
    if ruled and not most:
        raise Fault("expected a whole number, 1 or more", limit.place)
    name = resource.text(of.properties["name"])
    digest, _ = of.job.placeholders.trace([name, listed, most, of.lineage])
    policy = GroupPolicy(listed[0])
    suffix = ServerGroup("", name or "", "", policy).suffix
    known = suffix if pending.is_settled(suffix) else ""
    return StackServerGroup(of.path, policy, most or 1, digest, known)
