"""Calls the engine before and after each operation on a root stack.

Heat never calls lifecycle plug-ins under convergence, and a refusal from
inside a server's create comes after ports are detached and servers deleted. So
two of Stack's methods are wrapped.
"""
from __future__ import annotations

import functools
import inspect
import uuid
from typing import Any

from heat.common import exception
from heat.engine import stack as heat_stack
from oslo_config import cfg
from oslo_log import log

from bayplan.client import Client, Doc
from bayplan.model.errors import BayplanError, Busy, Conflict, InvalidInput
from bayplan.plugins.heat import reports, stacks
from bayplan.plugins.heat.reports import LINK

LOG = log.getLogger(__name__)

_REFUSABLE = ("CREATE", "UPDATE")
_PLANNED = (*_REFUSABLE, "ROLLBACK", "RESTORE")
_MOST_FIXES = 3


def intercept() -> None:
    stack = heat_stack.Stack
    if getattr(stack.converge_stack, "bayplan", False):
        return
    converge, state_set = stack.converge_stack, stack.state_set
    signature = inspect.signature(converge)

    @functools.wraps(converge)
    def planned_first(*args: Any, **kwargs: Any) -> Any:
        call = signature.bind(*args, **kwargs)
        call.apply_defaults()
        given, own = call.arguments, args[0]
        planned = own.owner_id is None and given["action"] in _PLANNED
        if planned and (refusal := _refusal(own, given)):
            if given["action"] != "CREATE":
                raise exception.StackValidationFailed(message=refusal)
            # The stack is in Heat's database already.
            return state_set(own, "CREATE", "FAILED", refusal)
        return converge(*args, **kwargs)

    @functools.wraps(state_set)
    def reported(self: Any, action: str, status: str, reason: str) -> Any:
        stored = state_set(self, action, status, reason)
        over = status != "IN_PROGRESS" and action in (*_PLANNED, "DELETE")
        if stored and over and self.owner_id is None:
            reports.ended(self)
        return stored

    planned_first.bayplan = True  # type: ignore[attr-defined]
    stack.converge_stack, stack.state_set = planned_first, reported


def _refusal(stack: Any, given: Doc) -> str | None:
    """Reserve room for an operation, or return why it may not begin."""
    action, template = given["action"], given["template"]
    try:
        # A quick call first, so that a dead engine costs no full time limit.
        LINK.call(lambda engine, context: engine.get_status(context))
        plan = LINK.call_for_a_tenant(
            functools.partial(_reserve, stack, given)
        )
        if plan["refusal"]:
            return _message(plan["refusal"]) if action in _REFUSABLE else None
        problem = (
            str(plan["undecided"]["message"]) if plan["undecided"] else ""
        )
    except (InvalidInput, Conflict, Busy) as error:
        problem = f"{error}."
    except Exception as error:
        unexpected = not isinstance(error, BayplanError)
        LOG.warning(
            "Stack %s is not planned: %s", stack.id, error, exc_info=unexpected
        )
        problem = "it is not answering. Try again later."
    if problem and action in _REFUSABLE and stacks.has_rules(template):
        return (
            "This stack has placement rules, and Bayplan cannot place it: "
            + problem
        )
    if problem:
        LOG.info("Stack %s goes on unplanned: %s", stack.id, problem)
        reports.MISSED.add(stack.id)
    return None


def _reserve(stack: Any, given: Doc, engine: Client, context: Doc) -> Doc:
    describe = (
        stacks.creation if given["action"] == "CREATE" else stacks.update
    )
    plan = engine.reserve_stack(
        context,
        key=str(uuid.uuid4()),
        supersedes=stack.current_traversal or None,
        insist=given["action"] not in _REFUSABLE,
        ttl=(given["new_stack"] or stack).timeout_secs(),
        time_limit=cfg.CONF.bayplan.time_limit,
        **describe(stack, given["template"]),
    )
    return dict(plan)


def _message(refusal: Doc) -> str:
    """Format a refusal, with only what a tenant may read."""
    fixes = [
        fix["message"] for fix in refusal["fixes"] if not fix["operator_only"]
    ]
    advice = "".join(f" Fix: {fix}" for fix in fixes[:_MOST_FIXES])
    return f"The stack does not fit. {refusal['tenant_message']}{advice}"
