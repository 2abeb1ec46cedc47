"""Plans Heat stacks by translating them into deployments."""
