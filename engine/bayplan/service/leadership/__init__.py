"""Which engine leads a region.

All of this is about who should lead, and how soon. That only one can commit
is the work of the epoch alone, in store/region.py.
"""
