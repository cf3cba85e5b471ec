"""Shopdoor and its peers, measured in one run on loopback. `python -m bench` prints the tables of README.md."""
