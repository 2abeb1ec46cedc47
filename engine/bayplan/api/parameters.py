"""The JSON Schema of each argument, which means the same on every route.

The engine checks the values. Here they are described, and given the types
that a query's text cannot carry.
"""

from bayplan.formats import Doc
from bayplan.model.deployment import MAX_SERVERS, OnFailure
from bayplan.model.moves import RebalanceGoal

_FLAG: Doc = {"type": "boolean"}
_NAME: Doc = {"type": "string", "minLength": 1, "maxLength": 255}
_NAMES: Doc = {"type": "array", "items": {"type": "string"}}
_OBJECT: Doc = {"type": "object"}
_SECONDS: Doc = {"type": "number", "exclusiveMinimum": 0}


def _whole(low: int, high: int = 2**63 - 1) -> Doc:
    return {"type": "integer", "minimum": low, "maximum": high}


_DESCRIBED: dict[str, tuple[Doc, str]] = {
    "after": (_whole(0), "Give only what follows this revision or sequence."),
    "aim": ({"enum": [*map(str, RebalanceGoal)]}, "What to improve."),
    "all_hosts": (_FLAG, "Maintain every host."),
    "allow_downtime": (_FLAG, "Allow moves that stop a server."),
    "apply": (_FLAG, "Carry the plan out."),
    "awkward": (_NAMES, "What to do with servers that cannot move live."),
    "bend": (_NAMES, "Rules that may be broken for a while."),
    "boot_from_volume": (_FLAG, "Root disks take no room on the host."),
    "by": (_whole(-MAX_SERVERS, MAX_SERVERS), "How many more, or fewer."),
    "check": (_FLAG, "Say what would be done, and do none of it."),
    "consent": (_NAMES, "The ids of the agreed impacts. If omitted, all."),
    "count": (_whole(0, MAX_SERVERS), "How many servers the group has."),
    "delegation": (
        _OBJECT,
        "An application_credential, with its id and secret, for the engine "
        "to keep. It is needed only if Keystone makes no trust for the token.",
    ),
    "deployment": (_NAME, "A deployment's name."),
    "error": (_NAME, "Why the maintenance failed."),
    "file_name": (_NAME, "What errors call a manifest that is text."),
    "flavor": (_NAME, "A flavor's name or id."),
    "force": (_FLAG, "Change protected and locked servers."),
    "group": (_NAME, "A group of the deployment."),
    "hold_id": (_NAME, "A hold's id."),
    "hook_timeout": (_SECONDS, "How long a host's maintenance may take."),
    "hosts": (_NAMES, "Hosts, or domains of the level."),
    "image": (_NAME, "An image, whose properties count too."),
    "level": (_NAME, "The level of the domains in hosts."),
    "levels": (_NAMES, "The levels at which to check headroom."),
    "limit": (_whole(1, 1000), "The most items in a page."),
    "load": (_FLAG, "Include the measured load."),
    "make_room": (_FLAG, "First move other servers, so that it fits."),
    "manifest": (
        {"type": ["object", "string"]},
        "A manifest, or the YAML or JSON text of one.",
    ),
    "marker": ({"type": "string"}, "Where a page starts, from a next link."),
    "max_hosts": (_whole(1), "The most hosts in a wave."),
    "max_moves": (_whole(1, MAX_SERVERS), "The most servers to move."),
    "max_per": (
        _OBJECT | {"additionalProperties": _whole(1)},
        "The most hosts of one domain in a wave, by level.",
    ),
    "move_protected": (_FLAG, "Move protected servers like any other."),
    "name": (_NAME, "The name of the deployment, host or stack."),
    "notice": ({"type": "number", "minimum": 0}, "Seconds of notice."),
    "on_failure": ({"enum": [*map(str, OnFailure)]}, "If a step fails."),
    "outputs": (_FLAG, "Read addresses from the cloud. True by default."),
    "per_host": (_whole(1, MAX_SERVERS), "Moves at once, for each host."),
    "plan": (_OBJECT, "A saved plan, to carry out unless it is stale."),
    "plan_id": (_NAME, "A plan's id, which is also its run's."),
    "previous": (_OBJECT, "The stack as it was, to preview an update."),
    "project": (_NAME, "A project's name or id. By default, the token's."),
    "recreate": (_NAMES, "Groups or servers to recreate."),
    "remove_storage": (_FLAG, "Delete persistent disks that are unwanted."),
    "restart": (_NAMES, "Groups or servers to restart."),
    "return_timeout": (_SECONDS, "How long a host may take to come back."),
    "rules": (_NAMES, "Repair only these rules."),
    "skip_drain": (_FLAG, "Stop servers without giving notice."),
    "stack": (_OBJECT, "A template, with files, environment and parameters."),
    "step": (_whole(0), "The id of the step that waits."),
    "time_limit": (_SECONDS, "Seconds to search before giving up."),
    "time_zone": (_NAME, "The time zone of the windows."),
    "ttl": (_SECONDS, "Seconds until the hold expires."),
    "volume_id": (_NAME, "A volume's UUID."),
    "wait_for_room": (_SECONDS, "Seconds to wait, if it does not fit now."),
    "want": (_whole(1, MAX_SERVERS), "Say what to add, for so many to fit."),
    "windows": (_NAMES, "The times at which waves may start."),
    "with_text": (_FLAG, "Add the lines that the bayplan command prints."),
    "within": (_NAME, "Keep each wave within one domain of this level."),
    "without": (_NAMES, "Hosts to take out of the campaign."),
    "zones": (_NAMES, "Count only in these zones."),
}
SCHEMAS: dict[str, Doc] = {
    name: schema | {"description": text}
    for name, (schema, text) in _DESCRIBED.items()
}
