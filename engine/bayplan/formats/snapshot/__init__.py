"""Snapshots: a cloud as a document, typed by a person or saved by us."""

from bayplan.formats.snapshot.reader import read
from bayplan.formats.snapshot.writer import write

__all__ = ["read", "write"]
