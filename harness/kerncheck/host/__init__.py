"""Calls a C++ launcher. With no GPU, a stand-in for the CUDA runtime gives its launches to the emulator.

Start at `stand_in.py`. `runtime.py` has the stand-in's state, and `api/` the functions that the launcher calls.
"""
