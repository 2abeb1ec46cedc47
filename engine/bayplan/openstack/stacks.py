"""Reads every project's stacks from Heat.

Heat's stock policy denies `global_index` to everyone, but an admin's ordinary
list has all projects' stacks, and an admin may read each of them.
"""

import itertools
from collections.abc import Collection, Iterable, Iterator

from openstack.connection import Connection

from bayplan.model.errors import Unavailable
from bayplan.openstack.api import PAGE_SIZE, Api, Json, segment
from bayplan.tracker.source import ListedStack, StackResource

# So many ids fit in a URL.
_IDS = 50
# Heat lowers this to its max_nested_stack_depth.
_DEPTH = 1000


class HeatStacks:
    def __init__(self, connection: Connection) -> None:
        self._heat = Api(connection, "orchestration", "Heat")

    def exists(self) -> bool:
        return self._heat.exists()

    def stacks(self) -> list[ListedStack]:
        rows = self._heat.listing(
            "/stacks",
            "stacks",
            show_nested=True,
            show_hidden=True,
            limit=PAGE_SIZE,
        )
        with self._heat.parsing():
            return list(_roots(rows))

    def some(self, ids: Collection[str]) -> list[ListedStack]:
        found, left = list[ListedStack](), iter(ids)
        while batch := list(itertools.islice(left, _IDS)):
            body = self._heat.get(
                "/stacks", id=batch, show_deleted=True, show_hidden=True
            )
            with self._heat.parsing():
                found += _roots(body["stacks"])
        return found

    def bundle(self, stack: ListedStack) -> Json:
        parts = "template", "files", "environment"
        found = {p: self._heat.get(f"{_path(stack)}/{p}") for p in parts}
        return {"name": stack.name, **found}

    def resources(self, stack: ListedStack) -> list[StackResource]:
        body = self._heat.get(f"{_path(stack)}/resources", nested_depth=_DEPTH)
        with self._heat.parsing():
            rows: dict[str, list[Json]] = {}
            for row in body["resources"]:
                rows.setdefault(_linked(row, "stack"), []).append(row)
            return list(_below(rows, stack.id, ""))


def _path(stack: ListedStack) -> str:
    return f"/stacks/{segment(stack.name)}/{segment(stack.id)}"


def _roots(listed: Iterable[Json]) -> Iterator[ListedStack]:
    children: dict[str | None, list[Json]] = {}
    for row in listed:
        if "project" not in row:
            raise Unavailable(
                "Heat shows Bayplan's user only its own project's stacks: it "
                "needs the admin role in Keystone's admin project"
            )
        children.setdefault(row["parent"], []).append(row)

    def states(row: Json) -> Iterator[tuple[str, str, str]]:
        changed = row["updated_time"] or row["creation_time"]
        yield row["id"], row["stack_status"], changed
        for child in children.get(row["id"], ()):
            yield from states(child)

    for row in children.get(None, ()):
        own, *nested = states(row)
        action, _, status = row["stack_status"].partition("_")
        yield ListedStack(
            row["id"],
            row["stack_name"],
            row["project"],
            action,
            status,
            own[2],
            hash(frozenset(nested)),
        )


def _below(
    rows: dict[str, list[Json]], stack_id: str, prefix: str
) -> Iterator[StackResource]:
    for row in sorted(
        rows.pop(stack_id, ()),
        key=lambda r: (r["creation_time"] or "", r["resource_name"]),
    ):
        path = prefix + row["resource_name"]
        yield StackResource(
            path, row["resource_type"], row["physical_resource_id"]
        )
        yield from _below(rows, _linked(row, "nested"), f"{path}/")


def _linked(row: Json, relation: str) -> str:
    """Return the id of the stack that a link leads to, if there is one."""
    links = (each["href"] for each in row["links"] if each["rel"] == relation)
    return str(next(links, "")).rpartition("/")[2]
