"""Making a home and keeping it sound: init, doctor and upgrade."""
