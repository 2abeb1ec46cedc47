"""Every call to an OpenStack API."""
