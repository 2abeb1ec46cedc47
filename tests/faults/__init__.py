"""Real engines under traffic and faults. See doc/source/faults.rst."""
