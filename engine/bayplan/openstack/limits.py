"""Reads a project's limits, as Nova's quota driver enforces them."""

from collections.abc import Callable, Iterator

from openstack.connection import Connection

from bayplan.model.policy import LimitStrategy, PlacementPolicy, QuotaDriver
from bayplan.model.resources import (
    GROUP_MEMBERS,
    INSTANCES,
    MEMORY_MB,
    UNREAD_LIMIT,
    VCPU,
    Amounts,
)
from bayplan.openstack.api import Api, Refused, SignInFailed, segment

# The timeout of a read that an RPC call waits for. A list may take longer.
CALLER_SECONDS = 5.0
# Of 2025.1. Before it, Nova takes every limit that is not registered for 0.
_STRATEGIES = "2.97"
_QUOTAS = {
    "cores": VCPU,
    "ram": MEMORY_MB,
    "instances": INSTANCES,
    "server_group_members": GROUP_MEMBERS,
}
_CLASS = "class:"
_COUNTS = {"servers": INSTANCES, "server_group_members": GROUP_MEMBERS}

# Given a project's id, returns a connection that is scoped to it.
SignIn = Callable[[str], Connection]


class Limits:
    def __init__(self, connection: Connection, sign_in: SignIn | None) -> None:
        self._sign_in, self._region = sign_in, connection.config.region_name
        self._nova = Api(connection, "compute", "Nova", "2.69", CALLER_SECONDS)
        self._keystone = _keystone(connection)
        self._placement = Api(
            connection, "placement", "Placement", "1.2", CALLER_SECONDS
        )

    def of(self, project: str, policy: PlacementPolicy) -> Amounts:
        body = self._nova.get(f"/os-quota-sets/{segment(project)}")
        with self._nova.parsing():
            limits = {n: int(body["quota_set"][k]) for k, n in _QUOTAS.items()}
        if policy.quota_driver is QuotaDriver.UNIFIED:
            with self._keystone.parsing():
                limits = self._unified(project, policy, limits)
        return {name: limit for name, limit in limits.items() if limit >= 0}

    def _unified(
        self, project: str, policy: PlacementPolicy, shown: Amounts
    ) -> dict[str, int]:
        """Nova shows only four limits, and 0 for one that is not set."""
        services = self._keystone.get("/services", type="compute")["services"]
        ids = {row["id"] for row in services}
        registered = self._listed(self._keystone, "registered_limits", ids)
        others = {
            n: limit for n, limit in registered.items() if n not in shown
        }
        if others:
            own = self._of_project(project, ids)
            unread = dict.fromkeys(others, UNREAD_LIMIT)
            others = unread if own is None else {**others, **own}
        return (
            dict.fromkeys(self._required(policy), 0)
            | others
            | {n: limit for n, limit in shown.items() if n in registered}
        )

    def _of_project(self, project: str, services: set[str]) -> Amounts | None:
        """Older Keystones show them only to a token of that project."""
        own = self._listed(self._keystone, "limits", services, project)
        if own or not self._sign_in:
            return own or None
        try:
            keystone = _keystone(self._sign_in(project))
            return self._listed(keystone, "limits", services, project)
        except (Refused, SignInFailed) as fault:
            if fault.status in (401, 403):
                return None
            raise

    def _listed(
        self,
        keystone: Api,
        what: str,
        services: set[str],
        project: str | None = None,
    ) -> dict[str, int]:
        query = {"project_id": project} if project else {}
        figure = "resource_limit" if project else "default_limit"
        return {
            name: int(row[figure])
            for row in keystone.get(f"/{what}", **query)[what]
            if row["service_id"] in services
            and (not self._region or row["region_id"] == self._region)
            and (name := _key(row["resource_name"]))
        }

    def _required(self, policy: PlacementPolicy) -> Iterator[str]:
        """Yield what a project may have none of, unless a limit is set."""
        named = set(
            filter(None, map(_key, policy.unified_limits_resource_list))
        )
        strategy = policy.unified_limits_resource_strategy
        if not self._nova.supports(_STRATEGIES):
            named = set()
        elif strategy is LimitStrategy.REQUIRE:
            yield from named
            return
        rows = self._placement.get("/resource_classes")["resource_classes"]
        everything = *_COUNTS.values(), *(row["name"] for row in rows)
        yield from (name for name in everything if name not in named)


def _keystone(connection: Connection) -> Api:
    return Api(connection, "identity", "Keystone", timeout=CALLER_SECONDS)


def _key(resource: str) -> str | None:
    """Return a quota's key for one of Keystone's resource names."""
    if resource.startswith(_CLASS):
        return resource.removeprefix(_CLASS)
    return _COUNTS.get(resource)
