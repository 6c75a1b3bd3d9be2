"""Builds a C++ launcher, with its host code, into a shared library."""
