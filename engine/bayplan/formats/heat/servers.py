"""Servers and server groups, from their resources."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from bayplan.formats.heat import groups, nested, pending, resource
from bayplan.formats.heat.faults import Fault, TooLarge
from bayplan.formats.heat.lazy import Lazy, given
from bayplan.formats.heat.resource import NOVA_SERVER, Resource
from bayplan.model.heat_names import RULES_KEY
from bayplan.model.resources import MAX_AMOUNT
from bayplan.model.server import GroupPolicy
from bayplan.model.stack import StackServer, StackServerGroup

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
_HOST_HINTS = "same_host", "different_host"


def server(of: Resource) -> StackServer:
    properties, is_nova = of.properties, of.type == NOVA_SERVER
    flavor = properties["flavor" if is_nova else "InstanceType"]
    if resource.text(flavor) is None:
        raise Fault("is required", flavor.place)
    zone = properties["availability_zone" if is_nova else "AvailabilityZone"]
    digests, references = _trace(of)
    return StackServer(
        path=of.path,
        family=of.family,
        type=NOVA_SERVER if is_nova else AWS_INSTANCE,
        flavor=_if_known(of, "flavor", lambda: resource.known_name(flavor)),
        zone=_if_known(of, "zone", lambda: _zone(of, zone)),
        boot_from_volume=is_nova and _boots_from_volume(properties),
        server_group=_if_known(of, "server group", lambda: _group(of)),
        rules=_if_known(of, RULES_KEY, lambda: _rules(of)) or (),
        digests=digests,
        references=references,
        policies=_policies(of),
        lineage=of.lineage,
    )


def _if_known(of: Resource, what: str, read: Callable[[], _T]) -> _T | None:
    try:
        return read()
    except pending.NotYet:
        of.job.cannot_know(of.family, f"its {what}")
        return None


def _zone(of: Resource, written: Lazy) -> str | None:
    zone, _, host = (resource.known_text(written) or "").partition(":")
    if host:
        of.job.warn(f"{of.family}: the host in its zone is not planned for")
    return resource.known_name(given(zone, written.place))


def _boots_from_volume(properties: Lazy) -> bool:
    old = properties["block_device_mapping"].value()
    if not resource.text(properties["image"]):
        return bool(old or properties["block_device_mapping_v2"].value())
    # Nova ignores the image if a volume takes the first disk's place.
    return isinstance(old, list) and any(
        isinstance(disk, dict)
        and disk.get("device_name") in ("vda", "/dev/vda")
        for disk in old
    )


def _pairs(of: Resource, nova_key: str, aws_key: str) -> Lazy:
    """Return a mapping that AWS writes as a list of Key and Value."""
    if of.type == NOVA_SERVER:
        return of.properties[nova_key]
    listed = of.properties[aws_key]
    pairs = [given(each, listed.place) for each in resource.items(listed)]
    found = {str(each["Key"].value()): each["Value"].value() for each in pairs}
    return given(found, listed.place)


def _group(of: Resource) -> str | None:
    hints = _pairs(of, "scheduler_hints", "NovaSchedulerHints")
    for hint in _HOST_HINTS:
        if hint in hints.entries():
            of.job.warn(f"{of.family}: the hint {hint} is not planned for")
    value: Any = resource.text(hints["group"])
    while path := of.job.placeholders.target(value):
        named = of.location.everything[path]
        if named.type == SERVER_GROUP:
            return _name_of_group(named)
        if named.type == resource.NOTHING:
            return None
        value = named.alias() if isinstance(named, nested.Nested) else None
        if value is None:
            raise Fault("is not a server group", hints["group"].place)
    return resource.known_name(given(value, hints.place))


def _name_of_group(group: Resource) -> str | None:
    if group.definition.condition_unknown:
        raise pending.NotYet
    if is_external(group):
        return resource.known_name(group.definition.whole["external_id"])
    return server_group(group).path


def is_external(of: Resource) -> bool:
    """Say whether Heat only adopts a resource, and so builds nothing."""
    return not of.definition.whole["external_id"].omitted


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
            of.job.warn(f"{fault}; Heat is likely to refuse this")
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
    name = resource.text(of.properties["name"])
    digest, _ = of.job.placeholders.trace([name, listed, most, of.lineage])
    return StackServerGroup(of.path, GroupPolicy(listed[0]), most or 1, digest)
