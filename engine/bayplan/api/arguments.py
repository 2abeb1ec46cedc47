"""Reads a request's query and body as the arguments of an RPC call."""

import contextlib
import json
import uuid
from collections.abc import Collection, Iterable
from typing import NoReturn

import falcon
from oslo_config import cfg

from bayplan.api import faults, parameters
from bayplan.api.routes import Route
from bayplan.formats import Doc, fields, loading
from bayplan.model.errors import InvalidInput, suggestion

KEY_HEADER = "Idempotency-Key"
# A Heat template may have 100 levels.
MAX_DEPTH = 128

_TOO_DEEP = f"the body: nested deeper than the limit of {MAX_DEPTH} levels"


def read(route: Route, request: falcon.Request, conf: cfg.ConfigOpts) -> Doc:
    _check_names(request.params, route.in_query, "the query")
    found = {name: _typed(name, v) for name, v in request.params.items()}
    body = _body(request, conf) if route.method != "GET" else {}
    _check_names(body, route.in_body, "the body")
    if twice := found.keys() & body.keys():
        raise InvalidInput(f"{min(twice)}: is in both the query and the body")
    found |= {name: v for name, v in body.items() if v is not None}
    # While the engine is down, a request waits for all of its time limit.
    seconds, most = found.get("time_limit"), conf.planning.max_time_limit
    if isinstance(seconds, int | float) and seconds > most:
        raise InvalidInput(f"time_limit: at most {most:g} seconds are allowed")
    if route.keyed:
        found["key"] = request.get_header(
            KEY_HEADER, default=str(uuid.uuid4())
        )
    return found


def _check_names(
    given: Iterable[str], known: Collection[str], where: str
) -> None:
    for name in given:
        if name not in known:
            raise InvalidInput(
                f"unknown argument {fields.shown(name)} in {where}"
                + suggestion(name, known)
            )


def _typed(name: str, value: str | list[str]) -> object:
    kind = parameters.SCHEMAS[name].get("type")
    if kind == "array":
        words = [value] if isinstance(value, str) else value
        return [word for word in words if word]
    if isinstance(value, list):
        raise InvalidInput(f"{name}: is given more than once")
    if kind == "boolean":
        if value.lower() not in ("true", "false"):
            raise InvalidInput(f"{name}: expected true or false")
        return value.lower() == "true"
    # The engine says what is wrong with any other text.
    if kind in ("integer", "number") and value.isascii():
        with contextlib.suppress(ValueError):
            return int(value) if kind == "integer" else float(value)
    return value


def _body(request: falcon.Request, conf: cfg.ConfigOpts) -> Doc:
    if request.content_length is not None:
        data = request.bounded_stream.read()
    elif request.get_header("Transfer-Encoding"):
        # oslo.middleware raises an error on reading the byte too many.
        data = request.stream.read(conf.api.max_body_size + 1)
    else:
        data = b""
    if not data:
        return {}
    media_type, _ = falcon.parse_header(request.content_type or "")
    if media_type.lower() != falcon.MEDIA_JSON:
        raise faults.Fault(
            415,
            "unsupported_media_type",
            f"Content-Type must be {falcon.MEDIA_JSON}",
        )
    try:
        doc = json.loads(
            data, object_pairs_hook=loading.distinct, parse_constant=_refuse
        )
    except RecursionError:
        raise InvalidInput(_TOO_DEEP) from None
    except UnicodeError:
        raise InvalidInput("the body is not UTF-8 text") from None
    except ValueError as error:
        raise InvalidInput(f"the body is not JSON: {error}") from None
    if not isinstance(doc, dict):
        raise InvalidInput("the body must be a JSON object")
    try:
        loading.check_nesting(doc, MAX_DEPTH, loading.MANIFEST_LIMITS.values)
    except fields.FieldError as error:
        raise InvalidInput(f"the body: {error}") from None
    return doc


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is no number")
