"""Intents, attempts and leases. All SQL on their tables is here, a function for each transition. The caller commits."""
