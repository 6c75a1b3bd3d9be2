"""Benchmarks. They import the bundled kernels and references by their file names, as those import each other."""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

sys.path[:0] = [str(ROOT / "kernels"), str(ROOT / "cases")]
