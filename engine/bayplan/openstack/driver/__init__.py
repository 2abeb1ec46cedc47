"""Performs a plan's steps through Nova, Neutron, Cinder and Glance."""
