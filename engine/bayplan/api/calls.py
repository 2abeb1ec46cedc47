"""Turns one request into RPC calls."""

import dataclasses
from collections.abc import Callable
from typing import Any

import falcon
from oslo_config import cfg
from oslo_context.context import RequestContext
from oslo_middleware.request_id import ENV_REQUEST_ID, GLOBAL_REQ_ID

from bayplan.api import delegation, faults
from bayplan.api.engine import Engine
from bayplan.formats import Doc, fields, loading, manifest
from bayplan.model.deployment import DEFAULT_PROJECT
from bayplan.model.errors import InvalidInput

_OF_STACKS = {"stack", "name", "previous"}
_OF_ANY_PLAN = {"project", "time_limit"}


@dataclasses.dataclass(frozen=True)
class Call:
    engine: Engine
    request: falcon.Request
    context: Doc
    method: str
    arguments: Doc
    conf: cfg.ConfigOpts

    def send(self, method: str, arguments: Doc) -> Doc:
        def call(**more: object) -> Doc:
            given = arguments | more
            answer: Doc = self.engine.call(self.context, method, **given)
            return answer

        if method not in delegation.METHODS:
            return call()
        return delegation.delegating(
            self.conf,
            self.request,
            arguments.get("delegation"),
            lambda offer: call(delegation=offer),
        )


Action = Callable[[Call], Doc]


def caller(request: falcon.Request) -> Doc:
    """Return the RPC context. It is read from the token, and no header."""
    environ = request.env
    if not environ.get("keystone.token_info"):
        raise faults.unauthorized()
    token = environ["keystone.token_auth"].user
    context: dict[str, Any] = {
        "user_id": token.user_id,
        "user_domain_id": token.user_domain_id,
        "project_id": token.project_id,
        "project_name": token.project_name,
        "project_domain_id": token.project_domain_id,
        "domain_id": token.domain_id,
        "system_scope": "all" if token.system_scoped else None,
        "is_admin_project": token.is_admin_project,
        "roles": token.role_names,
        "request_id": environ[ENV_REQUEST_ID],
        "global_request_id": environ.get(GLOBAL_REQ_ID),
    }
    RequestContext(**context)  # for this thread's log lines
    return context


def forward(call: Call) -> Doc:
    """Call the route's method, reading a manifest that came as text."""
    arguments = dict(call.arguments)
    name = arguments.pop("file_name", "manifest")
    if isinstance(saved := arguments.get("plan"), dict):
        # It may have been saved as `with_text` gave it.
        arguments["plan"] = {k: v for k, v in saved.items() if k != "text"}
    if not isinstance(text := arguments.get("manifest"), str):
        return call.send(call.method, arguments)
    with fields.reading("file_name"):
        name = fields.name(name)
    if not fields.is_encodable(text):
        raise InvalidInput(f"{name}: not Unicode text")
    file = loading.parse(text.encode(), name, loading.MANIFEST_LIMITS)
    applying = call.method == "apply"
    write = manifest.write_to_apply if applying else manifest.write
    with file.blamed():
        doc = write(manifest.read(file.doc, DEFAULT_PROJECT, name))
        return call.send(call.method, arguments | {"manifest": doc})


def preview(call: Call) -> Doc:
    given = call.arguments.keys() - _OF_ANY_PLAN
    if ("manifest" in given) == ("stack" in given):
        raise InvalidInput("give either a manifest or a stack")
    if "manifest" in given:
        if wrong := given & _OF_STACKS:
            raise InvalidInput(f"{min(wrong)} goes with a stack")
        return forward(call)
    if wrong := given - _OF_STACKS:
        raise InvalidInput(f"{min(wrong)} goes with a manifest")
    return call.send("plan_stack", call.arguments)


def remove(call: Call) -> Doc:
    arguments = dict(call.arguments)
    name = arguments.pop("name")
    # To `apply`, a deployment that does not exist is simply unchanged.
    lookup = {"name": name, "project": arguments.get("project")}
    call.send("get_deployment", lookup | {"outputs": False})
    absent = {"version": 1, "name": name, "state": "absent"}
    return call.send("apply", arguments | {"manifest": absent})


def scale(call: Call) -> Doc:
    arguments = dict(call.arguments)
    arguments["deployment"] = arguments.pop("name")
    return call.send("scale", arguments)


def snapshot(call: Call) -> Doc:
    return call.engine.get_snapshot(call.context, **call.arguments)
