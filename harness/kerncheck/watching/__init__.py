"""`kerncheck watch`: runs a program as it is, and gathers what its processes say about their kernels."""
