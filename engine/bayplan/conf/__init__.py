"""The options of bayplan.conf."""
