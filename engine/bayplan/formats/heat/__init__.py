"""Heat templates: which servers a stack will have, and under what rules."""

from bayplan.formats.heat.reader import read

__all__ = ["read"]
