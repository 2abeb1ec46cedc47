"""Options give times in seconds."""

DAY = 86_400
