"""A suggested fix, with a function that applies it to a request."""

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
    # Added to the refusal's messages if the fix removes the actual cause.
    blame: str = ""
    tenant_blame: str = ""
    # Whether it costs a disk that the request would have kept.
    loses_data: bool = False


# Says whether the whole request could be planned with a remedy applied.
FixCheck = Callable[[Remedy], bool]


def with_cloud(request: Request, **fields: Any) -> Request:
    cloud = dataclasses.replace(request.cloud, **fields)
    return dataclasses.replace(request, cloud=cloud)


def with_deployment(request: Request, **fields: Any) -> Request:
    deployment = dataclasses.replace(request.deployment, **fields)
    changed = resolve(request.cloud, deployment)
    return dataclasses.replace(changed, whole=request.whole)
