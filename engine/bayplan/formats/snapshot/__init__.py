"""Snapshots: a cloud as a document, written by hand or by Bayplan."""

from bayplan.formats.snapshot.reader import read
from bayplan.formats.snapshot.writer import write

__all__ = ["read", "write"]
