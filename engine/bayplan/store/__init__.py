"""What must survive a restart, in SQLite or MariaDB."""
