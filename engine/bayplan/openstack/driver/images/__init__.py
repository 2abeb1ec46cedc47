"""Finding images, and booting tenants' images without an admin's rights."""
