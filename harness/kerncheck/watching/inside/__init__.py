"""What runs in the watched program's own processes."""
