"""What the owner is told: counts, alerts and a card for each mail. Nothing here writes."""
