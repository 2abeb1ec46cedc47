"""What one call asks for, beside its manifest."""

from dataclasses import dataclass

from bayplan.model.consent import Consent
from bayplan.model.deployment import Member
from bayplan.model.moves import MoveOptions
from bayplan.model.privilege import Privilege


@dataclass(frozen=True, slots=True)
class PlanOptions:
    # Protected servers may be rebuilt, replaced and deleted.
    force: bool = False
    # Each names a group, a server such as db-0, or a Server.key.
    restart: frozenset[str] = frozenset()
    recreate: frozenset[str] = frozenset()
    skip_drain: bool = False
    # Hosts that no server may arrive on, since Nova has turned them down.
    avoid: frozenset[str] = frozenset()
    # Somebody else carries it out, in any order. So nobody is migrated, and
    # no room, quota or place under a rule counts as freed.
    hands_off: bool = False
    # Deleted ahead of their replacements, which are to have the same indices.
    owed: frozenset[Member] = frozenset()
    # By Server.key: those that a group which shrinks drops before any other.
    drop_first: frozenset[str] = frozenset()
    # Persistent disks that are no longer wanted are deleted, not kept.
    remove_storage: bool = False
    # Servers that exist are left just as they are.
    missing_only: bool = False
    # The one group that may change, and then only in its count.
    scope: str | None = None
    # If given, other servers may be migrated to make room, on these terms.
    make_room: MoveOptions | None = None
    # Those that policy denies to whoever asked.
    withheld: frozenset[Privilege] = frozenset()
    # The loss and downtime that a person has agreed to, if one was asked.
    consent: Consent = None

    @property
    def partial(self) -> bool:
        """Whether servers that exist may stay unlike the manifest."""
        return self.missing_only or self.scope is not None


DEFAULT_OPTIONS = PlanOptions()
