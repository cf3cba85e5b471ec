"""Customer accounts for a small shop, with a sender that never retries blindly."""
