"""The scheduler and the memory checks.

These modules are never run by Python. `native.translate` compiles them, and its docstring says what they may contain.
"""
