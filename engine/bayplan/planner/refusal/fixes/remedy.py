"""A fix, together with the means to try it."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from bayplan.model.plan import Fix
from bayplan.planner.request import Request, resolve


@dataclass(frozen=True)
class Remedy:
    fix: Fix
    apply: Callable[[Request], Request]
    # Sentences for the refusal, if what the fix removes is itself to blame.
    blame: str = ""
    tenant_blame: str = ""


# Whether a request would be planned, were a remedy applied.
Proof = Callable[[Remedy], bool]


def with_cloud(request: Request, **fields: Any) -> Request:
    cloud = dataclasses.replace(request.cloud, **fields)
    return dataclasses.replace(request, cloud=cloud)


def with_deployment(request: Request, **fields: Any) -> Request:
    deployment = dataclasses.replace(request.deployment, **fields)
    return resolve(request.cloud, deployment)
