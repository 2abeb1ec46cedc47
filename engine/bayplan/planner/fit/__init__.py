"""Whether a server fits a host: host filters and free capacity."""
