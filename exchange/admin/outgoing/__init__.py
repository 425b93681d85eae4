"""Buses, their sources, and what they register and send."""
