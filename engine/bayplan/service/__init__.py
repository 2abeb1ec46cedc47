"""The daemon: RPC endpoints, Nova's notifications, events and upkeep."""

from oslo_service import backend

# Before anything imports oslo.messaging, which would settle on eventlet.
backend.init_backend(backend.BackendType.THREADING)
