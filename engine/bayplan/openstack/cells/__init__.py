"""Reads hosts' NUMA cells and PCI devices from Nova's cell databases."""
