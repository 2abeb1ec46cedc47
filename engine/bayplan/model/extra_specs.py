"""Which extra specs of a flavor ask for an aggregate, and what meets them."""

import functools
from collections.abc import Container, Iterator, Mapping

from oslo_utils import specs_matcher

_SCOPE = "aggregate_instance_extra_specs:"


def for_aggregates(
    specs: Mapping[str, str], keys_in_use: Container[str]
) -> Iterator[tuple[str, str]]:
    """Yield each metadata key that a host needs, with its requirement.

    Nova's filter also reads keys with no scope. One that no aggregate has
    would leave the flavor without a host, so it must be meant for something
    else.
    """
    for key, requirement in specs.items():
        if key.startswith(_SCOPE):
            yield key.removeprefix(_SCOPE), requirement
        elif ":" not in key and key in keys_in_use:
            yield key, requirement


@functools.lru_cache(maxsize=4096)
def matches(value: str, requirement: str) -> bool:
    """Compare as Nova does: by an operator such as <or> or >=, or as text."""
    words = requirement.split()
    if not words or words[0] not in specs_matcher.op_methods:
        return value == requirement
    if words[0] == "<all-in>":
        # Nova looks for parts of a text here, and oslo for items of a list.
        return len(words) > 1 and all(word in value for word in words[1:])
    try:
        return bool(specs_matcher.match(value, requirement))
    except (TypeError, ValueError, SyntaxError):
        return False
