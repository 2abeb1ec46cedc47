"""Whether a project may have the new servers at all."""

from typing import NamedTuple

from bayplan.planner.request import Request


class Overrun(NamedTuple):
    name: str
    limit: int
    used: int
    held: int
    needed: int

    @property
    def left(self) -> int:
        return max(0, self.limit - self.used - self.held)


def overruns(request: Request) -> list[Overrun]:
    cloud, project = request.cloud, request.deployment.project
    accounts = (
        Overrun(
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
    )
    return [account for account in accounts if account.needed > account.left]
