"""Formats lists and counts for messages."""

from collections.abc import Iterable

from bayplan.model.resources import INSTANCES, VCPUS

MAX_NAMES = 4
# On a host, unlike in a quota, that class stands for this option of Nova's.
_CAUSES = {INSTANCES: "max_instances_per_host"}


def listed(names: Iterable[str], conjunction: str = "and") -> str:
    words = list(dict.fromkeys(names))
    if len(words) > MAX_NAMES + 1:
        words[MAX_NAMES:] = [f"{len(words) - MAX_NAMES} more"]
    if len(words) < 2:
        return "".join(words)
    return f"{', '.join(words[:-1])} {conjunction} {words[-1]}"


def plural(count: int, one: str, many: str) -> str:
    return one if count == 1 else many


def counted(count: int, noun: str) -> str:
    return f"{count} {plural(count, noun, f'{noun}s')}"


def amount_of(amount: int, resource_class: str) -> str:
    """Word an amount of a host's room, such as "4 VCPU"."""
    if resource_class == INSTANCES:
        return counted(amount, "server slot")
    if resource_class == VCPUS:
        return counted(amount, "vCPU")
    return f"{amount} {resource_class}"


def too_little(resource_class: str) -> str:
    if resource_class == INSTANCES:
        return "too few server slots"
    amount = "few" if resource_class == VCPUS else "little"
    return f"too {amount} {resource_class}"


def unjudged(flavor: str, subjects: Iterable[str]) -> str:
    return (
        f"`{flavor}` also depends on {listed(subjects)}, which Bayplan "
        "cannot judge; Nova may turn a host down."
    )


def limits(causes: Iterable[str]) -> str:
    """Return a sentence that names the causes, or "" if there are none."""
    names = [_CAUSES.get(cause, cause) for cause in causes]
    verb = plural(len(names), "limit is", "limits are")
    return f" The {verb} {listed(names)}." if names else ""
