"""Bayplan as an openstacksdk service, `conn.bayplan`.

Methods have the names and arguments of the engine's RPC methods, and return
its documents.
"""

import math
import time
from collections.abc import Iterator
from typing import Any

from openstack import connection, service_description

from bayplanclient import errors
from bayplanclient.errors import Doc
from bayplanclient.transport import Transport, path

SERVICE_TYPE = "bayplan"
# How long Bayplan may be away, as when it restarts, before a wait gives up.
_MAX_OUTAGE = 300.0


class Proxy(Transport):
    def get_status(self) -> Doc:
        return self._read("/status")

    def plan(self, manifest: Doc | str, **options: Any) -> Doc:
        return self._call("POST", "/plans", {"manifest": manifest, **options})

    def plan_stack(self, stack: Doc, **options: Any) -> Doc:
        return self._call("POST", "/plans", {"stack": stack, **options})

    def list_plans(self, **query: Any) -> Iterator[Doc]:
        return self._pages("plans", **query)

    def get_plan(self, plan_id: str, **query: Any) -> Doc:
        return self._read(path("plans", plan_id), **query)

    def apply_plan(self, plan_id: str, **options: Any) -> Doc:
        return self._change("POST", path("plans", plan_id, "apply"), **options)

    def apply(self, manifest: Doc | str, **options: Any) -> Doc:
        return self._change(
            "POST", "/deployments", manifest=manifest, **options
        )

    def scale(self, deployment: str, group: str, **options: Any) -> Doc:
        url = path("deployments", deployment, "scale")
        return self._change("POST", url, group=group, **options)

    def delete_deployment(self, name: str, **options: Any) -> Doc:
        return self._change("DELETE", path("deployments", name), **options)

    def list_deployments(self, **query: Any) -> Iterator[Doc]:
        return self._pages("deployments", **query)

    def get_deployment(self, name: str, /, **query: Any) -> Doc:
        return self._read(path("deployments", name), **query)

    def get_run(self, plan_id: str, **query: Any) -> Doc:
        """Return a run with the steps of all its pages."""
        steps: dict[int, Doc] = {}
        while True:
            run = self._read(path("runs", plan_id), **query)
            for step in run["steps"]:
                steps.pop(step["id"], None)
                steps[step["id"]] = step
            if not run.pop("more", False):
                return run | {"steps": list(steps.values())}
            query["after"] = run["revision"]

    def follow_run(
        self,
        plan_id: str,
        delay: float = 1.0,
        timeout: float | None = None,
        after: int = 0,
        **query: Any,
    ) -> Iterator[Doc]:
        """Yield a run with its changed steps, until `at_rest` or `timeout`."""
        heard = time.monotonic()
        deadline = heard + (math.inf if timeout is None else timeout)
        while True:
            try:
                run = self.get_run(plan_id, after=after, **query)
            except errors.Unavailable as error:
                if time.monotonic() > min(heard + _MAX_OUTAGE, deadline):
                    raise errors.Unavailable(
                        f"{error}; plan {plan_id} goes on"
                    ) from None
            else:
                after, heard = run["revision"], time.monotonic()
                last = run["at_rest"] or heard >= deadline
                yield run
                if last:
                    return
            time.sleep(max(0, min(delay, deadline - time.monotonic())))

    def wait_for_run(self, plan_id: str, **options: Any) -> Doc:
        """Return a run, without its steps, once `follow_run` has ended."""
        for run in self.follow_run(plan_id, **options):
            del run["steps"]
        return run

    def _steer(self, plan_id: str, verb: str, **options: Any) -> Doc:
        return self._change("POST", path("runs", plan_id, verb), **options)

    def cancel(self, plan_id: str, **options: Any) -> Doc:
        return self._steer(plan_id, "cancel", **options)

    def pause(self, plan_id: str, **options: Any) -> Doc:
        return self._steer(plan_id, "pause", **options)

    def resume(self, plan_id: str, **options: Any) -> Doc:
        return self._steer(plan_id, "resume", **options)

    def rollback(self, plan_id: str, **options: Any) -> Doc:
        return self._steer(plan_id, "rollback", **options)

    def acknowledge_drain(
        self, plan_id: str, step: int, **options: Any
    ) -> Doc:
        return self._steer(plan_id, "acknowledge", step=step, **options)

    def reserve(self, manifest: Doc | str, **options: Any) -> Doc:
        return self._change("POST", "/holds", manifest=manifest, **options)

    def list_holds(self, **query: Any) -> Iterator[Doc]:
        return self._pages("holds", **query)

    def get_hold(self, hold_id: str, **query: Any) -> Doc:
        return self._read(path("holds", hold_id), **query)

    def release(self, hold_id: str, **options: Any) -> Doc:
        return self._change("DELETE", path("holds", hold_id), **options)

    def list_orphans(self, **query: Any) -> Iterator[Doc]:
        return self._pages("orphans", **query)

    def purge_orphan(self, volume_id: str, **options: Any) -> Doc:
        return self._change("DELETE", path("orphans", volume_id), **options)

    def list_events(self, **query: Any) -> Iterator[Doc]:
        return self._pages("events", **query)

    def list_hosts(self, **query: Any) -> Iterator[Doc]:
        return self._pages("hosts", **query)

    def get_host(self, name: str, **query: Any) -> Doc:
        return self._read(path("hosts", name), **query)

    def audit(self, **options: Any) -> Doc:
        return self._call("POST", "/audits", options)

    def capacity(self, **options: Any) -> Doc:
        return self._call("POST", "/capacity", options)

    def _move(self, purpose: str, **options: Any) -> Doc:
        return self._change("POST", path("maintenance", purpose), **options)

    def drain(self, **options: Any) -> Doc:
        return self._move("drain", **options)

    def undrain(self, **options: Any) -> Doc:
        return self._move("undrain", **options)

    def repair(self, **options: Any) -> Doc:
        return self._move("repair", **options)

    def rebalance(self, **options: Any) -> Doc:
        return self._move("rebalance", **options)

    def maintain(self, **options: Any) -> Doc:
        return self._move("campaign", **options)


def register(conn: connection.Connection) -> None:
    """Give a connection `bayplan`. This also serves as a `vendor_hook`."""
    conn.add_service(
        service_description.ServiceDescription(SERVICE_TYPE, {"1": Proxy})
    )


def client(conn: connection.Connection) -> Proxy:
    """Return `conn.bayplan`, with its type."""
    register(conn)
    found = getattr(conn, SERVICE_TYPE)
    if not isinstance(found, Proxy):
        raise errors.NotFound(
            "this cloud's catalogue has no service of type bayplan, version "
            "1, for this region and interface"
        )
    return found
