"""A member's current and desired ports, disk and attachments."""

from dataclasses import dataclass
from typing import Self

from bayplan.model.attachments import Attachments
from bayplan.model.project_resources import NOTHING, MemberResources


@dataclass(frozen=True, slots=True)
class ResourceDiff:
    has: MemberResources = NOTHING
    gets: MemberResources = NOTHING
    # The part of `gets` that must first be created or claimed.
    to_create: MemberResources = NOTHING
    # The ports in `to_create` that exist but lose one of their addresses.
    altered: MemberResources = NOTHING
    # The size that its volume must grow to.
    grows_to: int | None = None
    # Whether a released volume is deleted, rather than kept as an orphan.
    erases: bool = False
    # Attachments on the server, and those left by the member's last server.
    attached: Attachments = ()
    awaiting: Attachments = ()

    @property
    def released(self) -> MemberResources:
        return self.has - self.gets

    @property
    def needs_stop(self) -> bool:
        """Whether a replacement boots with something attached by hand."""
        return any(each.needs_stop for each in self.attached)

    def on(self, server: str | None) -> MemberResources:
        """Return the resources that are attached to a server now."""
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
