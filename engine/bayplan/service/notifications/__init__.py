"""Nova's notifications coming in, and Bayplan's events going out."""
