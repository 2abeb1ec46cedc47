"""Matching a flavor's extra specs against host aggregates."""

from collections.abc import Container, Iterator, Mapping

from oslo_utils import specs_matcher

_SCOPE = "aggregate_instance_extra_specs:"
# Nova takes oslo's other operators, such as > and <range-in>, for plain text.
_COMPARISONS = frozenset(
    {
        "=",
        "==",
        "!=",
        ">=",
        "<=",
        "s==",
        "s!=",
        "s<",
        "s<=",
        "s>",
        "s>=",
        "<in>",
    }
)
# Keys with no scope that are known to be meant for something else.
_NOT_FOR_AGGREGATES = frozenset({"group_policy", "hide_hypervisor_id"})


def for_aggregates(
    specs: Mapping[str, str], keys_in_use: Container[str] | None
) -> Iterator[tuple[str, str]]:
    """Yield each metadata key that a host needs, with its requirement.

    Nova's filter reads every key with no scope. Given `keys_in_use`, only
    those count, for a cloud that is not known to run the filter.
    """
    for key, requirement in specs.items():
        if key.startswith(_SCOPE):
            yield key.removeprefix(_SCOPE), requirement
        elif ":" not in key and (keys_in_use is None or key in keys_in_use):
            yield key, requirement


def ignored_keys(
    specs: Mapping[str, str], keys_in_use: Container[str]
) -> Iterator[str]:
    """Yield the unscoped keys that Nova's filter may read and we ignore."""
    for key in specs:
        if not (
            ":" in key or key in keys_in_use or key in _NOT_FOR_AGGREGATES
        ):
            yield key


def matches(value: str, requirement: str) -> bool:
    """Compare as Nova does: by an operator such as <or> or >=, or as text."""
    operator, *words = requirement.split() or [""]
    if operator == "<or>":
        return value in words[::2]
    if operator == "<all-in>":
        # Nova looks for parts of a text here, and oslo for items of a list.
        return bool(words) and all(word in value for word in words)
    if operator not in _COMPARISONS:
        return value == requirement
    try:
        return bool(
            words and specs_matcher.op_methods[operator](value, words[0])
        )
    except ValueError:
        return False
