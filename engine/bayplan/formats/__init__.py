"""Documents to the model and back."""

from typing import Any

# Plain JSON.
Doc = dict[str, Any]

VERSION = 1
