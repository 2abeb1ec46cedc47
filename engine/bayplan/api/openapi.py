"""Writes the OpenAPI document from the routes and the RPC replies' types."""

import functools
import types
import typing
from typing import Any

from bayplan.api import SERVICE_TYPE, VERSIONS, answers, faults
from bayplan.api.arguments import KEY_HEADER
from bayplan.api.parameters import SCHEMAS
from bayplan.api.routes import ROUTES, AnyPlan, Route
from bayplan.formats import Doc

# The paths that need no token, with an operation's id and summary.
OPEN = {
    "/": ("list_versions", "List the API's versions."),
    "/v1": ("get_version", "Show the range of microversions."),
    "/v1/openapi.json": ("get_openapi", "Give this document."),
    "/healthcheck": ("check_health", "Say whether an engine answers."),
}
_ERRORS = {
    400: "An argument or the manifest is wrong.",
    401: "The token is missing or invalid, or its access rules forbid this.",
    403: "Policy does not allow this.",
    404: "It does not exist, or is another project's.",
    406: "The microversion or the media type is not offered.",
    409: "The change is refused or undecided, needs consent, or conflicts.",
    413: "The request is too large.",
    415: "The body is not JSON.",
    429: "The engine is busy. Nothing was done.",
    500: "A fault. The log has the cause, under the request's id.",
    503: "The engine or Keystone cannot answer now.",
}
_JSON_TYPES = {
    str: "string",
    int: "integer",
    bool: "boolean",
    dict: "object",
    types.NoneType: "null",
}


class Link(typing.TypedDict):
    rel: str
    href: str


class Error(typing.TypedDict):
    status: int
    code: str
    title: str
    detail: str
    request_id: str
    links: list[Link]


class Errors(typing.TypedDict):
    errors: list[Error]
    plan: typing.NotRequired[AnyPlan | None]
    impacts: typing.NotRequired[list[Doc]]


def document(root: str) -> Doc:
    return _document() | {"servers": [{"url": root}]}


@functools.cache
def _document() -> Doc:
    named: Doc = {}
    paths: Doc = {path: {"get": _open(*OPEN[path])} for path in OPEN}
    for route in ROUTES:
        operations = paths.setdefault(route.path, {})
        operations[route.method.lower()] = _operation(route, named)
    token = {"type": "apiKey", "in": "header", "name": "X-Auth-Token"}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Bayplan", "version": VERSIONS[-1]},
        "security": [{"keystone": []}],
        "paths": paths,
        "components": {
            "securitySchemes": {"keystone": token},
            "responses": {str(s): _error(s, named) for s in _ERRORS},
            "schemas": named,
        },
    }


def _open(name: str, summary: str) -> Doc:
    found = {"description": summary, **_json({"type": "object"})}
    return {
        "operationId": name,
        "summary": summary,
        "security": [],
        "responses": {"200": found, **_errors(400, 406, 503)},
    }


def _operation(route: Route, named: Doc) -> Doc:
    versions = [f"{SERVICE_TYPE} {each}" for each in (*VERSIONS, "latest")]
    headers: Doc = {"OpenStack-API-Version": {"examples": versions}}
    if route.keyed:
        headers[KEY_HEADER] = {"minLength": 1, "maxLength": 255}
    operation = {
        "operationId": _id(route),
        "summary": route.summary,
        "description": f"The policy rule is bayplan:{route.rpc}.",
        "tags": [route.path.split("/")[2]],
        "parameters": [
            *(
                {
                    "name": n,
                    "in": "path",
                    "required": True,
                    "schema": SCHEMAS[n],
                }
                for n in route.in_path
            ),
            *(
                {"name": name, "in": "query", "schema": SCHEMAS[name]}
                for name in route.in_query
            ),
            *(
                {
                    "name": n,
                    "in": "header",
                    "schema": {"type": "string"} | more,
                }
                for n, more in headers.items()
            ),
        ],
        "responses": _successes(route, named) | _errors(*_ERRORS),
    }
    if route.in_body:
        body = {
            "type": "object",
            "properties": {
                name: SCHEMAS[name]
                if name in route.required
                else {"anyOf": [SCHEMAS[name], {"type": "null"}]}
                for name in route.in_body
            },
            "required": route.required,
            "additionalProperties": False,
        }
        needed = bool(route.required)
        operation["requestBody"] = {"required": needed, **_json(body)}
    return operation


def _id(route: Route) -> str:
    """Only one RPC method has two routes."""
    removes = route.method == "DELETE" and route.rpc == "apply"
    return "delete_deployment" if removes else route.rpc


def _successes(route: Route, named: Doc) -> Doc:
    schema = _schema(route.returns, named)
    if route.collection:
        properties = {
            route.collection: {"type": "array", "items": schema},
            "links": _schema(list[Link], named),
        }
        schema = _object(properties, list(properties))
    content = {
        each: {
            "schema": schema if each == answers.JSON else {"type": "string"}
        }
        for each in answers.media_types(route)
    }
    found: Doc = {"200": {"description": "The answer.", "content": content}}
    if route.keyed and route.gives_plan:
        begun = {"202": "A run has begun."}
        if route.rpc == "reserve":
            begun["201"] = "The room is held."
        for status, text in begun.items():
            found[status] = {
                "description": text,
                "headers": _header("Location", "string"),
                "content": content,
            }
    return found


def _errors(*statuses: int) -> Doc:
    return {
        str(status): {"$ref": f"#/components/responses/{status}"}
        for status in statuses
    }


def _error(status: int, named: Doc) -> Doc:
    found = {"description": _ERRORS[status], **_json(_schema(Errors, named))}
    if status in faults.RETRY_AFTER:
        found["headers"] = _header("Retry-After", "integer")
    return found


def _header(name: str, kind: str) -> Doc:
    return {name: {"required": True, "schema": {"type": kind}}}


def _json(schema: Doc) -> Doc:
    return {"content": {answers.JSON: {"schema": schema}}}


def _object(properties: Doc, required: list[str]) -> Doc:
    return {"type": "object", "properties": properties, "required": required}


def _schema(kind: Any, named: Doc) -> Doc:
    """Describe a type, and add each TypedDict in it to `named`."""
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if typing.is_typeddict(kind):
        if kind.__name__ not in named:
            hints = typing.get_type_hints(kind)
            named[kind.__name__] = _object(
                {key: _schema(hint, named) for key, hint in hints.items()},
                sorted(kind.__required_keys__),
            )
        return {"$ref": f"#/components/schemas/{kind.__name__}"}
    if origin in (typing.Union, types.UnionType):
        return {"anyOf": [_schema(part, named) for part in parts]}
    if origin is typing.Literal:
        return {"enum": list(parts)}
    if origin is list:
        return {"type": "array", "items": _schema(parts[0], named)}
    return {"type": _JSON_TYPES[origin or kind]}
