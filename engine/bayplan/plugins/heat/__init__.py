"""Heat's plug-in. A file in its plugin_dirs imports `resource_mapping`."""

from oslo_log import log

from bayplan.model.heat_names import RULE_RESOURCE
from bayplan.plugins.heat import releases

LOG = log.getLogger(__name__)


def resource_mapping() -> dict[str, type]:
    """Never raises, since that would stop Heat from starting."""
    try:
        releases.check()
        from bayplan.plugins.heat import operations, resources, rule

        operations.intercept()
    except Exception as error:
        cause = f"Bayplan's plug-in does not support this Heat: {error}"
        LOG.error("%s. No stack is planned, and rules are refused.", cause)
        return releases.refusing_rules(cause)
    return {
        RULE_RESOURCE: rule.Rule,
        "OS::Nova::Server": resources.Server,
        "AWS::EC2::Instance": resources.Instance,
    }
