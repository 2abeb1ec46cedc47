"""The steps that act on servers."""
