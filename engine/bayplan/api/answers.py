"""Gives the engine's answer its status, its links and its form."""

import json
from collections.abc import Sequence
from urllib.parse import urlencode

import falcon

from bayplan.api import faults
from bayplan.api.routes import Route
from bayplan.formats import Doc
from bayplan.formats import run as run_format
from bayplan.formats.html import plans as plan_page
from bayplan.formats.text import consent, moves, runs
from bayplan.model import rpc_replies
from bayplan.model.errors import ConsentRequired

JSON, TEXT, HTML = "application/json", "text/plain", "text/html"
_RUNS = rpc_replies.Run, rpc_replies.RunSummary
# The page's own policy forbids the rest, but cannot say these.
_PAGE_POLICY = "frame-ancestors 'none'; sandbox allow-scripts"


def media_types(route: Route) -> Sequence[str]:
    return (JSON, TEXT, HTML) if route.gives_plan else (JSON,)


def negotiate(request: falcon.Request, offered: Sequence[str]) -> str:
    if chosen := request.client_prefers(offered):
        return chosen
    raise faults.Fault(
        406, "not_acceptable", f"Accept must allow {' or '.join(offered)}"
    )


def asks_for_change(route: Route, arguments: Doc) -> bool:
    if "apply" in route.arguments:
        return bool(arguments.get("apply"))
    return route.keyed and route.gives_plan and not arguments.get("check")


def report_change(
    request: falcon.Request,
    response: falcon.Response,
    plan: Doc,
    with_text: bool,
) -> None:
    """Point to what was begun. A change that was not made is an error."""
    root, outcome = faults.root_url(request.env), plan["outcome"]
    if run := plan.get("run"):
        response.status = 202
        response.location = f"{root}/v1/runs/{run['id']}"
    elif hold := plan.get("hold"):
        response.status = 201
        response.location = f"{root}/v1/holds/{hold['id']}"
    elif outcome not in ("planned", "unchanged"):
        cause = plan.get("refusal") or plan.get("undecided") or {}
        raise faults.Fault(
            409,
            "undecided" if outcome == "undecided" else "refused",
            cause.get("message", "nothing could be done; the plan says why"),
            {"plan": _plan(plan, with_text)},
        )


def question(needed: ConsentRequired, with_text: bool) -> faults.Fault:
    plan, impacts = needed.plan, needed.impacts
    beside: Doc = {"impacts": impacts, "plan": plan and _plan(plan, with_text)}
    if with_text:
        beside["text"] = list(consent.question(plan, impacts))
    return faults.of_error(needed, beside)


def document(
    route: Route, request: falcon.Request, doc: Doc, with_text: bool
) -> Doc:
    if route.gives_plan:
        return _plan(doc, with_text)
    if route.returns in _RUNS:
        return _run(doc, with_text)
    subject = doc["items"] if route.collection else doc
    if route.collection:
        doc = _page(route.collection, request, doc)
    if with_text and route.text:
        return doc | {"text": list(route.text(subject))}
    return doc


def write(response: falcon.Response, doc: Doc, media_type: str = JSON) -> None:
    """Only a plan can be written as text or as a page."""
    if media_type == JSON:
        response.data = json.dumps(doc, separators=(",", ":")).encode()
        return
    response.content_type = f"{media_type}; charset=utf-8"
    if media_type == HTML:
        response.set_header("Content-Security-Policy", _PAGE_POLICY)
        response.text = plan_page.write(doc)
    else:
        response.text = "".join(f"{line}\n" for line in moves.any_plan(doc))


def _plan(doc: Doc, with_text: bool) -> Doc:
    text = {"text": list(moves.any_plan(doc))} if with_text else {}
    run = {"run": _run(doc["run"], with_text)} if doc.get("run") else {}
    return doc | text | run


def _run(doc: Doc, with_text: bool) -> Doc:
    shown = doc | {"at_rest": run_format.at_rest(doc)}
    if with_text:
        shown["text"] = list(runs.run(doc))
    if with_text and "steps" in doc:
        shown["steps"] = [
            step | {"text": runs.step(step, doc["progress"])}
            for step in doc["steps"]
        ]
    return shown


def _page(name: str, request: falcon.Request, page: Doc) -> Doc:
    links = []
    if page["next"] is not None:
        query = urlencode({**request.params, "marker": page["next"]})
        url = f"{faults.root_url(request.env)}{request.path}?{query}"
        links.append({"rel": "next", "href": url})
    rest = {k: v for k, v in page.items() if k not in ("items", "next")}
    return {name: page["items"], "links": links, **rest}
