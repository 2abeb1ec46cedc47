"""Explains why a request is impossible, and suggests fixes."""
