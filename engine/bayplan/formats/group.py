"""One group of a manifest: what its servers are, and how they change."""

import dataclasses
import hashlib
import re
from typing import Any

from bayplan.formats import Doc, balancer, fields, filled, networks
from bayplan.formats.fields import FieldError
from bayplan.model import deployment
from bayplan.model.deployment import Group, HealthCheck, Probe, UpdatePolicy

# Nova's limits. It takes 65,535 characters of user data, in base64.
MAX_USER_DATA = 65_535 // 4 * 3
# Nova takes 50, and one marks the step that made the server.
MAX_TAGS = 49
MAX_TAG = 60
# Nova's default quota is 128, and Bayplan needs a few for itself.
MAX_METADATA = 120
MAX_SECONDS = 86_400

_OURS = "bayplan:"
_METADATA_KEY = re.compile(r"[-\w:. ]+", re.A)
_PATH = re.compile(r"/[!-~]*")
_SHA256 = re.compile(r"[0-9a-f]{64}")


def settings(doc: object) -> dict[str, Any]:
    """Read a group of a manifest. Its user data stays text, as `user_data`."""
    found = _fields(doc)
    if "volume_gb" in found and not found.get("boot_from_volume"):
        raise FieldError(
            "needs boot_from_volume: true; a persistent disk is under disk",
            "volume_gb",
        )
    return found


def balancer_settings(doc: object) -> dict[str, Any]:
    """Read a load balancer of a manifest, as the group that it expands to."""
    given = fields.record(doc, _BALANCER)
    own = {key: given.pop(key) for key in balancer.KEYS if key in given}
    found = settings(given | {"networks": []})
    found |= _networks(given, networks.RESERVED)
    found["balancer"] = balancer.parse(own)
    # Nova takes no metadata, and so no members, until a resize is confirmed.
    update = found.get("update", UpdatePolicy())
    found["update"] = dataclasses.replace(update, replace=True)
    return found


def parse(name: str, doc: object) -> Group:
    """Read a stored specification of a server."""
    if "listeners" in fields.mapping(doc):
        return Group(name, **balancer_settings(doc))
    found = _fields(doc)
    found.pop("user_data", None)
    return Group(name, **found)


def _fields(doc: object) -> dict[str, Any]:
    found = fields.record(doc, _GROUP, "flavor")
    # Most likely a template's unset variable, and 1 would be a guess.
    if "count" not in found and "count" in fields.mapping(doc):
        raise FieldError("expected a whole number, found nothing", "count")
    found |= _networks(found, networks.DYNAMIC)
    found["unprotected"] = found.get("protected") is False
    limits = {key: found.pop(key) for key in _SCALING if key in found}
    if limits:
        found |= _scaling(limits, found.get("count"))
    if "disk" not in found:
        for each in found.get("servers", ()):
            if each.volume:
                path = "servers", str(each.number), "volume"
                raise FieldError("needs the group to have a disk", *path)
    if "user_data" in found:
        if "user_data_sha256" in found:
            raise FieldError("give this or user_data_sha256", "user_data")
        data = found["user_data"].encode()
        found["user_data_sha256"] = hashlib.sha256(data).hexdigest()
    return found


def _user_data(value: object) -> str:
    if not isinstance(value, str):
        raise FieldError(
            f"expected text, found {fields.kind(value)}; in YAML, start it "
            "with 'user_data: |'"
        )
    head = fields.encodable(value[: MAX_USER_DATA + 1])
    if len(head.encode()) > MAX_USER_DATA:
        raise FieldError(
            f"larger than the limit of {MAX_USER_DATA:,} bytes, which is "
            "Nova's 65,535 in base64"
        )
    return value


def _sha256(value: object) -> str:
    if not isinstance(value, str) or not _SHA256.fullmatch(value.lower()):
        raise FieldError("expected 64 hexadecimal digits")
    return value.lower()


def _in_flight(value: object) -> int | deployment.Percent:
    if isinstance(value, str) and value.rstrip().endswith("%"):
        return deployment.Percent(fields.whole(1, 100)(value.rstrip()[:-1]))
    return fields.whole(1)(value)


