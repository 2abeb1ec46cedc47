"""Each member's reserved addresses, persistent disk and attachments."""
