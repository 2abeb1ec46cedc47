"""Real engines under faults. See doc/source/contributor/testing.rst."""
