"""Drafts a case from source code, and marks what it had to guess. It runs none of that code."""
