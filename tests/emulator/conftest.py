import hashlib
from dataclasses import dataclass

import numpy as np
import pytest

from kerncheck.compile import cache
from kerncheck.compile.arguments import Pointer, pack
from kerncheck.compile.build import build
from kerncheck.compile.kernel import Geometry, Kernel, Source
from kerncheck.emulator.emulator import EmulatorSettings, emulate
from kerncheck.launch import Launch, Region


def _dim3(size):
    return (*size, 1, 1)[:3] if isinstance(size, tuple) else (size, 1, 1)


@dataclass
class Launcher:
    """Launches a kernel on numpy arrays, which become regions named by keyword. Other keywords are its scalars."""

    kernel: Kernel

    def __call__(self, grid, block, *, shared=0, cooperative=False, settings=None, regions=None, **arguments):
        arrays = {name: value for name, value in arguments.items() if isinstance(value, np.ndarray)}
        values = [Pointer(value.ctypes.data) if name in arrays else value for name, value in arguments.items()]
        regions = regions or [Region(name, array.ctypes.data, array.nbytes) for name, array in arrays.items()]
        geometry = Geometry(_dim3(grid), _dim3(block), shared, cooperative)
        return emulate(
            Launch(self.kernel, geometry, pack(self.kernel, values)), regions, settings or EmulatorSettings()
        )


@pytest.fixture(scope="session")
def cuda():
    """Builds the kernel `k` from text, as the file `k.cu`. Line 1 is the first line that is not empty."""

    def compile_text(text, *options, name="k", arch="sm_90", form="cuda"):
        folder = cache.folder() / "test-sources" / hashlib.sha256(text.encode()).hexdigest()[:16]
        path = folder / ("k.cu" if form == "cuda" else "k.ptx")
        if not path.exists():
            folder.mkdir(parents=True, exist_ok=True)
            path.write_text(text.lstrip("\n"))
        return Launcher(build(Source(path, options, form=form), name, arch))

    return compile_text
