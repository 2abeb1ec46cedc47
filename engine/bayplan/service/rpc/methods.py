"""What every RPC method does before and after its own work."""

import inspect
import time
from collections.abc import Callable
from typing import Any

import oslo_messaging
from oslo_log import log

from bayplan.formats import Doc
from bayplan.formats import plan as plan_format
from bayplan.model.errors import (
    BayplanError,
    Busy,
    ConsentRequired,
    DelegationRequired,
    Stale,
    Unavailable,
    UnsafePlan,
)
from bayplan.service.rpc import arguments

LOG = log.getLogger(__name__)

_NOT_NOW = "the engine cannot answer now: repeat the call later"
_TOO_OLD = (
    "the engine's model of the cloud is too old to decide on: repeat the "
    "call later"
)

# Called with a method's name, "ok" or its error's class, and its duration.
Observer = Callable[[str, str, float], None]


def call(method: Callable[..., Doc]) -> Callable[..., Doc]:
    """Open a method to callers whom the policy rule of its name allows.

    It takes the Caller that its object's `identify` makes of the context,
    and then the call's arguments as keywords only. Its answer passes through
    the object's `with_names`.
    """
    parameters = {
        name: parameter
        for name, parameter in inspect.signature(method).parameters.items()
        if parameter.kind is parameter.KEYWORD_ONLY
    }

    def guarded(self: Any, context: Doc, /, **given: object) -> Doc:
        request_id, sees_hosts = "this call", False
        began = time.monotonic()
        try:
            caller = self.identify(context)
            request_id, sees_hosts = caller.request_id, caller.sees_hosts
            caller.require(method.__name__)
            checked = arguments.checked(given, parameters)
            try:
                doc = method(self, caller, **checked)
            except ConsentRequired as needed:
                doc = _question(needed, sees_hosts)
            except DelegationRequired as lacking:
                asked = {"message": str(lacking), "trust": lacking.trust}
                doc = {"delegation_required": asked}
            named: Doc = self.with_names(doc)
            self.observe(method.__name__, "ok", time.monotonic() - began)
            return named
        except UnsafePlan:
            LOG.exception("The verifier rejected a plan")
            failure: BayplanError = UnsafePlan(_see_log(request_id))
        except Busy as error:
            failure = Busy(str(error))
        except Stale as error:
            failure = Stale(str(error) if sees_hosts else _TOO_OLD)
        except Unavailable as error:
            # The cause may name a host, a database or an API's address.
            LOG.warning("Cannot answer %s: %s", method.__name__, error)
            failure = Unavailable(str(error) if sees_hosts else _NOT_NOW)
        except BayplanError as error:
            failure = _public_kind(error)(str(error))
        except Exception:
            LOG.exception("Failed to answer %s", method.__name__)
            failure = BayplanError(_see_log(request_id))
        outcome = type(failure).__name__
        self.observe(method.__name__, outcome, time.monotonic() - began)
        # A new error, with no traceback or cause to travel to the caller.
        expected = oslo_messaging.ExpectedException()
        expected.exc_info = type(failure), failure, None
        raise expected

    exposed: Callable[..., Doc] = oslo_messaging.expose(guarded)
    return exposed


def _question(needed: ConsentRequired, sees_hosts: bool) -> Doc:
    """Return a request for consent as a result: errors carry only text."""
    plan = needed.plan
    if plan and not sees_hosts:
        plan = plan_format.for_tenant(plan)
    return {
        "consent_required": {
            "message": str(needed),
            "impacts": needed.impacts,
            "plan": plan,
        }
    }


def _public_kind(error: BayplanError) -> type[BayplanError]:
    """Return the nearest error class that clients know by name."""
    kinds = type(error).__mro__
    return next(k for k in kinds if k.__module__ == BayplanError.__module__)


def _see_log(request_id: str) -> str:
    return f"a fault in the engine; its log has the cause, under {request_id}"
