"""Compares a deployment's existing servers with its manifest."""
