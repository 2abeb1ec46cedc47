"""The options of one planning request, apart from its manifest."""

from dataclasses import dataclass

from bayplan.model.consent import Consent
from bayplan.model.deployment import Member
from bayplan.model.moves import MoveOptions
from bayplan.model.privilege import Privilege
from bayplan.model.project_resources import Port


@dataclass(frozen=True, slots=True)
class PlanOptions:
    # Protected servers may be rebuilt, replaced and deleted.
    force: bool = False
    # Each names a group, a server such as db-0, or a Server.key.
    restart: frozenset[str] = frozenset()
    recreate: frozenset[str] = frozenset()
    skip_drain: bool = False
    # Hosts that no server may arrive on, since steps have failed there.
    avoid: frozenset[str] = frozenset()
    # Hosts that get as few servers as the rules and the room allow.
    last_choice: frozenset[str] = frozenset()
    # Groups, each with a host that Nova has refused to one of its servers.
    refused: frozenset[tuple[str, str]] = frozenset()
    # Another service runs the plan, in any order. So no server is migrated,
    # and nothing that the plan frees (room, quota, a rule's limit) is reused.
    hands_off: bool = False
    # Members already deleted, whose replacements must reuse their indices.
    owed: frozenset[Member] = frozenset()
    # By Server.key: the servers that a shrinking group deletes first.
    drop_first: frozenset[str] = frozenset()
    # Released ports, whose members get the same addresses if those are free.
    released: tuple[Port, ...] = ()
    # Persistent disks that are no longer wanted are deleted, not kept.
    remove_storage: bool = False
    # Servers that exist are left just as they are.
    missing_only: bool = False
    # The one group that may change, and then only in its count.
    scope: str | None = None
    # If given, other servers may be migrated to make room, with these options.
    make_room: MoveOptions | None = None
    # The privileges that policy denies to the caller.
    withheld: frozenset[Privilege] = frozenset()
    # The loss and downtime that a person has agreed to, if one was asked.
    consent: Consent = None

    @property
    def partial(self) -> bool:
        """Whether existing servers may be left different from the manifest."""
        return self.missing_only or self.scope is not None


DEFAULT_OPTIONS = PlanOptions()
