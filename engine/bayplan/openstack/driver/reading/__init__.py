"""Reading what no notification reports: ports, volumes and server details."""
