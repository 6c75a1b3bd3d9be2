"""Finds out what works on this machine by trying it, each part in a process of its own."""
