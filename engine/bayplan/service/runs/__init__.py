"""Carrying plans out, step by step."""
