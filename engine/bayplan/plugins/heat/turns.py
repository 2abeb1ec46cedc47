"""Holds a server back until the engine says that its turn has come.

Heat gives each resource a thread until it is complete. Servers that waited in
theirs could fill the pool, and leave none for the server that they wait for.
So one that must wait goes to the back of Heat's own queue, untouched.
"""

from __future__ import annotations

import functools
import inspect
import time
from collections.abc import Callable
from typing import Any

from heat.engine import sync_point

from bayplan.model.errors import Busy, Unavailable
from bayplan.plugins.heat import calls

# It asks so many times, so many seconds apart, before it gives up its thread.
# Each return to the queue costs Heat a load of the stack.
_ASKS, _PAUSE = 3, 1.0
_NOT_CAST = "self", "cnxt", "resource_data", "rsrc", "stack"


def in_turn(check: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap CheckResource.check, which Heat calls for each resource."""
    signature = inspect.signature(check)

    @functools.wraps(check)
    def wrapper(checker: Any, *args: Any, **kwargs: Any) -> Any:
        given = signature.bind(checker, *args, **kwargs).arguments
        resource, stack = given["rsrc"], given["stack"]
        try:
            if given["is_update"] and _has_waited(resource, stack):
                # Even if its turn has come: the stack may have been cancelled.
                return checker._rpc_client.check_resource(
                    given["cnxt"],
                    data=sync_point.serialize_input_data(checker.input_data),
                    converge=resource.converge,
                    **{k: v for k, v in given.items() if k not in _NOT_CAST},
                )
        except Unavailable:
            pass
        except Exception as error:
            # Whatever is raised here would leave the stack in progress.
            calls.warn(f"{resource.name} does not wait for its turn", error)
        return check(checker, *args, **kwargs)

    return wrapper


def _has_waited(resource: Any, stack: Any) -> bool:
    key = getattr(resource, "BAYPLAN_FLAVOR", None)
    if key is None or stack.action not in calls.PLANNED:
        return False
    flavor = None
    if resource.action != "INIT":
        # Each batch of a rolling update checks all members, changed or not.
        wanted = stack.defn.resource_definition(resource.name).properties(
            resource.properties_schema, resource.context
        )
        if not (flavor := wanted[key]):
            return False
    above = [name for name, _ in stack.path_in_stack()[1:]]
    root, path = stack.root_stack_id(), "/".join([*above, resource.name])
    waited = False
    for _ in range(_ASKS):
        try:
            if calls.LINK.call(
                lambda engine, context: engine.start_stack_server(
                    context, root, path, flavor and str(flavor)
                )
            )["started"]:
                break
            waited = True
        except Busy:
            pass
        time.sleep(_PAUSE)
    return waited
