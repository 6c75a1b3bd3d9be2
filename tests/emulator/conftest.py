import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from kerncheck.compile import cache
from kerncheck.compile.arguments import Pointer, pack
from kerncheck.compile.build import build
from kerncheck.compile.kernel import Geometry, Kernel, Source
from kerncheck.emulator.emulator import EmulatorSettings, emulate, tensor_map
from kerncheck.launch import KernelError, Launch, Region, TiledTensor

SAMPLES = Path(__file__).parent / "samples"


def _dim3(size):
    return (*size, 1, 1)[:3] if isinstance(size, tuple) else (size, 1, 1)


@dataclass
class Tiled:
    """An array that a kernel takes as a tensor map. `box` and `steps` are in the array's order of dimensions."""

    array: np.ndarray
    box: tuple
    swizzle: int = 0
    fills_nan: bool = False
    steps: tuple = ()
    element: str = ""
    shape: tuple = ()

    def encoded(self):
        array = self.array
        element = self.element or f"{array.dtype.kind.replace('i', 's')}{8 * array.itemsize}"
        sizes, steps = self.shape or array.shape, self.steps or (1,) * array.ndim
        order = (sizes, array.strides[:-1], self.box, steps)
        return tensor_map(
            TiledTensor(array.ctypes.data, element, *(each[::-1] for each in order), self.swizzle, self.fills_nan)
        )


@dataclass
class Launcher:
    """Launches a kernel on numpy arrays, which become regions named by keyword. Other keywords are its scalars."""

    kernel: Kernel

    def __call__(
        self, grid, block, *, shared=0, cooperative=False, cluster=None, settings=None, regions=None, **arguments
    ):
        arrays = {name: value.array if isinstance(value, Tiled) else value for name, value in arguments.items()}
        arrays = {name: value for name, value in arrays.items() if isinstance(value, np.ndarray)}
        values = [_value(value) for value in arguments.values()]
        regions = regions or [Region(name, array.ctypes.data, array.nbytes) for name, array in arrays.items()]
        geometry = Geometry(_dim3(grid), _dim3(block), shared, cooperative, cluster and _dim3(cluster))
        return emulate(
            Launch(self.kernel, geometry, pack(self.kernel, values)), regions, settings or EmulatorSettings()
        )


def _value(argument):
    if isinstance(argument, Tiled):
        return argument.encoded()
    return Pointer(argument.ctypes.data) if isinstance(argument, np.ndarray) else argument


def sample(name):
    """A kernel's text, and the line of each `CASE("name")` in it, which is the value of `which` that chooses it."""
    text = (SAMPLES / name).read_text()
    lines = enumerate(text.splitlines(), 1)
    return text, {case: number for number, line in lines for case in re.findall(r'CASE\("(.*?)"\)', line)}


def found(launcher, *geometry, **arguments):
    """What a launch observes, whether or not that stops it."""
    try:
        return list(launcher(*geometry, **arguments).observations)
    except KernelError as error:
        return [error.observation]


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
