"""What is on record for a region, and how it is changed."""
