"""Tracks hosts' NUMA cells and PCI devices, and who has which."""
