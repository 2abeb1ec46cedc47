"""How the existing servers differ from a manifest."""
