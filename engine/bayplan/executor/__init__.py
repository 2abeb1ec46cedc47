"""The logic of a run: journal, rollback and the driver's interface."""
