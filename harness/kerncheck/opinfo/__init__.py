"""Torch's OpInfo database as a source of cases: its samples are the examples."""
