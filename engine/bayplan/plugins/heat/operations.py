"""Calls the engine before and after each operation on a root stack.

Heat never calls lifecycle plug-ins under convergence, and a refusal from
inside a server's create comes after ports are detached and servers deleted. So
some of Heat's own functions are wrapped.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from heat.common import exception
from heat.engine import api, check_resource, update
from heat.engine import stack as heat_stack

from bayplan.plugins.heat import calls, turns

_REPORTED = (*calls.PLANNED, "ADOPT", "DELETE")

_Function = Callable[..., Any]


def intercept() -> None:
    stack, updates = heat_stack.Stack, update.StackUpdate
    if getattr(stack.converge_stack, "bayplan", False):
        return
    stack.converge_stack = _planned(stack.converge_stack, stack.state_set)
    stack.converge_stack.bayplan = True
    stack.state_set = _reported(stack.state_set)
    api.format_stack_preview = _checked_creation(api.format_stack_preview)
    updates.preview = _checked_update(updates.preview)
    checker = check_resource.CheckResource
    checker.check = turns.in_turn(checker.check)


def _planned(converge: _Function, state_set: _Function) -> _Function:
    signature = inspect.signature(converge)

    @functools.wraps(converge)
    def wrapper(stack: Any, *args: Any, **kwargs: Any) -> Any:
        call = signature.bind(stack, *args, **kwargs)
        call.apply_defaults()
        given, action = call.arguments, call.arguments["action"]
        if stack.owner_id is not None or action not in calls.PLANNED:
            return converge(stack, *args, **kwargs)
        seconds = (given["new_stack"] or stack).timeout_secs()
        operation = calls.Operation(stack, action, given["template"], seconds)
        if refusal := operation.refusal():
            if action != "CREATE":
                raise exception.StackValidationFailed(message=refusal)
            # The stack is in Heat's database already.
            return state_set(stack, "CREATE", "FAILED", refusal)
        theirs = given["pre_converge"]

        # Heat runs this after it has answered, and before any resource.
        def pre_converge(*args: Any, **kwargs: Any) -> Any:
            operation.wait_for_moves()
            return theirs(*args, **kwargs) if theirs else None

        given["pre_converge"] = pre_converge
        return converge(*call.args, **call.kwargs)

    return wrapper


def _reported(state_set: _Function) -> _Function:
    @functools.wraps(state_set)
    def wrapper(stack: Any, *args: Any, **kwargs: Any) -> Any:
        stored = state_set(stack, *args, **kwargs)
        over = stored and stack.status != "IN_PROGRESS"
        if over and stack.action in _REPORTED and stack.owner_id is None:
            calls.report_end(stack)
        return stored

    return wrapper


def _checked_creation(format_preview: _Function) -> _Function:
    @functools.wraps(format_preview)
    def wrapper(stack: Any, *args: Any, **kwargs: Any) -> Any:
        _check(stack, "CREATE", stack)
        return format_preview(stack, *args, **kwargs)

    return wrapper


def _checked_update(preview: _Function) -> _Function:
    @functools.wraps(preview)
    def wrapper(task: Any, *args: Any, **kwargs: Any) -> Any:
        _check(task.existing_stack, "UPDATE", task.new_stack)
        return preview(task, *args, **kwargs)

    return wrapper


def _check(stack: Any, action: str, wanted: Any) -> None:
    # A stack that the legacy engine made is still updated by it, unplanned.
    if stack.owner_id is not None or not stack.convergence:
        return
    operation = calls.Operation(stack, action, wanted.t, wanted.timeout_secs())
    if refusal := operation.refusal(check=True):
        raise exception.StackValidationFailed(message=refusal)
