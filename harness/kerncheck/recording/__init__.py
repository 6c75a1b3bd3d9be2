"""Turns a real run into case files."""
