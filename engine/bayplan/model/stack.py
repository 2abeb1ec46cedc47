"""The parts of a Heat stack that affect where its servers go.

A *path* is the names of the resources from the root down, joined by "/", such
as web/0/server. Heat allows no "/" in a name.
"""

import enum
import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from bayplan.model.flavor import Flavor
from bayplan.model.networking import ANY_NETWORK, PortRequest
from bayplan.model.rule import Rule
from bayplan.model.server import GroupPolicy, ServerGroup

# A stack is on record as the deployment with this before its name.
PREFIX = "heat:"
# Stands for any member of a group that can be scaled.
ANY = "*"
# In a reference, comes between a resource's path and one of its attributes.
ATTRIBUTE = "//"
# With its UUID, either stands for the image that Cinder made it from.
VOLUME, SNAPSHOT = "volume:", "snapshot:"
# The hints that plans do not judge, with the filters that read them.
OTHER_HINTS = {
    "build_near_host_ip": "SimpleCIDRAffinityFilter",
    "query": "JsonFilter",
}


class UpdateAction(enum.StrEnum):
    """What Heat does to a server in an update, the most disruptive last."""

    NOTHING = "nothing"
    IN_PLACE = "in-place"
    RESIZE = "resize"
    REBUILD = "rebuild"
    REPLACE = "replace"


@dataclass(frozen=True, slots=True)
class StackServer:
    # A scaling group's members that do not exist yet are *0, *1 and so on,
    # since Heat will name them at random.
    path: str
    # The path with ANY for each member of a scaling group.
    family: str
    # The resource's type, once the registry has been followed.
    type: str
    # A name or an id. None if it cannot be known before the stack is built.
    flavor: str | None
    zone: str | None = None
    boot_from_volume: bool = False
    # The path of a server group in the stack, or else the UUID of one.
    server_group: str | None = None
    # Names of the operator's rules that it joins.
    rules: tuple[str, ...] = ()
    # For telling what an update changes. By property: a digest of its value.
    digests: Mapping[str, str] = field(default_factory=dict)
    # By property: the paths of the resources that its value depends on.
    references: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # Such as flavor_update_policy, where it is not the default.
    policies: Mapping[str, str] = field(default_factory=dict)
    # For each resource above it, from the root down: a digest that changes
    # when Heat would replace that resource, and so all that is in it.
    lineage: tuple[str, ...] = ()
    # A name or an id, if known: what it or its root volume is made from.
    # See also VOLUME.
    image: str | None = None
    # What its availability_zone forces, as zone:host:node.
    host: str | None = None
    node: str | None = None
    # Its hints. Each is the path of a server in the stack, or else a UUID.
    same_host: tuple[str, ...] = ()
    different_host: tuple[str, ...] = ()
    # Which of OTHER_HINTS it has.
    other_hints: tuple[str, ...] = ()
    # The zones that the stack gives to the volumes that it boots with.
    volume_zones: tuple[str, ...] = ()
    # What its block devices take of the flavor's.
    swap_mb: int = 0
    ephemeral_gb: int = 0
    # The paths, at it or above it, whose deletion_policy is Retain.
    retained_by: tuple[str, ...] = ()
    # None if Nova chooses its network.
    ports: tuple[PortRequest, ...] | None = None

    @property
    def port_requests(self) -> tuple[PortRequest, ...]:
        return (ANY_NETWORK,) if self.ports is None else self.ports

    def as_scheduled(self) -> "StackServer":
        """Leave out what Nova has checked by the time that it asks."""
        return replace(
            self,
            zone=None,
            image=None,
            host=None,
            node=None,
            same_host=(),
            different_host=(),
            volume_zones=(),
        )


@dataclass(frozen=True, slots=True)
class StackServerGroup:
    path: str
    policy: GroupPolicy
    max_per_host: int = 1
    # A digest of its properties. Any change replaces it and its members.
    digest: str = ""
    # As ServerGroup.suffix. Empty if it is not known before Heat makes it.
    suffix: str = ""

    def in_nova(self, uuid: str = "", project: str = "") -> ServerGroup:
        """Return the group that Heat will make, as far as rules go."""
        name, most = f"@{self.suffix}", self.max_per_host
        return ServerGroup(
            uuid, name, project, self.policy, most, path=self.path
        )


@dataclass(frozen=True, slots=True)
class RollingGroup:
    """A group whose members Heat updates a batch at a time."""

    path: str
    batch: int
    # How many it keeps untouched, adding members for a while if need be.
    in_service: int
    # A digest of the members' definition. Only a change to it is rolled out.
    digest: str


@dataclass(frozen=True, slots=True)
class StackFlavor:
    path: str
    # Its name is the one that its servers have as their flavor.
    flavor: Flavor
    # Whether the template gives that name.
    named: bool = False


@dataclass(frozen=True, slots=True)
class StackAggregate:
    path: str
    name: str
    # By the names of their compute services.
    hosts: tuple[str, ...] = ()
    # Including its availability_zone.
    metadata: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class StackQuota:
    # A name or an id. None for the stack's own.
    project: str | None
    # As in Cloud.quotas, but -1 is no limit.
    limits: Mapping[str, int]


