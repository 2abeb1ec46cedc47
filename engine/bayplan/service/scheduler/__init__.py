"""The answers to Nova's scheduler filter."""
