"""Heat's resource types, and what each means for placement."""
