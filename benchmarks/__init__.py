"""Bayplan beside its peers: see doc/source/contributor/performance.rst."""

from oslo_service import backend

# Importing oslo.messaging first would select eventlet.
backend.init_backend(backend.BackendType.THREADING)
