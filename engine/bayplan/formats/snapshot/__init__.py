"""Snapshots: a cloud as a document, written by hand or by Bayplan."""

from bayplan.formats.snapshot.reader import read
from bayplan.formats.snapshot.writer import write

# The key that says why `load` is missing. Readers ignore it.
LOAD_ERROR = "x-load-error"

__all__ = ["LOAD_ERROR", "read", "write"]
