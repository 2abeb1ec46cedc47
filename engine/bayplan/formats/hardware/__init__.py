"""Cells and devices in documents: of hosts, of requests and of claims."""
