"""The commands: bayplan, bayplan-engine and bayplan-manage."""
