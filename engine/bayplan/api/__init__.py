"""The HTTP API: a stateless WSGI application over the RPC client."""

SERVICE_TYPE = "bayplan"
# The microversions, oldest first.
VERSIONS = ("1.0",)
