"""Intents, attempts and leases: one function for each transition. The caller commits."""
