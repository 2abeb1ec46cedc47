"""The steps of a plan, as calls to Nova and its neighbours."""
