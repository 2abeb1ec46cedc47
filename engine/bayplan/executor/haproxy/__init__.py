"""HAProxy's configuration, and its delivery to load balancer guests."""
