"""Turns Python and LLVM text into machine code, with no C compiler."""
