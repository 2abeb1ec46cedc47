"""Fixtures and helpers that several test suites share."""

import os
import unittest


def unavailable(reason):
    """What to raise for a missing service: a skip, but in CI a failure."""
    if os.environ.get("CI", "").lower() == "true":
        return AssertionError(reason)
    return unittest.SkipTest(reason)
