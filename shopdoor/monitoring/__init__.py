"""What the owner is told: counts, alerts and explanations. Nothing here writes."""
