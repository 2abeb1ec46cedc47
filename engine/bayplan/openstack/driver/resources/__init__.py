"""The steps that act on ports, volumes and other attachments."""
