"""Runs a kernel's PTX on the CPU and checks every access. It knows no case and no check. Start at `emulator.py`.

`ptx` parses the text, and `program` turns a kernel into a table of steps. `isa` writes a handler for each form of
instruction, `runtime` schedules warps and checks accesses, and `native` compiles both to machine code.
"""
