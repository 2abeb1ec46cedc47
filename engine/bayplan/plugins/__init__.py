"""Code that runs inside Nova and Heat, on the libraries that they have."""
