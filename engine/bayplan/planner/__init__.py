"""A snapshot and a request in, a plan out. No I/O, options or clock."""
