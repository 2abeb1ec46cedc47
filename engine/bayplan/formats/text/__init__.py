"""Documents as text for a terminal, rendered from their JSON alone."""
