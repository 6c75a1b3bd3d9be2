"""PTX in, a checked execution on the CPU out. It knows no case and no check."""
