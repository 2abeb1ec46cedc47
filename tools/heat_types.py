"""Write the table of Heat's resource types that templates are checked with.

Run it with the Python of each supported Heat, the newest release last. It adds
to the table, so that whatever any of the releases accepts is allowed. Only
names, types and limits are taken from Heat, and none of its text.
"""

import json
from pathlib import Path

from heat.engine import (
    clients,
    constraints,
    plugin_manager,
    properties,
    resource,
    support,
)
from heat.engine.resources.openstack.heat import none_resource

_TABLE = (
    Path(__file__).parents[1]
    / "engine/bayplan/formats/heat/resources/catalog.json"
)
_LIMITS = "allowed", "immutable", "range", "required", "unimplemented"


def described(schemas):
    return {
        key: of_property(properties.Schema.from_legacy(schemas[key]))
        for key in schemas
    }


def of_property(schema):
    found = {
        "type": "any" if schema.allow_conversion else schema.type.lower(),
        "required": schema.required and schema.default is None,
        "updatable": schema.update_allowed,
        "immutable": schema.immutable,
        "unimplemented": not schema.implemented,
        "former": schema.support_status.status
        in (support.HIDDEN, support.DEPRECATED),
        "keys": schema.schema and described(schema.schema),
    }
    found = {key: value for key, value in found.items() if value}
    if schema.default is not None:
        found["default"] = schema.default
    for each in schema.constraints:
        if isinstance(each, constraints.AllowedValues):
            found["allowed"] = sorted(each.allowed, key=str)
        elif type(each) is constraints.Range:
            found["range"] = {"min": each.min, "max": each.max}
    return found


def of_type(cls):
    if issubclass(cls, none_resource.NoneResource):
        return {}
    found = {
        "properties": described(cls.properties_schema),
        "update_policy": described(cls.update_policy_schema),
        "snapshots": hasattr(cls, "handle_snapshot_delete"),
    }
    if cls.get_attribute is resource.Resource.get_attribute:
        found["attributes"] = sorted({"show", *cls.attributes_schema})
    return found


def merged_schemas(old, new):
    both = {key: merged(old[key], new[key]) for key in old.keys() & new}
    return old | new | both


def merged(old, new):
    """Keep a type's or property's limits only where both releases have one."""
    found = dict(new)
    for key in _LIMITS:
        if key not in old:
            found.pop(key, None)
    for key in found.keys() & old.keys():
        if key in ("allowed", "attributes"):
            found[key] = sorted({*old[key], *new[key]}, key=str)
        elif key in ("properties", "update_policy", "keys"):
            found[key] = merged_schemas(old[key], new[key])
    return found


def main(path):
    clients.initialise()
    modules = plugin_manager.PluginManager("heat.engine.resources")
    types = plugin_manager.PluginMapping(["resource"]).load_all(modules)
    table = merged_schemas(
        json.loads(path.read_text()) if path.exists() else {},
        {name: of_type(cls) for name, cls in types},
    )
    lines = (
        f'"{name}":' + json.dumps(each, sort_keys=True, separators=",:")
        for name, each in sorted(table.items())
    )
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main(_TABLE)