def _metadata_key(value: object) -> str:
    if not _METADATA_KEY.fullmatch(key := fields.name(value)):
        raise FieldError(
            "Nova allows only A-Z, a-z, 0-9, spaces and -_:. here"
        )
    # Nova's database ignores case.
    if key.lower().startswith(_OURS):
        raise FieldError(f"keys that start with {_OURS!r} are Bayplan's own")
    return key


def _metadata_value(value: object) -> str:
    if len(text := fields.text(value)) > fields.MAX_NAME:
        raise FieldError(
            f"longer than Nova's limit of {fields.MAX_NAME} characters"
        )
    return text


def _metadata(doc: object) -> tuple[tuple[str, str], ...]:
    found = fields.table(_metadata_key, _metadata_value, MAX_METADATA)(doc)
    spellings: dict[str, str] = {}
    for key in found:
        if (other := spellings.setdefault(key.lower(), key)) != key:
            raise FieldError(f"Nova cannot tell this key from {other!r}", key)
    return tuple(sorted(found.items()))


def _tag(value: object) -> str:
    if len(tag := fields.name(value)) > MAX_TAG:
        raise FieldError(f"longer than Nova's limit of {MAX_TAG} characters")
    if "," in tag or "/" in tag:
        raise FieldError(f"Nova allows no ',' or '/' in {fields.shown(tag)}")
    if tag.lower().startswith(_OURS):
        raise FieldError(f"tags that start with {_OURS!r} are Bayplan's own")
    return tag


def _networks(found: Doc, usual: str) -> dict[str, Any]:
    try:
        return networks.settings(found.get("networks", []), usual)
    except FieldError as error:
        raise error.under("networks") from None


def _scaling(limits: Doc, count: int | None) -> dict[str, Any]:
    if limits.keys() == {"cooldown"}:
        raise FieldError("needs min or max", "cooldown")
    scaling = deployment.Scaling(**limits, floating=count is None)
    if scaling.max is not None and scaling.max < scaling.min:
        raise FieldError(f"is below min, which is {scaling.min:,}", "max")
    if count is not None and scaling.within(count) != count:
        side = "below min" if count < scaling.min else "above max"
        raise FieldError(
            f"is {side}, which is {scaling.within(count):,}", "count"
        )
    count = scaling.within(1 if count is None else count)
    return {"scaling": scaling, "count": count}


def _disk(doc: object) -> deployment.Disk:
    given = doc if isinstance(doc, dict) else {"size_gb": doc}
    return deployment.Disk(**fields.record(given, _DISK, "size_gb"))


def tags(doc: object) -> tuple[str, ...]:
    return tuple(sorted(fields.words(_tag, MAX_TAGS)(doc)))


def _path(value: object) -> str:
    if not _PATH.fullmatch(path := fields.text(value).strip()):
        raise FieldError(
            "expected a path such as /healthz, percent-encoded, found "
            + fields.shown(path)
        )
    return path


def _health(doc: object) -> HealthCheck:
    found = fields.record(doc, _HEALTH)
    check = HealthCheck(**found)
    if check.probe is Probe.STATE and check.port:
        raise FieldError("needs probe: tcp or probe: http", "port")
    if check.probe is not Probe.HTTP and "path" in found:
        raise FieldError("needs probe: http", "path")
    if check.probe is Probe.TCP and not check.port:
        raise FieldError("is required by a tcp probe", "port")
    if check.probe is Probe.HTTP and not check.port:
        return dataclasses.replace(check, port=80)
    return check


def _index(value: object) -> str:
    return str(fields.whole(0, 999_999_999)(value))


def _overrides(doc: object) -> tuple[deployment.Override, ...]:
    read = fields.table(_index, lambda d: fields.record(d, _OVERRIDE))
    said = sorted((int(index), each) for index, each in read(doc).items())
    return tuple(deployment.Override(number, **each) for number, each in said)


_state = fields.member_of(
    deployment.RunState, running=deployment.RunState.STARTED
)

