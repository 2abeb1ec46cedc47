"""Planning Heat's stack operations, and holding their room."""
