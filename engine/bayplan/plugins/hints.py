"""The scheduler hints that pass from Heat's plug-in to Nova's filter."""

# The server is under Bayplan's rules, and is not to be placed without it.
STRICT = "bayplan_strict"
OF_HEAT = ("heat_root_stack_id", "heat_path_in_stack", "heat_resource_name")
