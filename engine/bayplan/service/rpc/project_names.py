"""Gives a reply the names of its projects, beside their ids."""

from collections.abc import Callable, Collection, Mapping

from bayplan.formats import Doc

# The lists whose items have a project of their own.
_LISTS = "items", "steps", "stranded", "dependents", "consumers", "violations"


def added(
    doc: Doc, look_up: Callable[[Collection[str]], Mapping[str, str]]
) -> Doc:
    """Return a copy that has `project_name` wherever the name is known."""
    # A deployment's plan is the same document in a reply, in an event and
    # offline. Its caller has named the project.
    if "outcome" in doc and doc.get("deployment"):
        return doc
    lists = {key: doc[key] for key in _LISTS if doc.get(key)}
    parts = [doc, *(item for items in lists.values() for item in items)]
    ids = set(filter(None, map(_project, parts)))
    if not (names := look_up(ids) if ids else {}):
        return doc

    def named(part: Doc) -> Doc:
        name = names.get(_project(part) or "")
        return part | {"project_name": name} if name else part

    return named(doc) | {k: list(map(named, v)) for k, v in lists.items()}


def _project(part: object) -> str | None:
    return part.get("project") if isinstance(part, dict) else None
