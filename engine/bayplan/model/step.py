"""One thing that a plan does to one server."""

import dataclasses
import enum
from dataclasses import dataclass
from typing import Self

from bayplan.model.attachments import Attachments
from bayplan.model.deployment import Group
from bayplan.model.ledger import Kept, Slot
from bayplan.model.project_resources import NOTHING, MemberResources


class Action(enum.StrEnum):
    # Ends in the run state of its `spec`.
    CREATE = "create"
    DELETE = "delete"
    # Live if the server is running, unless the step is `cold`.
    MIGRATE = "migrate"
    # Rebuilds the server on another host, since its own is down.
    EVACUATE = "evacuate"
    # Leaves room taken on both hosts, until a confirm or a revert.
    RESIZE = "resize"
    CONFIRM = "confirm"
    REVERT = "revert"
    REBUILD = "rebuild"
    RESTART = "restart"
    START = "start"
    STOP = "stop"
    # Metadata, tags, networks, security groups and listeners, in place.
    UPDATE = "update"
    ADOPT = "adopt"
    DISOWN = "disown"
    # Removes what was kept of a detached server.
    PURGE = "purge"
    # These six act on the step's `member_resources`, not on a server.
    RESERVE_ADDRESS = "reserve-address"
    RELEASE_ADDRESS = "release-address"
    # Creates the volume, or reuses an orphan.
    PROVIDE_VOLUME = "provide-volume"
    GROW_VOLUME = "grow-volume"
    # Leaves the volume as an orphan.
    KEEP_VOLUME = "keep-volume"
    DELETE_VOLUME = "delete-volume"
    # Attaches the step's `member_resources` to a server, or detaches them.
    ATTACH = "attach"
    DETACH = "detach"
    # Adds the server to its load balancers, or removes it.
    JOIN = "join"
    LEAVE = "leave"
    # Gives notice that the server will stop, and awaits the answer.
    DRAIN = "drain"
    # Waits for the server to pass its health check.
    CHECK = "check"
    # Takes the step's host out of service.
    DISABLE = "disable"
    # Says that the step's host is empty, and awaits the operator's answer.
    MAINTAIN = "maintain"
    # Puts the step's host back in service, once it is seen to be up.
    ENABLE = "enable"
    # Does nothing. It is a barrier between two large sets of steps, so that
    # each step of the second need not list every step of the first.
    WAIT = "wait"


ON_MEMBER_RESOURCES = (
    Action.RESERVE_ADDRESS,
    Action.RELEASE_ADDRESS,
    Action.PROVIDE_VOLUME,
    Action.GROW_VOLUME,
    Action.KEEP_VOLUME,
    Action.DELETE_VOLUME,
)


@dataclass(frozen=True, slots=True)
class Step:
    # A step comes after those with lower ids only.
    id: int
    action: Action
    # Such as shop/db-0. None for a wait, and a disable.
    server: str | None
    # Where the server is once the step is done; for a delete, where it was.
    host: str | None
    after: tuple[int, ...]
    reason: str
    reversible: bool = True
    # Server.key of a server that existed before the plan. None means the one
    # that the latest create of `server` makes.
    key: str | None = None
    # The host that a migrate, resize, confirm or revert leaves.
    source: str | None = None
    # Group.specification of the server before the step and after it, with
    # flavors by name. There is none before a create or after a delete.
    was: Group | None = None
    spec: Group | None = None
    # The room and quota that it needs from its start, and frees at its end.
    takes: Slot | None = None
    frees: Slot | None = None
    # Whether a delete detaches: it keeps the server's disks and addresses.
    keeps: bool = False
    # The kept resources that a create reuses or a purge removes. If given,
    # a delete that `keeps` keeps only these.
    kept: Kept | None = None
    # Whether it is final cleanup, which removes what a rollback would need.
    final: bool = False
    # For a create, what the server gets; for a delete, what must survive it.
    member_resources: MemberResources = NOTHING
    # For a create or a delete: whether load balancers serve its group.
    balanced: bool = False
    # The attachments that it detaches or attaches, as known when planning.
    attachments: Attachments = ()
    # Whether it stops a running server to migrate it, as Nova will not do so
    # live. A resize may migrate too, to reach its host or to be undone.
    cold: bool = False

    def on(self, host: str | None) -> Self:
        """Return the step as it is if its server ends on that host."""
        takes = self.takes
        if takes and host and host != takes.host:
            takes = dataclasses.replace(takes, host=host, claim=None)
        return dataclasses.replace(self, host=host, takes=takes)

    def following(self, gate: int, awaiting: tuple[int, ...] = ()) -> Self:
        """Renumber the step to come after the steps up to id `gate`.

        A step with no dependencies now waits for `awaiting`, or else `gate`.
        """
        after = tuple(gate + n for n in self.after) or awaiting or (gate,)
        return dataclasses.replace(self, id=gate + self.id, after=after)
