"""A stack's servers, where they are or are going, and what limits them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from bayplan.model.deployment import DeploymentKey
from bayplan.model.ledger import Slot
from bayplan.model.stack import Stack, StackServer
from bayplan.model.step import Action
from bayplan.planner.stacks.grouping import StackSettings


class ServerPosition(NamedTuple):
    """One server: where it is or is going, and whether it needs a host."""

    spec: StackServer
    # The UUID of the server that is there now.
    server: str | None = None
    # CREATE or RESIZE, if a host is to be found.
    arrival: Action | None = None
    # The slot that is held for it, until it is built.
    slot: Slot | None = None
    # Set if another stack owns it. `slot` is then from that stack's hold.
    owner: DeploymentKey | None = None
    # Whether Heat rebuilds it, after any resize.
    rebuilt: bool = False


class StackState(NamedTuple):
    key: DeploymentKey
    stack: Stack
    places: Sequence[ServerPosition]
    setting: StackSettings = StackSettings()
    # Nova's ids of the stack's server groups, by path.
    nova_groups: Mapping[str, str] = {}
    # Other stacks' servers that are under the same named rules.
    other_stacks: Sequence[ServerPosition] = ()
    # Hosts that it may not be given.
    avoid: frozenset[str] = frozenset()
    # The guests of the places that have slots, as in Ledger.expected.
    expected: tuple[Sequence[Slot], ...] = ()
    # As in Stack.requires, perhaps with those between batches.
    requires: Mapping[str, Sequence[str]] = {}
    # The paths, by UUID, of the servers that Heat deletes or moves.
    leaving: Mapping[str, str] = {}
    # Pairs of sets of paths, which are to share no host.
    apart: tuple[Sequence[Sequence[str]], ...] = ()
