"""Targets that take and return the arrays of Paddle, JAX or NumPy. None is imported until a case asks for it."""
