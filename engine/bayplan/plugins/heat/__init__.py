"""Heat's plug-in. A file in its plugin_dirs imports `resource_mapping`."""

from bayplan.model.stack import RULE_RESOURCE
from bayplan.plugins.heat import operations, resources


def resource_mapping() -> dict[str, type]:
    operations.intercept()
    return {
        RULE_RESOURCE: resources.Rule,
        "OS::Nova::Server": resources.Server,
        "AWS::EC2::Instance": resources.Instance,
    }
