"""Plans, audits and snapshots, each as one page that needs nothing else.

Python builds a ViewModel with all the content. The scripts only draw it.
"""
