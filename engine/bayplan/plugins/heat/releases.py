"""What the plug-in needs of Heat, and what it does on one that lacks it."""

import contextlib
import functools
import importlib
import inspect
from typing import Any

from bayplan.model.heat_names import RULE_RESOURCE, RULES_KEY

_NOVA = "heat.engine.resources.openstack.nova.server"
_AWS = "heat.engine.resources.aws.ec2.instance"
# Heat's internals, each with the parameters that the plug-in names. A class
# keeps its own as attributes. Every Heat from 22 (2024.1) to 27 has them.
_NEEDED = {
    "heat.engine.api:format_stack_preview": "",
    "heat.engine.check_resource:CheckResource": "input_data rpc_client",
    "heat.engine.check_resource:CheckResource.check": (
        "cnxt resource_data is_update rsrc stack"
    ),
    "heat.engine.environment:Environment.user_env_as_dict": "",
    "heat.engine.stack:Stack": (
        "action convergence current_traversal owner_id status tenant_id"
    ),
    "heat.engine.stack:Stack.converge_stack": (
        "template action new_stack pre_converge"
    ),
    "heat.engine.stack:Stack.path_in_stack": "",
    "heat.engine.stack:Stack.root_stack_id": "",
    "heat.engine.stack:Stack.state_set": "action status reason",
    "heat.engine.stack:Stack.timeout_secs": "",
    "heat.engine.sync_point:serialize_input_data": "",
    "heat.engine.template:Template.load": "",
    "heat.engine.update:StackUpdate": "existing_stack new_stack",
    "heat.engine.update:StackUpdate.preview": "",
    "heat.objects.resource:Resource.get_all_active_by_stack": "",
    "heat.objects.stack:Stack.get_all_by_root_owner_id": "",
    "heat.objects.stack:Stack.get_by_id": "",
    "heat.rpc.worker_client:WorkerClient.check_resource": "data converge",
    f"{_NOVA}:Server._scheduler_hints": "",
    f"{_AWS}:Instance._scheduler_hints": "",
}
# By type: its class, and the property that becomes the server's metadata.
_SERVERS = {
    "OS::Nova::Server": (f"{_NOVA}:Server", "metadata"),
    "AWS::EC2::Instance": (f"{_AWS}:Instance", "Tags"),
}


def check() -> None:
    """Raise if this Heat is not one that the plug-in understands."""
    for name, parameters in _NEEDED.items():
        short = name.partition(":")[2]
        try:
            found = inspect.signature(_find(name)).parameters
        except AttributeError:
            raise LookupError(f"it has no {short}") from None
        if lacking := [p for p in parameters.split() if p not in found]:
            raise LookupError(f"{short} lacks {', '.join(lacking)}")


def refusing_rules(cause: str) -> dict[str, type]:
    """Return resource types that are Heat's own, but refuse any rule.

    They use only Heat's public interface for plug-ins. If even that has
    changed, a type is left out.
    """
    refusal = f"This stack has placement rules, and {cause}"
    found = {}
    with contextlib.suppress(Exception):
        found[RULE_RESOURCE] = _refused_rule(cause, refusal)
    for name, (base, metadata) in _SERVERS.items():
        with contextlib.suppress(Exception):
            found[name] = _refusing_server(_find(base), metadata, refusal)
    return found


def _refused_rule(cause: str, refusal: str) -> type:
    from heat.engine import support

    from bayplan.plugins.heat import rule

    class Rule(rule.Rule):
        __doc__ = rule.Rule.__doc__
        # Heat's API shows this, which is how bayplan-status finds out.
        support_status = support.SupportStatus(support.UNSUPPORTED, cause)

        def validate(self) -> str:
            return refusal

    return Rule


def _refusing_server(base: Any, metadata: str, refusal: str) -> type:
    def validate(self: Any) -> Any:
        return base.validate(self) or (
            refusal if RULES_KEY in str(self.properties[metadata]) else None
        )

    members = {"validate": validate, "__doc__": base.__doc__}
    return type(base.__name__, (base,), members)


def _find(name: str) -> Any:
    module, _, path = name.partition(":")
    found = importlib.import_module(module)
    return functools.reduce(getattr, path.split("."), found)
