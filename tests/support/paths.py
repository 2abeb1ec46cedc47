"""Where tests find their files."""

import os
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
LAB = ROOT / "tools" / "lab"
CAPTURES = LAB / "captures"


def corpus(*parts):
    """A path in the corpus of public data; skips the test if it is absent."""
    folder = ROOT / (os.environ.get("BAYPLAN_CORPUS") or "../shared/corpus")
    if not folder.is_dir():
        raise unittest.SkipTest(f"no corpus at {folder}; set BAYPLAN_CORPUS")
    return folder.resolve().joinpath(*parts)
