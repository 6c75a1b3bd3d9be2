"""A GPU for Python code, played by the stand-in runtime: `torch.cuda`, streams, graphs and extensions. Start at `gpu.py`."""
