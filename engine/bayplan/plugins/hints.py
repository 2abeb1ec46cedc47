"""The scheduler hints that Heat's plug-in and runs give Nova's filter."""

# The server is under Bayplan's rules, and is not to be placed without it.
STRICT = "bayplan_strict"
# The step of a run that boots the server without naming its host.
STEP = "bayplan_step"
OF_HEAT = ("heat_root_stack_id", "heat_path_in_stack", "heat_resource_name")
