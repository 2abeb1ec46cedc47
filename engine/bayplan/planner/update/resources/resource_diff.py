"""One member's addresses and disk: as they are, and as they are to be."""

from dataclasses import dataclass
from typing import Self

from bayplan.model.attachments import Attachments
from bayplan.model.project_resources import NOTHING, MemberResources


@dataclass(frozen=True, slots=True)
class ResourceDiff:
    has: MemberResources = NOTHING
    gets: MemberResources = NOTHING
    # The part of `gets` that must first be made, or made the member's.
    unmade: MemberResources = NOTHING
    # The part of `unmade` that is a port which gives up one of its addresses.
    altered: MemberResources = NOTHING
    # The size that its volume must grow to.
    grows_to: int | None = None
    # Whether a volume that it sheds is deleted, and not kept.
    erases: bool = False
    # By hand: what the server has, and what an earlier one has left for it.
    attached: Attachments = ()
    awaiting: Attachments = ()

    @property
    def sheds(self) -> MemberResources:
        return self.has - self.gets

    @property
    def needs_stop(self) -> bool:
        """Whether a replacement boots with something attached by hand."""
        return any(each.needs_stop for each in self.attached)

    def on(self, server: str | None) -> MemberResources:
        """Return what a server has now."""
        if server is None or not (self.has or self.gets):
            return NOTHING
        ports = dict.fromkeys(self.has.ports + self.gets.ports)
        volume = self.has.volume
        return MemberResources(
            tuple(port for port in ports if port.server == server),
            volume if volume and volume.server == server else None,
        )

    def dropped(self) -> Self:
        return type(self)(
            self.has,
            erases=self.erases,
            attached=self.attached,
            awaiting=self.awaiting,
        )


EMPTY = ResourceDiff()
