"""The resource types that the plug-in overrides."""

from typing import Any

from heat.common import exception
from heat.engine.resources.aws.ec2 import instance
from heat.engine.resources.openstack.nova import server
from heat.objects import stack as stack_objects

from bayplan.model.errors import BayplanError
from bayplan.plugins import hints
from bayplan.plugins.heat import stacks
from bayplan.plugins.heat.calls import LINK


class _StrictHintMixin:
    """Adds the strict hint per server, as scaling bypasses the root stack."""

    stack: Any
    context: Any

    def _scheduler_hints(self, *args: Any, **kwargs: Any) -> Any:
        found = super()._scheduler_hints(*args, **kwargs)  # type: ignore[misc]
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
    # The names of two of its properties. They mark a server for `turns`.
    BAYPLAN_FLAVOR, BAYPLAN_ZONE = "flavor", "availability_zone"


class Instance(_StrictHintMixin, instance.Instance):  # type: ignore[misc]
    __doc__ = instance.Instance.__doc__
    BAYPLAN_FLAVOR, BAYPLAN_ZONE = "InstanceType", "AvailabilityZone"
