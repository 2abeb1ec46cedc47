"""The resource type that the plug-in adds to Heat."""

from typing import Any, ClassVar

from heat.engine import constraints, properties, resource

_Schema = properties.Schema


class Rule(resource.Resource):  # type: ignore[misc]
    """A rule for where servers are placed, kept by Bayplan.

    It is read from the template beforehand, and creates nothing.
    """

    properties_schema: ClassVar[dict[str, Any]] = {
        "type": _Schema(
            _Schema.STRING,
            "affinity, anti-affinity, quorum, spread, exclusive or apart.",
            required=True,
            update_allowed=True,
        ),
        "members": _Schema(
            _Schema.LIST,
            "Servers, groups or nested stacks, by get_resource or by path.",
            required=True,
            update_allowed=True,
        ),
        "level": _Schema(
            _Schema.STRING,
            "host, zone, or another level of the cloud's topology.",
            default="host",
            update_allowed=True,
        ),
        "soft": _Schema(
            _Schema.BOOLEAN,
            "Keep the rule only as far as possible.",
            default=False,
            update_allowed=True,
        ),
        "max": _Schema(
            _Schema.INTEGER,
            "For anti-affinity: how many members may share a domain.",
            constraints=[constraints.Range(min=1)],
            update_allowed=True,
        ),
        "max_skew": _Schema(
            _Schema.INTEGER,
            "For spread: by how many members two domains may differ.",
            constraints=[constraints.Range(min=0)],
            update_allowed=True,
        ),
    }

    def handle_update(self, *changes: Any) -> None:
        """The engine has had the new rule since before the update began."""
