"""The owner's data, in and out: import, export, erasing and backups."""
