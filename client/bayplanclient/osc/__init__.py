"""The `openstack bayplan` commands."""
