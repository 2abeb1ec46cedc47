"""Reports the end of stack operations, and retries if the engine is down."""
from __future__ import annotations

import functools
import uuid
from typing import Any

from heat.common import context as heat_context
from heat.engine import stack as heat_stack
from oslo_config import cfg
from oslo_log import log

from bayplan.client import Client, Doc
from bayplan.model.errors import BayplanError, InvalidInput
from bayplan.plugins.connection import EngineConnection
from bayplan.plugins.heat import stacks
from bayplan.plugins.retry_queue import RetryQueue

LOG = log.getLogger(__name__)

LINK = EngineConnection(cfg.CONF)


def ended(stack: Any) -> None:
    try:
        LINK.call(functools.partial(_end, stack, stack.current_traversal))
    except Exception as error:
        unexpected = not isinstance(error, BayplanError)
        LOG.warning(
            "Bayplan was not told that %s ended: %s",
            stack.id,
            error,
            exc_info=unexpected,
        )
        MISSED.add(stack.id)


def _end(stack: Any, key: str | None, engine: Client, context: Doc) -> None:
    engine.end_stack(
        context,
        stack.id,
        key=key or "none",
        resources=stacks.ResourceList(stack).ids,
        complete=stack.status == "COMPLETE",
        deleted=stack.action == "DELETE",
    )


def _catch_up(stack_id: str) -> bool:
    """Report a stack's current state, or return False if it is changing."""
    stack = _load(stack_id)
    if stack.status == "IN_PROGRESS":
        return False
    key = stack.current_traversal
    if stack.status == "COMPLETE" and stack.action != "DELETE":
        key = str(uuid.uuid4())
        LINK.call_for_a_tenant(functools.partial(_record, stack, key))
    LINK.call(functools.partial(_end, stack, key))
    # If an operation has begun meanwhile, its record may have been undone.
    return bool(_load(stack_id).current_traversal == stack.current_traversal)


def _load(stack_id: str) -> Any:
    context = heat_context.get_admin_context(show_deleted=True)
    return heat_stack.Stack.load(context, stack_id=stack_id)


def _record(stack: Any, key: str, engine: Client, context: Doc) -> None:
    try:
        engine.reserve_stack(
            context, key=key, insist=True, **stacks.update(stack, stack.t)
        )
    except InvalidInput:
        # A record of some older template would bind it to rules that are gone.
        if not stacks.has_rules(stack.t):
            engine.end_stack(
                context, stack.id, key=key, complete=True, deleted=True
            )


MISSED = RetryQueue(LINK.is_ready, _catch_up)
