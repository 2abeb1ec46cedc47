"""Validates the arguments of RPC calls, which may be any JSON at all."""

import enum
import inspect
import math
from collections.abc import Callable, Mapping

from bayplan.model.deployment import MAX_SERVERS, OnFailure
from bayplan.model.errors import InvalidInput, suggestion
from bayplan.model.moves import RebalanceGoal

MAX_TEXT = 255
MAX_PAGE = 1000
MAX_SEQUENCE = 2**63 - 1


def text(name: str, value: object) -> None:
    # MariaDB would take "a " for "a".
    if not (
        isinstance(value, str)
        and 0 < len(value) <= MAX_TEXT
        and value.isprintable()
        and value == value.strip()
    ):
        raise InvalidInput(
            f"{name}: expected 1 to {MAX_TEXT} printable characters, with no "
            "space at either end"
        )


def _seconds(name: str, value: object) -> None:
    if isinstance(value, bool) or not (
        isinstance(value, int | float) and 0 < value < math.inf
    ):
        raise InvalidInput(f"{name}: expected a number of seconds above 0")


def _delay(name: str, value: object) -> None:
    if isinstance(value, bool) or not (
        isinstance(value, int | float) and 0 <= value < math.inf
    ):
        raise InvalidInput(f"{name}: expected a number of seconds, 0 or more")


def _whole(low: int, high: int) -> Callable[[str, object], None]:
    def check(name: str, value: object) -> None:
        if type(value) is not int or not low <= value <= high:
            raise InvalidInput(
                f"{name}: expected a whole number from {low} to {high}"
            )

    return check


def _document(name: str, value: object) -> None:
    if not isinstance(value, dict):
        raise InvalidInput(f"{name}: expected a JSON object")


def _documents(name: str, value: object) -> None:
    if not isinstance(value, list):
        raise InvalidInput(f"{name}: expected a list of JSON objects")


def _flag(name: str, value: object) -> None:
    if not isinstance(value, bool):
        raise InvalidInput(f"{name}: expected true or false")


def _names(name: str, value: object) -> None:
    if not isinstance(value, list) or len(value) > MAX_PAGE:
        raise InvalidInput(
            f"{name}: expected a list of up to {MAX_PAGE} names"
        )
    for item in value:
        text(name, item)


def _words(name: str, value: object) -> None:
    """Nova's and Heat's own names, which may be many."""
    if not isinstance(value, list) or not set(map(type, value)) <= {str}:
        raise InvalidInput(f"{name}: expected a list of text")


def _table_of(
    check: Callable[[str, object], None],
) -> Callable[[str, object], None]:
    def table(name: str, value: object) -> None:
        _document(name, value)
        assert isinstance(value, dict)
        for item in value.values():
            check(name, item)

    return table


def _id(name: str, value: object) -> None:
    _words(name, [value])


def _marker(name: str, value: object) -> None:
    if not isinstance(value, str):
        raise bad_marker()


def _delegation(name: str, value: object) -> None:
    match value:
        case dict() if not value:
            pass
        case {"trust_id": trust, **rest} if not rest:
            text(f"{name}.trust_id", trust)
        case {
            "application_credential": {"id": key, "secret": str(secret)},
            **rest,
        } if secret and not rest:
            text(f"{name}.application_credential.id", key)
        case _:
            raise InvalidInput(
                f"{name}: expected a trust_id, or an application_credential "
                "with an id and a secret"
            )


def _one_of(choices: type[enum.StrEnum]) -> Callable[[str, object], None]:
    def check(name: str, value: object) -> None:
        if value not in list(choices):
            raise InvalidInput(f"{name}: expected {' or '.join(choices)}")

    return check


# An argument means the same in every method.
_CHECKS = {
    "after": _whole(0, MAX_SEQUENCE),
    "aim": _one_of(RebalanceGoal),
    "all_hosts": _flag,
    "allow_downtime": _flag,
    "apply": _flag,
    "awkward": _words,
    "bend": _names,
    "boot_from_volume": _flag,
    "by": _whole(-MAX_SERVERS, MAX_SERVERS),
    "check": _flag,
    "complete": _flag,
    "consent": _words,
    "count": _whole(0, MAX_SERVERS),
    "delegation": _delegation,
    "deleted": _flag,
    "deployment": text,
    "error": text,
    "failed": _words,
    "flavor": text,
    "force": _flag,
    "group": text,
    "hints": _table_of(_words),
    "hold_id": text,
    "hook_timeout": _seconds,
    "hosts": _words,
    "image": text,
    "image_properties": _table_of(_id),
    "insist": _flag,
    "key": text,
    "level": text,
    "levels": _names,
    "limit": _whole(1, MAX_PAGE),
    "load": _flag,
    "make_room": _flag,
    "manifest": _document,
    "marker": _marker,
    "max_hosts": _whole(1, MAX_SEQUENCE),
    "max_moves": _whole(1, MAX_SERVERS),
    "max_per": _table_of(_whole(1, MAX_SEQUENCE)),
    "move_protected": _flag,
    "name": text,
    "named": _flag,
    "nodes": _words,
    "notice": _delay,
    "on_failure": _one_of(OnFailure),
    "outputs": _flag,
    "path": _id,
    "per_host": _whole(1, MAX_SERVERS),
    "plan": _document,
    "plan_id": text,
    "ports": _documents,
    "previous": _document,
    "project": text,
    "recreate": _names,
    "remove_storage": _flag,
    "replans": text,
    "resources": _table_of(_id),
    "restart": _names,
    "return_timeout": _seconds,
    "rolled_back": _flag,
    "rules": _words,
    "roles": _words,
    "server": text,
    "server_group": _document,
    "size": _document,
    "skip_drain": _flag,
    "stack": _document,
    "stack_id": text,
    "step": _whole(0, MAX_SEQUENCE),
    "supersedes": text,
    "time_limit": _seconds,
    "time_zone": text,
    "ttl": _seconds,
    "unhealthy": _words,
    "volume_id": text,
    "wait_for_room": _seconds,
    "within": text,
    "without": _words,
    "windows": _names,
    "want": _whole(1, MAX_SERVERS),
    "zones": _names,
}


def checked(
    given: Mapping[str, object], parameters: Mapping[str, inspect.Parameter]
) -> dict[str, object]:
    """Return the arguments to pass on. A null is as good as left out."""
    for name in given:
        if name not in parameters:
            raise InvalidInput(
                f"unknown argument {name[:MAX_TEXT]!r}"
                + suggestion(name, parameters)
            )
    present = {k: v for k, v in given.items() if v is not None}
    for name, parameter in parameters.items():
        if name in present:
            _CHECKS[name](name, present[name])
        elif parameter.default is parameter.empty:
            raise InvalidInput(f"{name}: this argument is required")
    return present


def at_most(
    name: str, value: float | None, default: float, maximum: float
) -> float:
    if value is not None and value > maximum:
        raise InvalidInput(f"{name}: at most {maximum:g} seconds are allowed")
    return default if value is None else value


def bad_marker() -> InvalidInput:
    return InvalidInput("marker: expected the 'next' of an earlier page")