_UPDATE: fields.Readers = {
    "strategy": fields.member_of(deployment.Strategy),
    "canaries": fields.whole(),
    "max_in_flight": _in_flight,
    "max_unavailable": fields.whole(),
    "replace": fields.flag,
    "drain_timeout": fields.whole(0, MAX_SECONDS),
}
_HEALTH: fields.Readers = {
    "probe": fields.member_of(Probe),
    "port": fields.whole(1, 65_535),
    "path": _path,
    "timeout": fields.whole(1, MAX_SECONDS),
    "watch": fields.whole(0, MAX_SECONDS),
}
_OVERRIDE: fields.Readers = {
    "state": _state,
    "adopt": fields.name,
    "volume": fields.name,
}
_DISK: fields.Readers = {"size_gb": fields.whole(1), "type": fields.name}
_SCALING: fields.Readers = {
    "min": fields.whole(0, deployment.MAX_SERVERS),
    "max": fields.whole(0, deployment.MAX_SERVERS),
    "cooldown": fields.whole(0, MAX_SECONDS),
}
_GROUP: fields.Readers = {
    "count": fields.whole(0, deployment.MAX_SERVERS),
    **_SCALING,
    "flavor": fields.name,
    "image": fields.name,
    "zones": fields.words(),
    "boot_from_volume": fields.flag,
    "volume_gb": fields.whole(1),
    "server_group": fields.name,
    "key_name": fields.name,
    "user_data": _user_data,
    "user_data_sha256": _sha256,
    "metadata": _metadata,
    "tags": tags,
    "networks": fields.anything,
    "security_groups": lambda doc: tuple(sorted(fields.words()(doc))),
    "disk": _disk,
    "state": _state,
    "servers": _overrides,
    "protected": fields.flag,
    "depends_on": fields.words(),
    "update": lambda doc: UpdatePolicy(**fields.record(doc, _UPDATE)),
    "health": _health,
}
# Bayplan makes a balancer's servers itself, and they keep no data.
_NOT_FOR_BALANCERS = ("user_data", "user_data_sha256", "disk", "servers")
_BALANCER: fields.Readers = {
    key: fields.anything
    for key in (*balancer.KEYS, *_GROUP)
    if key not in _NOT_FOR_BALANCERS
}


def write(group: Group) -> Doc:
    usual = networks.RESERVED if group.balancer else networks.DYNAMIC
    optional = {
        "image": group.image,
        "zones": list(group.zones),
        "boot_from_volume": group.boot_from_volume,
        "volume_gb": group.volume_gb,
        "server_group": group.server_group,
        "key_name": group.key_name,
        "user_data_sha256": group.user_data_sha256,
        "metadata": dict(group.metadata),
        "tags": list(group.tags),
        "networks": networks.write(group, usual),
        "security_groups": list(group.security_groups),
        "disk": group.disk and filled(dataclasses.asdict(group.disk)),
        "state": group.state is not deployment.RunState.STARTED
        and group.state.value,
        "servers": {str(s.number): _write_override(s) for s in group.servers},
        "protected": group.protected,
        "depends_on": list(group.depends_on),
        "update": _write_update(group.update),
        "health": _write_health(group.health),
    }
    own = balancer.write(group.balancer) if group.balancer else {}
    return {
        **_write_count(group),
        "flavor": group.flavor,
        **filled(optional),
        **({"protected": False} if group.unprotected else {}),
        **own,
    }


def _write_count(group: Group) -> Doc:
    if (scaling := group.scaling) is None:
        return {"count": group.count}
    doc: Doc = {} if scaling.floating else {"count": group.count}
    doc["min"] = scaling.min
    if scaling.max is not None:
        doc["max"] = scaling.max
    return doc | filled({"cooldown": scaling.cooldown})


def _write_override(override: deployment.Override) -> Doc:
    state = override.state and override.state.value
    doc = {"state": state, "adopt": override.adopt, "volume": override.volume}
    return filled(doc)


def _write_update(update: UpdatePolicy) -> Doc:
    if update == UpdatePolicy():
        return {}
    doc = dataclasses.asdict(update) | {"strategy": update.strategy.value}
    if isinstance(update.max_in_flight, deployment.Percent):
        doc["max_in_flight"] = f"{update.max_in_flight.value}%"
    return doc


def _write_health(check: HealthCheck) -> Doc:
    if check == HealthCheck():
        return {}
    doc: Doc = {"probe": check.probe.value}
    if check.probe is not Probe.STATE:
        doc["port"] = check.port
    if check.probe is Probe.HTTP:
        doc["path"] = check.path
    return doc | {"timeout": check.timeout, "watch": check.watch}
