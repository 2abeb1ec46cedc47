"""Plans each member's reserved ports, persistent disk and attachments."""
