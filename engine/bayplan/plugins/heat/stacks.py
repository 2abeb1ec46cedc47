"""What the engine needs to know of a stack."""

import json
from collections.abc import Iterator
from typing import Any

from heat.engine import template as heat_template
from heat.objects import resource as resource_objects
from heat.objects import stack as stack_objects

from bayplan.client import Doc
from bayplan.model.heat_names import RULE_RESOURCE, RULES_KEY

_CACHE_SIZE = 1000
_has_rules_cache: dict[int, bool] = {}


def bundle(template: Any, name: str) -> Doc:
    return {
        "name": name,
        "template": template.t,
        "files": dict(template.files or {}),
        "environment": template.env.user_env_as_dict(),
    }


def creation(stack: Any, template: Any) -> Doc:
    """Return the arguments with which to ask about a new stack."""
    return {
        "stack": bundle(template, stack.name),
        "name": stack.name,
        "project": stack.tenant_id,
        "roles": list(stack.context.roles or ()),
    }


def update(stack: Any, template: Any) -> Doc:
    resource_list = ResourceList(stack)
    removed = {"removed": resource_list.removed}
    return creation(stack, template) | {
        "stack": bundle(template, stack.name) | removed,
        "previous": bundle(stack.t, stack.name) | removed,
        "resources": resource_list.ids,
        "failed": resource_list.failed,
        "unhealthy": resource_list.unhealthy,
    }


def has_rules(template: Any) -> bool:
    """Search the template's text for rules, as the engine may be down."""
    text = json.dumps(bundle(template, ""), default=str)
    return RULE_RESOURCE in text or RULES_KEY in text


def stored_has_rules(context: Any, template_id: int) -> bool:
    """A cached `has_rules`, since each server asks about its root stack."""
    if (answer := _has_rules_cache.get(template_id)) is None:
        if len(_has_rules_cache) >= _CACHE_SIZE:
            _has_rules_cache.clear()
        stored = heat_template.Template.load(context, template_id)
        answer = _has_rules_cache[template_id] = has_rules(stored)
    return answer


class ResourceList:
    """The resources that a root stack has, by path."""

    def __init__(self, stack: Any) -> None:
        self.ids: dict[str, str] = {}
        self.failed: list[str] = []
        self.unhealthy: list[str] = []
        # The members that resource groups have been told to leave out.
        self.removed: dict[str, list[str]] = {}
        nested = list(
            stack_objects.Stack.get_all_by_root_owner_id(
                stack.context, stack.id
            )
        )
        # Whether Heat replaces these nested stacks depends on their contents.
        unhealthy_stacks = {
            each.id
            for each in nested
            if (each.action, each.status) == ("CHECK", "FAILED")
        }
        for path, row in _resources(stack, nested):
            if row.physical_resource_id:
                self.ids[path] = row.physical_resource_id
            if row.status == "FAILED":
                checked = (
                    row.action == "CHECK"
                    and row.physical_resource_id not in unhealthy_stacks
                )
                (self.unhealthy if checked else self.failed).append(path)
            for datum in row.data or ():
                if datum.key == "name_blacklist" and datum.value:
                    self.removed[path] = datum.value.split(",")


def _resources(root: Any, stacks: list[Any]) -> Iterator[tuple[str, Any]]:
    prefixes = {root.id: ""}
    # Each comes after its parent.
    for nested in stacks:
        if nested.owner_id in prefixes and not nested.backup:
            prefixes[nested.id] = (
                f"{prefixes[nested.owner_id]}{nested.parent_resource_name}/"
            )
    for stack_id, prefix in prefixes.items():
        rows = resource_objects.Resource.get_all_active_by_stack(
            root.context, stack_id
        )
        # Oldest first, as Heat sorts a group. A replacement is newer than its
        # original, and takes its path.
        for row in sorted(
            rows.values(), key=lambda r: (str(r.created_at), r.name, r.id)
        ):
            yield prefix + row.name, row
