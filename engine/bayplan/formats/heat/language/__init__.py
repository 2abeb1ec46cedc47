"""The template language: syntax, parameters and functions."""
