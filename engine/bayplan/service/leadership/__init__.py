"""Elects the engine that leads each region.

The election only decides who should lead, and how soon. What guarantees that
only one engine can commit is the epoch, in store/region.py.
"""
