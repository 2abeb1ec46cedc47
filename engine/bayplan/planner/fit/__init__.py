"""Whether a server fits a host: host filters, room and order of steps."""
