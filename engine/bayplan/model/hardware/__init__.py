"""NUMA cells, pages and PCI devices, and how Nova fits a server into them.

These are facts about Nova, so the searches and the verifier both use them.
"""
