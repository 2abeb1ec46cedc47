"""Sends RPC calls, and translates their failures into Bayplan's errors."""

from __future__ import annotations

import re
import threading
import time
from collections.abc import Iterator, Mapping
from concurrent import futures
from typing import Any, Protocol, Union

import kombu.exceptions
import oslo_messaging

from bayplan.model import errors
from bayplan.model.rpc_replies import Doc

EXCHANGE = "bayplan"
VERSION = "1.0"
DEFAULT_REGION = "RegionOne"
DEFAULT_TIMEOUT = 30.0

_ERRORS: dict[str, type[errors.BayplanError]] = {
    error.__name__: error
    for error in vars(errors).values()
    if isinstance(error, type) and issubclass(error, errors.BayplanError)
}
# Before Python 3.11, the first two are different classes.
_TIMEOUTS = TimeoutError, futures.TimeoutError, oslo_messaging.MessagingTimeout
_OF_THE_BROKER = (
    OSError,
    kombu.exceptions.KombuError,
    oslo_messaging.MessagingException,
)
# RabbitMQ's error text. Its size limit may be lower than the engine's.
_OVERSIZED = re.compile(r"message size \d+ is larger than [a-z ]+\d+")


class RequestContext(Protocol):
    def to_dict(self) -> Mapping[str, Any]: ...


Context = Union[RequestContext, Mapping[str, Any]]


def topic(region: str) -> str:
    return f"bayplan.{region}"


class RpcClient:
    def __init__(
        self,
        transport: oslo_messaging.Transport,
        region: str = DEFAULT_REGION,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> None:
        self._region = region
        self._timeout = timeout
        target = oslo_messaging.Target(
            exchange=EXCHANGE, topic=topic(region), version=VERSION
        )
        self._rpc = oslo_messaging.get_rpc_client(transport, target, retry=1)
        self._overdue: futures.Future[Any] | None = None

    def _forward(self, method: str, parameters: Doc) -> Any:
        """Send a method's own parameters, so that none can be left out."""
        arguments = {k: v for k, v in parameters.items() if k != "self"}
        return self._call(arguments.pop("context"), method, **arguments)

    def _items(
        self, context: Context, method: str, **arguments: Any
    ) -> Iterator[Any]:
        for page in self._pages(context, method, **arguments):
            yield from page["items"]

    def _pages(
        self, context: Context, method: str, **arguments: Any
    ) -> Iterator[Doc]:
        marker = None
        while True:
            page = self._call(context, method, marker=marker, **arguments)
            yield page
            if (marker := page["next"]) is None:
                return

    def _call(self, context: Context, method: str, **arguments: Any) -> Any:
        if not isinstance(context, Mapping):
            context = context.to_dict()
        given = {k: v for k, v in arguments.items() if v is not None}
        timeout = self._timeout + _search_time(given.get("time_limit"))
        try:
            answer = self._call_within(timeout, dict(context), method, given)
        except Exception as error:
            raise self._translated(error, timeout) from None
        if "consent" in given and (asked := answer.get("consent_required")):
            raise errors.ConsentRequired(
                asked["message"], asked["impacts"], asked["plan"]
            )
        if "delegation" in given and (
            asked := answer.get("delegation_required")
        ):
            raise errors.DelegationRequired(asked["message"], asked["trust"])
        return answer

    def _call_within(
        self, timeout: float, context: Doc, method: str, arguments: Doc
    ) -> Any:
        """Call on a thread: oslo.messaging waits for a broker for ever."""
        deadline = time.monotonic() + timeout
        # While one call is stuck, wait for it and start no more threads.
        if stuck := self._overdue:
            stuck.exception(timeout)
        rpc = self._rpc.prepare(timeout=max(deadline - time.monotonic(), 0.01))
        outcome: futures.Future[Any] = futures.Future()

        def call() -> None:
            try:
                outcome.set_result(rpc.call(context, method, **arguments))
            except Exception as error:
                outcome.set_exception(error)

        threading.Thread(target=call, daemon=True).start()
        try:
            return outcome.result(deadline - time.monotonic())
        finally:
            if not outcome.done():
                self._overdue = outcome

    def _translated(
        self, error: Exception, timeout: float
    ) -> errors.BayplanError:
        # oslo.messaging adds the remote traceback to an error's text.
        if isinstance(error, oslo_messaging.RemoteError):
            kind = _ERRORS.get(error.exc_type, errors.BayplanError)
            return kind(error.value)
        if isinstance(error, errors.BayplanError):
            name = type(error).__name__.removesuffix("_Remote")
            return _ERRORS.get(name, errors.BayplanError)(*error.args)
        if isinstance(error, _TIMEOUTS):
            return errors.Unavailable(
                f"the engine of region {self._region} did not answer within "
                f"{timeout:g} s"
            )
        if why := _OVERSIZED.search(str(error)):
            return errors.TooLarge(f"the broker refused the call: {why[0]}")
        if isinstance(error, _OF_THE_BROKER):
            return errors.Unavailable(f"cannot reach the broker: {error}")
        if isinstance(error, (TypeError, ValueError, RecursionError)):
            return errors.InvalidInput(f"not plain JSON: {error}")
        return errors.BayplanError(f"the call failed: {error!r}")


def _search_time(time_limit: object) -> float:
    """Return the extra wait. An invalid limit adds none, and is refused."""
    if isinstance(time_limit, (int, float)) and 0 < time_limit <= 86_400:
        return time_limit
    return 0
