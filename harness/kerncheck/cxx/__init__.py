"""Reads C++ as it is written, with no compiler."""
