"""RPC and notification servers that queue nothing of their own."""

import logging
import threading
from collections.abc import Callable, Sequence
from typing import Any

import oslo_messaging
from oslo_messaging.notify import dispatcher, listener
from oslo_messaging.rpc import server as rpc_server

from bayplan.messaging.transports import DRIVER_LOG
from bayplan.model.errors import InvalidInput, Unavailable

_UNDECODABLE = "Failed to process message"

# Takes the event type, if it is known, and why the message was rejected.
Reject = Callable[[Any, str], object]


class RPCServer(rpc_server.RPCServer):  # type: ignore[misc]
    """Gives each call to `receive`, on the thread that reads the broker."""

    def __init__(
        self,
        transport: oslo_messaging.Transport,
        target: oslo_messaging.Target,
        endpoints: Sequence[object],
        receive: Callable[[Any], None],
    ) -> None:
        access = oslo_messaging.ExplicitRPCAccessPolicy
        methods = oslo_messaging.RPCDispatcher(list(endpoints), None, access)
        super().__init__(transport, target, methods)
        self._receive = receive

    def answer(self, incoming: Any) -> None:
        self._process_incoming([incoming])

    def _on_incoming(self, batch: Sequence[Any]) -> None:
        for incoming in batch:
            self._receive(incoming)


def call_size(incoming: Any) -> int:
    """Return the bytes of a call as it came from the broker."""
    return len(incoming.message._raw_message.body)


class NotificationServer(listener.NotificationServer):  # type: ignore[misc]
    """Handles each message in order, on the thread that read it.

    Passing it to another thread costs more than the tracker's own work.
    Messages that would reach no endpoint are reported to `reject`.
    """

    def __init__(
        self,
        transport: oslo_messaging.Transport,
        targets: Sequence[oslo_messaging.Target],
        endpoint: object,
        pool: str | None,
        reject: Reject,
    ) -> None:
        handler = _Dispatcher(endpoint, reject)
        super().__init__(
            transport, targets, handler, allow_requeue=False, pool=pool
        )
        self._reject = reject

    def listen(self) -> None:
        DRIVER_LOG.addFilter(self._report_undecodable)
        self.start(override_pool_size=1)

    def close(self) -> None:
        DRIVER_LOG.removeFilter(self._report_undecodable)

    def declare_queues(self) -> None:
        """Raise if the server could not start. It takes no message."""
        try:
            self._create_listener().cleanup()
        except oslo_messaging.MessagingException as error:
            if "PRECONDITION_FAILED" not in str(error):
                raise Unavailable(f"cannot listen to Nova: {error}") from None
            cause = str(error).partition("PRECONDITION_FAILED - ")[2]
            raise InvalidInput(
                f"cannot listen to Nova: {cause}. [oslo_messaging_rabbit] "
                "must have Nova's amqp_durable_queues, amqp_auto_delete and "
                "rabbit_quorum_queue; a queue made with others must be deleted"
            ) from None

    def _on_incoming(self, incoming: Any) -> None:
        self._process_incoming(incoming)

    def _report_undecodable(self, record: logging.LogRecord) -> bool:
        """The driver drops what it cannot decode, and tells only its log."""
        if not (record.exc_info and str(record.msg).startswith(_UNDECODABLE)):
            return True
        # The RPC server's messages are decoded on another thread.
        reader = getattr(self.listener, "_listen_thread", None)
        if reader is not threading.current_thread():
            return True
        cause = type(record.exc_info[1]).__name__
        self._reject(None, f"it cannot be decoded ({cause})")
        return False


class _Dispatcher(dispatcher.NotificationDispatcher):  # type: ignore[misc]
    def __init__(self, endpoint: object, reject: Reject) -> None:
        super().__init__([endpoint], serializer=None)
        self._reject = reject

    def dispatch(self, incoming: Any) -> Any:
        priority = incoming.message.get("priority")
        if str(priority).lower() in self.supported_priorities:
            return super().dispatch(incoming)
        self._reject(
            incoming.message.get("event_type"), "priority is not info or error"
        )
        return dispatcher.NotificationResult.HANDLED
