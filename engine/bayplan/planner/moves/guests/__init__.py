"""The parts of the search that only servers with cells or devices need."""
