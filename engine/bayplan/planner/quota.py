"""Whether a project may have the new servers at all."""

from typing import NamedTuple

from bayplan.planner.request import Request

# Its name in a conflict.
QUOTA = "quota"


class Account(NamedTuple):
    name: str
    limit: int
    used: int
    held: int
    needed: int

    @property
    def left(self) -> int:
        return max(0, self.limit - self.used - self.held)


def overruns(request: Request) -> list[Account]:
    return [each for each in accounts(request) if each.needed > each.left]


def accounts(request: Request) -> list[Account]:
    cloud, project = request.cloud, request.deployment.project
    return [
        Account(
            name,
            limit,
            cloud.charged.get(project, {}).get(name, 0),
            cloud.ledger.charged.get(project, {}).get(name, 0),
            sum(
                len(wanted.missing) * wanted.demand.charge.get(name, 0)
                for wanted in request.groups.values()
            ),
        )
        for name, limit in sorted(cloud.quotas.get(project, {}).items())
    ]


def copies(request: Request) -> int | None:
    """Return how many times the quota covers a request; None for no limit."""
    return min(
        (a.left // a.needed for a in accounts(request) if a.needed),
        default=None,
    )
