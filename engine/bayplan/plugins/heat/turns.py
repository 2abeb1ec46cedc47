"""Holds a server back until the engine says that its turn has come.

Heat gives each resource a thread until it is complete. Servers that waited in
theirs could fill the pool, and leave none for the server that they wait for.
So one that must wait goes to the back of Heat's own queue, untouched.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import time
from collections.abc import Callable, Iterator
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
        if not (
            given["is_update"]
            and hasattr(resource, "BAYPLAN_FLAVOR")
            and stack.action in calls.PLANNED
        ):
            return check(checker, *args, **kwargs)
        new = resource.action == "INIT"
        with _going_on_regardless(resource):
            if _has_waited(resource, stack, new):
                # Even if its turn has come: the stack may have been cancelled.
                return checker._rpc_client.check_resource(
                    given["cnxt"],
                    data=sync_point.serialize_input_data(checker.input_data),
                    converge=resource.converge,
                    **{k: v for k, v in given.items() if k not in _NOT_CAST},
                )
        result = check(checker, *args, **kwargs)
        with _going_on_regardless(resource):
            # With a host in its zone, Nova's filter never tells of it.
            if new and ":" in (
                resource.properties[resource.BAYPLAN_ZONE] or ""
            ):
                _start(resource, stack, server=resource.resource_id)
        return result

    return wrapper


@contextlib.contextmanager
def _going_on_regardless(resource: Any) -> Iterator[None]:
    """Whatever was raised would leave the stack in progress."""
    try:
        yield
    except Unavailable:
        pass
    except Exception as error:
        calls.warn(f"{resource.name} goes on without a turn", error)


def _has_waited(resource: Any, stack: Any, new: bool) -> bool:
    more = {}
    if not new:
        # Each batch of a rolling update checks all members, changed or not.
        wanted = stack.defn.resource_definition(resource.name).properties(
            resource.properties_schema, resource.context
        )
        more["flavor"] = str(wanted[resource.BAYPLAN_FLAVOR])
    waited = False
    for _ in range(_ASKS):
        with contextlib.suppress(Busy):
            if _start(resource, stack, **more):
                break
            waited = True
        time.sleep(_PAUSE)
    return waited


def _start(resource: Any, stack: Any, **more: Any) -> bool:
    above = [name for name, _ in stack.path_in_stack()[1:]]
    root, path = stack.root_stack_id(), "/".join([*above, resource.name])
    answer = calls.LINK.call(
        lambda engine, context: engine.start_stack_server(
            context, root, path, **more
        )
    )
    return bool(answer["started"])
