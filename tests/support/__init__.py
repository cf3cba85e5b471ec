"""Real servers on loopback, which relay nowhere, and the helpers that drive a shop."""
