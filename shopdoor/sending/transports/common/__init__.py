"""What the transports share."""
