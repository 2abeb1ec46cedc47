"""The calls to the engine. It reads from Heat whatever these fail to tell."""

import contextlib
import functools
import time
import uuid
from typing import Any

from oslo_config import cfg
from oslo_log import log

from bayplan.client import Client, Doc
from bayplan.model.errors import BayplanError, Busy, Conflict, InvalidInput
from bayplan.plugins.connection import EngineConnection
from bayplan.plugins.heat import stacks

LOG = log.getLogger(__name__)

LINK = EngineConnection(cfg.CONF)

REFUSABLE = ("CREATE", "UPDATE")
PLANNED = (*REFUSABLE, "ROLLBACK", "RESTORE")
_MOST_FIXES = 3
# In seconds.
_POLL = 1.0
# For how long a move counts as under way while the engine is silent.
_TAKEOVER = 120.0


class Operation:
    """What Heat is about to do to a root stack, within `seconds`."""

    def __init__(
        self, stack: Any, action: str, template: Any, seconds: float
    ) -> None:
        self._stack, self._action = stack, action
        self._template, self._seconds = template, seconds
        self._key = str(uuid.uuid4())
        # Its arguments, if it was planned while servers were being moved.
        self._planned: Doc = {}
        self._may_wait = action != "CREATE"

    def refusal(self, check: bool = False) -> str:
        """Say why it may not begin. Unless it is a `check`, hold its room."""
        refusable = self._action in REFUSABLE
        try:
            # A quick call first, so that a dead engine costs no time limit.
            LINK.call(lambda engine, context: engine.get_status(context))
            plan = LINK.call_for_a_tenant(functools.partial(self._plan, check))
            if plan["refusal"]:
                return _message(plan["refusal"]) if refusable else ""
            problem = plan["undecided"] and plan["undecided"]["message"]
            if problem and plan["undecided"]["code"] == "unchecked":
                return (
                    f"The update is not safe. {problem}" if refusable else ""
                )
        except (InvalidInput, Conflict, Busy) as error:
            problem = f"{error}."
        except Exception as error:
            warn(f"Stack {self._stack.id} is not planned", error)
            problem = "it is not answering. Try again later."
        if problem and refusable and stacks.has_rules(self._template):
            return (
                "This stack has placement rules, and Bayplan cannot place it: "
                f"{problem}"
            )
        if problem:
            LOG.info("Stack %s goes on unplanned: %s", self._stack.id, problem)
        return ""

    def wait_for_moves(self) -> None:
        """Nova refuses most changes to a server while it is being moved."""
        if not self._may_wait:
            return
        # A move can take hours, and the update may not concern its server.
        deadline = time.monotonic() + self._seconds / 2
        trusted_until = time.monotonic() + _TAKEOVER * bool(self._planned)
        while True:
            # Whatever is raised here would fail the stack.
            with contextlib.suppress(Exception):
                if not LINK.call(self._moves)["servers"]:
                    break
                trusted_until = time.monotonic() + _TAKEOVER
            if time.monotonic() >= min(deadline, trusted_until):
                break
            time.sleep(_POLL)
        try:
            if self._planned:
                LINK.call_for_a_tenant(self._plan_again)
        except Exception as error:
            warn(f"Stack {self._stack.id} is not planned again", error)

    def _plan(self, check: bool, engine: Client, context: Doc) -> Doc:
        stack, creating = self._stack, self._action == "CREATE"
        describe = stacks.creation if creating else stacks.update
        arguments: Doc = describe(stack, self._template) | {
            # One that is only previewed has no id.
            "stack_id": stack.id or self._key,
            "ttl": self._seconds,
            "time_limit": cfg.CONF.bayplan.time_limit,
        }
        plan = dict(
            engine.reserve_stack(
                context,
                key=self._key,
                supersedes=stack.current_traversal or None,
                insist=self._action not in REFUSABLE,
                check=check,
                **arguments,
            )
        )
        # Heat changes its stack as it begins, so they cannot be made later.
        self._planned = arguments if plan.get("moving") else {}
        self._may_wait = bool(self._planned)
        return plan

    def _plan_again(self, engine: Client, context: Doc) -> None:
        """The plan took the moves to succeed, and they may not have."""
        engine.reserve_stack(
            context,
            key=str(uuid.uuid4()),
            replans=self._key,
            insist=True,
            **self._planned,
        )

    def _moves(self, engine: Client, context: Doc) -> Doc:
        return engine.get_stack_moves(context, self._stack.id)


def report_end(stack: Any) -> None:
    try:
        LINK.call(
            lambda engine, context: engine.end_stack(
                context,
                stack.id,
                key=stack.current_traversal or "none",
                resources=stacks.ResourceList(stack).ids,
                complete=stack.status == "COMPLETE",
                deleted=stack.action == "DELETE",
                rolled_back=stack.action == "ROLLBACK",
            )
        )
    except Exception as error:
        warn(f"Bayplan was not told that {stack.id} ended", error)


def warn(text: str, error: Exception) -> None:
    unexpected = not isinstance(error, BayplanError)
    LOG.warning("%s: %s", text, error, exc_info=unexpected)


def _message(refusal: Doc) -> str:
    """Format a refusal, with only what a tenant may read."""
    fixes = [
        fix["message"] for fix in refusal["fixes"] if not fix["operator_only"]
    ]
    advice = "".join(f" Fix: {fix}" for fix in fixes[:_MOST_FIXES])
    return f"The stack does not fit. {refusal['tenant_message']}{advice}"
