"""The yaql function, within Heat's default limits."""

import contextvars
import functools
import json
import re
import threading
from collections.abc import Callable
from typing import Any, NoReturn

from bayplan.formats.heat.faults import Fault, TooLarge
from bayplan.formats.heat.language import pending
from bayplan.formats.heat.limits import Meter

MAX_ITEMS = 200
MAX_BYTES = 10_000
# Heat has no such limit, but loops within loops could run for days.
MAX_CALLS = 20_000
_STEPS_PER_CALL = 20

_NONDETERMINISTIC = re.compile(r"\b(random|now|localtz)\s*\(")
# These inspect a value without calling it, so _Opaque cannot stop them.
_INSPECTIONS = re.compile(r"\b(is[A-Z]\w*|coalesce|flatten)\s*\(|\?\.|null")
# yaql's parser is stateful, and so not thread-safe.
_PARSING = threading.Lock()
_on_call = contextvars.ContextVar[Callable[[], None]]("on_call")


class _Opaque:
    """An unknown value, which a query may pass along but not use."""

    def __init__(self, text: str) -> None:
        self.text = text

    def _refuse(self, *_: object) -> NoReturn:
        raise pending.NotYet

    __bool__ = __eq__ = __ne__ = __hash__ = __str__ = _refuse


def _wrap_unknown(value: object) -> object:
    if isinstance(value, dict):
        return {key: _wrap_unknown(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_wrap_unknown(each) for each in value]
    if isinstance(value, str) and pending.has_unknown(value):
        return _Opaque(value)
    return value


def _unwrap(value: object) -> object:
    if isinstance(value, _Opaque):
        return value.text
    return list(value) if isinstance(value, set | frozenset) else str(value)


@functools.cache
def _language() -> tuple[Any, Any]:
    # Imported late: it takes a while, and few templates use it.
    import yaql  # type: ignore[import-untyped]
    from yaql.language import contexts, conventions  # type: ignore[import-untyped]

    class Metered(contexts.Context):  # type: ignore[misc]
        def collect_functions(self, *args: Any, **kwargs: Any) -> Any:
            _on_call.get()()
            return super().collect_functions(*args, **kwargs)

    parser = yaql.YaqlFactory().create(
        {"yaql.limitIterators": MAX_ITEMS, "yaql.memoryQuota": MAX_BYTES}
    )
    root = Metered(convention=conventions.CamelCaseConvention())
    return parser, yaql.create_context(context=root)


def run(args: Any, meter: Meter) -> object:
    expression, data = args["expression"], args.get("data", {})
    partly_known = pending.has_unknown(data)
    if (
        pending.has_unknown(expression)
        or _NONDETERMINISTIC.search(expression)
        or (partly_known and _INSPECTIONS.search(expression))
    ):
        raise pending.NotYet
    meter.spend(len(expression))
    calls = 0

    def count() -> None:
        nonlocal calls
        calls += 1
        meter.spend(_STEPS_PER_CALL)
        if calls > MAX_CALLS:
            raise TooLarge(f"yaql: more than the limit of {MAX_CALLS:,} calls")

    _on_call.set(count)
    statement, context = _parse(expression)
    try:
        result = statement.evaluate({"data": _wrap_unknown(data)}, context)
        return json.loads(json.dumps(result, default=_unwrap))
    except TooLarge:
        raise
    except Exception as error:
        if partly_known:
            raise pending.NotYet from None
        raise Fault(_explain(error)) from None


def _parse(expression: str) -> tuple[Any, Any]:
    from yaql.language import exceptions

    with _PARSING:
        parser, context = _language()
        try:
            return parser(expression), context.create_child_context()
        except exceptions.YaqlException:
            raise Fault("the expression has a syntax error") from None


def _explain(error: Exception) -> str:
    from yaql.language import exceptions

    if isinstance(error, exceptions.CollectionTooLargeException):
        return f"a collection is past Heat's limit of {MAX_ITEMS} items"
    if isinstance(error, exceptions.MemoryQuotaExceededException):
        return f"a value is past Heat's limit of {MAX_BYTES:,} bytes"
    # Its text may quote the data.
    return f"the expression fails with {type(error).__name__}"
