"""Settings that must be made before any test module is imported."""

import gc
import os

import hypothesis
from oslo_service import backend

# Importing oslo.messaging first would select eventlet.
backend.init_backend(backend.BackendType.THREADING)

# With every test's modules loaded, the default collects far too often.
gc.set_threshold(50_000)

# No deadlines: a busy machine must not fail a test.
_untimed = hypothesis.settings(
    deadline=None,
    database=None,
    # The second fails by chance, as any edit of a test changes its seed.
    suppress_health_check=[
        hypothesis.HealthCheck.too_slow,
        hypothesis.HealthCheck.data_too_large,
    ],
)
hypothesis.settings.register_profile(
    "quick", _untimed, derandomize=True, max_examples=50
)
hypothesis.settings.register_profile(
    "thorough", _untimed, derandomize=False, max_examples=2000, print_blob=True
)
hypothesis.settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))
