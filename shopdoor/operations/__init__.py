"""What an owner does with a shop: set it up, watch it, explain its mail and look after its data."""
