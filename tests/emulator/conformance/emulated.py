"""Runs a form on the CPU back end, with no compiler in between."""

from pathlib import Path

import numpy as np

from kerncheck.compile.kernel import Geometry, Kernel, Resources, Source
from kerncheck.emulator.emulator import EmulatorSettings, emulate
from kerncheck.launch import Launch, Region
from tests.emulator.conformance import matrix_forms, warpgroup_forms
from tests.emulator.conformance.forms import BLOCK, GRID, HEADER, kernel_text
from tests.emulator.conformance.inputs import THREADS, operands


def kernel_of(ptx, name="k", arch="sm_90"):
    path = Path("k.ptx")
    return Kernel(Source(path, form="ptx"), name, name, arch, ptx, path, (), Resources(0, 0, 0, None), "", frozenset())


def emulated(form):
    arrays = operands(form.operands), np.zeros((THREADS, 2), np.uint64), np.zeros((THREADS, 4), np.uint64)
    return _results(kernel_of(HEADER + kernel_text("k", form)), GRID, BLOCK, arrays)


def emulated_matrices(form, arch="sm_90"):
    given = matrix_forms.operands(form)
    kernel = kernel_of(matrix_forms.HEADER + matrix_forms.kernel_text("k", form), arch=arch)
    return _results(kernel, len(given), 32, (given, np.zeros((len(given), matrix_forms.RESULTS, 32), np.uint64)))


def emulated_product(form):
    arrays = warpgroup_forms.operands(form)
    return warpgroup_forms.from_fragments(
        form, _results(kernel_of(warpgroup_forms.kernel_text(form)), len(arrays[0]), 128, arrays)
    )


def _results(kernel, grid, block, arrays):
    arguments = tuple(array.ctypes.data.to_bytes(8, "little") for array in arrays)
    launch = Launch(kernel, Geometry((grid, 1, 1), (block, 1, 1)), arguments)
    outcome = emulate(
        launch, [Region("array", array.ctypes.data, array.nbytes) for array in arrays], EmulatorSettings()
    )
    assert not outcome.observations
    return arrays[1]
