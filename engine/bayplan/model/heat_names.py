"""Names in templates that both the engine and Heat's plug-in know."""

# A server joins the operator's rules by naming them under this metadata key.
RULES_KEY = "bayplan:rules"
RULE_RESOURCE = "OS::Bayplan::Rule"
