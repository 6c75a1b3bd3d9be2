"""A kernel that is ready to launch. Assembling one takes up to seconds, so the compile cache keeps the outcome."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import TypeVar

import numpy as np

from kerncheck.compile import cache
from kerncheck.compile.kernel import Kernel
from kerncheck.emulator.isa.handlers import emulator_digest, link
from kerncheck.emulator.native import jit
from kerncheck.emulator.program.assemble import COLUMNS, GlobalAccesses, Steps, assemble, global_accesses
from kerncheck.emulator.program.coverage import BlockMap
from kerncheck.emulator.program.lines import Lines
from kerncheck.emulator.program.names import Storage
from kerncheck.emulator.program.ops import Unrunnable, Uses
from kerncheck.emulator.program.origins import Origins
from kerncheck.emulator.ptx import parser
from kerncheck.emulator.ptx.syntax import PtxVariable
from kerncheck.errors import UnsupportedError
from kerncheck.phases import Phase, during

T = TypeVar("T")

parse = lru_cache(maxsize=8)(parser.parse)


class Program:
    """Raises `UnsupportedError`, with the instruction and its line. `storages` holds its source's variables."""

    def __init__(self, kernel: Kernel, storages: dict[PtxVariable, Storage], probes: bool) -> None:
        if kernel.ptx is None:
            raise UnsupportedError(f"the CPU back end needs PTX, and {kernel.source.path.name} holds only machine code")
        self._kernel, self._storages, self._probes = replace(kernel), storages, probes  # a copy, so that it can die
        self._key = emulator_digest(), cache.digest(ascii(kernel.ptx).encode()), kernel.symbol, kernel.arch, probes
        self._accesses: dict[Origins, GlobalAccesses] = {}
        kept = cache.kept(self._key, self._steps_to_keep)
        self.steps = kept or self._assembled[0]
        self.lines = Lines(self._kernel, self.steps.files)
        self._is_kept = kept is not None
        routines = self.steps.routines
        link({each.name: each.module for each in routines})
        addresses = [(jit.address(name), jit.address(helper) if helper else 0) for name, helper, _ in routines]
        self.table = self.steps.table.copy()  # with this process's addresses
        self.table[:, [COLUMNS["handler"], COLUMNS["helper"]]] = np.array(addresses)[self.table[:, COLUMNS["handler"]]]

    @property
    def uses(self) -> Uses:
        """With an op for each step. Only a launch that has something to tell needs them."""
        return self._assembled[1]

    def accesses(self, pointers: Origins) -> GlobalAccesses:
        if pointers not in self._accesses:
            self._accesses[pointers] = self._derived(sorted(pointers), lambda: global_accesses(self.uses, pointers))
        return self._accesses[pointers]

    @cached_property
    def block_map(self) -> BlockMap:
        kernel = self._kernel
        inputs = kernel.name, kernel.source.path, kernel.source.form, sorted(kernel.files)
        return self._derived(inputs, lambda: BlockMap(kernel, self.steps, self.uses))

    def _derived(self, inputs: object, make: Callable[[], T]) -> T:
        return cache.kept((self._key, inputs), make) if self._is_kept else make()

    def _steps_to_keep(self) -> Steps | None:
        """None if they hold the address of a `__device__` or `__constant__` variable, which is this process's."""
        steps = self._assembled[0]
        return None if steps.layout.has_storages else replace(steps, layout=replace(steps.layout, storages={}))

    @cached_property
    def _assembled(self) -> tuple[Steps, Uses]:
        kernel = self._kernel
        with during(Phase.COMPILE):
            module = parse(kernel.ptx)
            function = module.functions.get(kernel.symbol)
            if not function or not function.is_kernel or not function.body:
                raise UnsupportedError(f"the PTX of {kernel.source.path.name} does not define {kernel.name}")
            try:
                return assemble(module, function, self._storages, kernel.arch, self._probes)
            except Unrunnable as error:
                line = Lines(kernel, module.files).of(error.source)
                raise UnsupportedError(f"{line}: the CPU back end cannot run {error.what}") from None
