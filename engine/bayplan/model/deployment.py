"""A deployment: groups of like servers, and the rules over them."""

import enum
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from bayplan.model.rule import Rule

DEFAULT_PROJECT = "default"
MAX_SERVERS = 10_000

# A Nova server joins its project's deployment by carrying its id, such as
# "shop/db-0", under this metadata key.
MEMBER_KEY = "bayplan:server"

_MEMBER_ID = re.compile(r"([^/]+)/([^/]+)-(0|[1-9][0-9]{0,8})")


class DeploymentKey(NamedTuple):
    project: str
    name: str


class Member(NamedTuple):
    """A server's place in a deployment. As text: shop/db-0."""

    deployment: str
    group: str
    number: int

    def __str__(self) -> str:
        return f"{self.deployment}/{self.name}"

    @property
    def name(self) -> str:
        return f"{self.group}-{self.number}"

    @classmethod
    def parse(cls, text: str) -> Self | None:
        match = _MEMBER_ID.fullmatch(text)
        return cls(match[1], match[2], int(match[3])) if match else None


class Strategy(enum.StrEnum):
    AUTO = "auto"
    SURGE = "surge"
    DELETE_FIRST = "delete-first"


@dataclass(frozen=True, slots=True)
class Percent:
    value: int


@dataclass(frozen=True, slots=True)
class UpdatePolicy:
    strategy: Strategy = Strategy.AUTO
    canaries: int = 1
    max_in_flight: int | Percent = 1
    max_unavailable: int = 1


@dataclass(frozen=True, slots=True)
class Group:
    name: str
    # A flavor's name or id.
    flavor: str
    count: int = 1
    image: str | None = None
    # Empty for any zone.
    zones: tuple[str, ...] = ()
    boot_from_volume: bool = False
    # The name or UUID of a Nova server group that the servers will join.
    server_group: str | None = None
    # Planning needs only to see a change, so the data itself is not kept.
    user_data_sha256: str | None = None
    protected: bool = False
    depends_on: tuple[str, ...] = ()
    update: UpdatePolicy = UpdatePolicy()


@dataclass(frozen=True, slots=True)
class Deployment:
    name: str
    project: str = DEFAULT_PROJECT
    # In the manifest's order, which no placement depends on.
    groups: Mapping[str, Group] = field(default_factory=dict)
    rules: tuple[Rule, ...] = ()
    absent: bool = False

    @property
    def key(self) -> DeploymentKey:
        return DeploymentKey(self.project, self.name)
