"""Seeded requests and moves, put to both Bayplan and the lab's Nova.

What Bayplan plans, Nova must do at the first try. What Bayplan refuses, Nova
must refuse too. Nova runs without Bayplan's filter.
"""
