"""Plans, audits and snapshots, each as one page that needs nothing else.

Python decides what there is to say, as a Scene. The scripts only draw it.
"""
