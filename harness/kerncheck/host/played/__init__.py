"""A GPU for Python code, played by the stand-in runtime. Start at `gpu.py`."""