@dataclass(frozen=True, slots=True)
class GroupSize:
    """The property that says how many members a group has."""

    path: str
    key: str
    # The stack's parameter that gives it, if one does.
    parameter: str | None
    # The least value that Heat would accept for it.
    least: int
    # Their names. A smaller group lacks the last ones.
    members: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class StackResource:
    """What decides how Heat updates a resource, and whether it may."""

    type: str
    # By property, without those that have their default. None if not read.
    digests: Mapping[str, str] | None = None
    references: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # Properties whose change replaces it, and those that may not change.
    fixed: frozenset[str] = frozenset()
    immutable: frozenset[str] = frozenset()
    # Properties that are not wholly known, and those that hold a UUID. Heat
    # may find either kind unchanged, though the digest differs.
    vague: frozenset[str] = frozenset()
    with_ids: frozenset[str] = frozenset()
    # What Heat does to it in every update, changed or not.
    always: UpdateAction = UpdateAction.NOTHING
    # The environment's restricted_actions.
    restricted: frozenset[str] = frozenset()
    external_id: str | None = None
    # Its `name` property, for a server.
    name: str | None = None


@dataclass(frozen=True, slots=True)
class Details:
    """What only a template that has just been read can tell."""

    # By path.
    resources: Mapping[str, StackResource] = field(default_factory=dict)
    # Digests of parameters' values, by their stack's path and their name.
    parameters: Mapping[str, str] = field(default_factory=dict)
    immutable: frozenset[str] = frozenset()
    sizes: tuple[GroupSize, ...] = ()
    # The paths of the resources whose servers, if any, cannot be known.
    unread: frozenset[str] = frozenset()
    # Of those, the ones whose type nothing that was given defines.
    undefined: frozenset[str] = frozenset()
    # The UUIDs of the servers that it adopts by external_id, by path.
    external: Mapping[str, str] = field(default_factory=dict)
    # By a server's path: those of its volumes that no other can share.
    volumes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # By path: how many members a group with batch_create makes at a time.
    batch_sizes: Mapping[str, int] = field(default_factory=dict)
    # What Heat is certain to fail it for: each as "place: problem".
    mistakes: tuple[str, ...] = ()
    # Whether it is a preview of what Heat has not seen.
    unseen: bool = False


@dataclass(frozen=True, slots=True)
class Stack:
    servers: tuple[StackServer, ...] = ()
    # What scaling out would add: one for each family that has ANY, even if it
    # has no member now. Its path is its family.
    patterns: tuple[StackServer, ...] = ()
    server_groups: tuple[StackServerGroup, ...] = ()
    # Each rule is named by its path. Its members are paths too, which may
    # contain ANY, and each covers all the servers at it or below it.
    rules: tuple[Rule, ...] = ()
    # What cannot be known before the stack is built, each in a sentence that
    # names its resource. A group whose size is unknown has no servers here.
    unknowns: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    rolling: tuple[RollingGroup, ...] = ()
    flavors: tuple[StackFlavor, ...] = ()
    aggregates: tuple[StackAggregate, ...] = ()
    quotas: tuple[StackQuota, ...] = ()
    # By the path of each resource group: the members that it leaves out.
    removed: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # By path: the resources that must be complete before Heat begins it.
    # Those that neither hold a server nor wait for one are left out.
    requires: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # Not kept on record.
    details: Details = field(default_factory=Details, compare=False)


def ancestry(path: str) -> list[str]:
    """Return the paths from the root down to this one, itself included."""
    return list(itertools.accumulate(path.split("/"), "{}/{}".format))


def covers(member: str, path: str) -> bool:
    """Say whether a rule's member covers the server at a path."""
    above, parts = member.split("/"), path.split("/")
    return len(above) <= len(parts) and all(
        name in (ANY, part) for name, part in zip(above, parts, strict=False)
    )


class Paths:
    """An index of paths, to find those that a member `covers` quickly."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._paths = list(paths)
        # By the names that lead to each resource: the positions of the paths
        # at it or below it, and its children.
        self._below: dict[tuple[str, ...], list[int]] = {}
        self._children: dict[tuple[str, ...], set[str]] = {}
        self._found: dict[str, list[str]] = {}
        for at, path in enumerate(self._paths):
            names = tuple(path.split("/"))
            for depth, name in enumerate(names):
                self._children.setdefault(names[:depth], set()).add(name)
                self._below.setdefault(names[: depth + 1], []).append(at)

    def under(self, member: str) -> Sequence[str]:
        """Return the paths that a member covers, in their original order."""
        if member not in self._found:
            heads: list[tuple[str, ...]] = [()]
            for wanted in member.split("/"):
                heads = [
                    (*head, name)
                    for head in heads
                    if (names := self._children.get(head))
                    for name in (names if wanted == ANY else [wanted])
                ]
            found = (at for head in heads for at in self._below.get(head, ()))
            self._found[member] = [self._paths[at] for at in sorted(found)]
        return self._found[member]


def in_member(path: str, pattern: Sequence[str], actual: Sequence[str]) -> str:
    """Replace the start of a path that matches `pattern` with `actual`."""
    parts = path.split("/")
    for at, (general, own) in enumerate(zip(pattern, actual, strict=False)):
        if parts[at : at + 1] != [general]:
            break
        parts[at] = own
    return "/".join(parts)
