"""Notifications and reads of a cloud, made into its current snapshot."""
