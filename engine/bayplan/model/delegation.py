"""A member's rights in a project, lent to Bayplan for one deployment."""

from __future__ import annotations

from dataclasses import dataclass, field

# The only role that is delegated.
ROLE = "member"


@dataclass(frozen=True)
class Delegation:
    """A Keystone trust or, with a secret, an application credential."""

    id: str = field(repr=False)
    secret: str | None = field(default=None, repr=False)
    # An application credential's user. A trust acts as Bayplan's own.
    user: str | None = None

    @property
    def is_trust(self) -> bool:
        return self.secret is None


def no_role(project: str) -> str:
    return (
        f"Bayplan's user has no role in project {project}: an admin must "
        "give it the role admin there"
    )
