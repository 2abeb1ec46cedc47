"""The search for hosts, and for one safe order of the changes."""
