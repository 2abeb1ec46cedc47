"""RabbitMQ connections, and every use of oslo.messaging's private APIs."""

from oslo_service import backend

# Before anything imports oslo.messaging, which would settle on eventlet.
backend.init_backend(backend.BackendType.THREADING)
