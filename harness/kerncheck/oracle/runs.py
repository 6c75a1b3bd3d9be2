"""Every run of the reference at one example. Each is made when it is first needed, and all outputs share it."""

from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from kerncheck.errors import is_out_of_memory
from kerncheck.oracle.bounds import Expected
from kerncheck.oracle.formats import FLOAT32, FLOAT64
from kerncheck.oracle.precision import StepFormats
from kerncheck.oracle.reference import CleanRun, WideReference
from kerncheck.oracle.spread import Spread
from kerncheck.oracle.widening import Widening


class Runs:
    def __init__(self, reference: WideReference, seed: int) -> None:
        self._reference, self._seed = reference, seed
        self._spreads: dict[StepFormats, Spread] = {}
        self._variants: dict[str, dict[str, Tensor]] = {}
        self._failures: list[str] = []

    @cached_property
    def clean(self) -> CleanRun:
        return self._reference.clean()

    @property
    def noisy(self) -> int:
        return sum(spread.runs for spread in self._spreads.values())

    @property
    def has_ties(self) -> bool:
        """Whether a small error may make a result jump."""
        return bool(self.clean.jumps or self.clean.named - {torch.float32} or self.is_opaque)

    @property
    def is_opaque(self) -> bool:
        """Whether the reference's steps cannot be given errors."""
        clean = self.clean
        return clean.leaves_torch or not clean.traceable or any(each.obstacle for each in self._spreads.values())

    @property
    def notes(self) -> tuple[str, ...]:
        if "clean" not in vars(self):
            return ()
        obstacles = [spread.obstacle for spread in self._spreads.values() if spread.obstacle]
        notes = []
        if self.clean.device != self._reference.device:
            notes.append("the reference cannot run on the GPU: it ran on the CPU")
        if self.clean.leaves_torch:
            notes.append("the reference leaves torch: noise on its inputs only")
        elif not self.clean.traceable:
            notes.append("the reference's steps cannot be traced: noise on its inputs only")
        elif obstacles:
            notes.append(f"the reference fails with noise inside it ({obstacles[0]}): noise on its inputs only")
        if any(spread.refuses_noise for spread in self._spreads.values()):
            notes.append("the reference fails with noise on its inputs: noise on its results only")
        return (*notes, *self._failures)

    def spreads(self, formats: StepFormats) -> list[Spread]:
        """The runs for what is narrower than float32, if anything is, and then those for the rest."""
        is_narrow = formats.narrowest.eps > FLOAT32.eps
        wide = StepFormats.uniform(FLOAT32)
        if formats.everywhere == FLOAT64 and not self.clean.named:  # past a cast, the reference is no float64 itself
            wide = replace(formats, narrowest=FLOAT32) if is_narrow else formats
        for each in (formats, wide) if is_narrow else (wide,):
            if each not in self._spreads:
                self._spreads[each] = Spread(self._reference, self.clean, each, self._seed)
        return [self._spreads[each] for each in ((formats, wide) if is_narrow else (wide,))]

    def attempt(self, mode: Widening, purpose: str) -> dict[str, Tensor]:
        """The results of one more run, in the clean run's shapes. If it fails there are none, and a note says so."""
        try:
            results = self._reference.run(mode, self.clean)
        except Exception as error:
            if is_out_of_memory(error):
                raise
            cause = f"{type(error).__name__}: {error}".splitlines()[0]
            self._failures.append(f"the reference fails when it is run {purpose} ({cause})")
            return {}
        shapes = {name: each.shape for name, each in self.clean.results.items() if each is not None}
        return {name: each for name, each in results.items() if each.shape == shapes.get(name)}

    def variant(self, purpose: str, mode: Widening, output: Expected) -> Tensor:
        """The output from a run with one kind of error and no noise. If that fails, the clean one excuses nothing."""
        if purpose not in self._variants:
            self._variants[purpose] = self.attempt(mode, purpose)
        return self._variants[purpose].get(output.name, output.expected)
