"""The resource types that the plug-in adds to Heat, or overrides."""

from typing import Any, ClassVar

from heat.common import exception
from heat.engine import constraints, properties, resource
from heat.engine.resources.aws.ec2 import instance
from heat.engine.resources.openstack.nova import server
from heat.objects import stack as stack_objects

from bayplan.model.errors import BayplanError
from bayplan.plugins import hints
from bayplan.plugins.heat import stacks
from bayplan.plugins.heat.reports import LINK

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


class _StrictHintMixin:
    """Adds the strict hint per server, as scaling bypasses the root stack."""

    stack: Any
    context: Any

    def _scheduler_hints(self, given: Any) -> Any:
        found = super()._scheduler_hints(given)  # type: ignore[misc]
        root = stack_objects.Stack.get_by_id(
            self.context, self.stack.root_stack_id(), eager_load=False
        )
        if not stacks.stored_has_rules(self.context, root.raw_template_id):
            return found
        if root.action == "ROLLBACK" and root.status == "IN_PROGRESS":
            return found
        try:
            LINK.call(lambda engine, context: engine.get_status(context))
        except BayplanError:
            raise exception.Error(
                "This stack has placement rules, and Bayplan is not answering"
            ) from None
        return {**(found or {}), hints.STRICT: "true"}


class Server(_StrictHintMixin, server.Server):  # type: ignore[misc]
    __doc__ = server.Server.__doc__


class Instance(_StrictHintMixin, instance.Instance):  # type: ignore[misc]
    __doc__ = instance.Instance.__doc__
