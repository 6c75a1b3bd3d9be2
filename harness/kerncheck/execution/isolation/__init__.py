"""Keeps what a target changes in its process from the reference."""
