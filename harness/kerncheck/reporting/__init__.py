"""Results as files for people and for CI systems."""
