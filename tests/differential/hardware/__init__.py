"""Boots and deletions on one host, put to both the planner and Nova's code.

A case has a snapshot's ``host``, its ``pci_aliases`` and ``boots``. A boot has
a ``flavor``, perhaps ``image`` properties, and ``deletes``, the number of an
earlier boot whose server goes first. Nova's answer is under ``nova``.
"""
