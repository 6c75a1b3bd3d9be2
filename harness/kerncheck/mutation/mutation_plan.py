"""What the clean pass reached: its kernels, their files, and the mutants of those."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

from kerncheck.compile.names import qualified
from kerncheck.compile.overlay import read_text
from kerncheck.mutation.builder import Builder
from kerncheck.mutation.clean import Instance, Witness
from kerncheck.mutation.cuda import cuda_mutants
from kerncheck.mutation.mutant import Declaration, Mutant, identified
from kerncheck.mutation.ptx import ptx_mutants
from kerncheck.mutation.reach import reachable
from kerncheck.workers.settings import Settings


class Ground:
    def __init__(self, witnesses: Sequence[Witness], settings: Settings, arch: str) -> None:
        self.witnesses, self.settings, self.arch = witnesses, settings, arch
        with Builder(settings, arch, {}) as builder:
            self.built = {each: builder.build(each) for each in set().union(*(each.instances for each in witnesses))}
        forms = {file: source.form for (source, _), built in self.built.items() for file in built.files}
        self.texts = {file: read_text(file) for file in sorted(forms)}
        self.lines = frozenset().union(*(built.lines for built in self.built.values()))
        mutants, declarations = cuda_mutants(
            {file: text for file, text in self.texts.items() if forms[file] == "cuda"}, self.lines
        )
        for file in (file for file, form in forms.items() if form == "ptx"):
            more, declared = ptx_mutants(file, self.texts[file])
            mutants += more
            declarations += declared
        self.mutants = identified(mutants)
        self._uses = {instance: self._used_by(instance, declarations) for instance in self.built}

    def exposed_to(self, mutant: Mutant) -> set[Instance]:
        """The kernels whose code the mutant may change."""
        return {
            instance
            for instance, built in self.built.items()
            if mutant.file in built.files and (mutant.owner in self._uses[instance] or mutant.block & built.lines)
        }

    def nearest_to(self, mutant: Mutant) -> set[Instance]:
        """The kernels that have code from the mutant's statement, or else from its block."""
        for lines in (mutant.statement, mutant.block):
            if found := {instance for instance, built in self.built.items() if lines & built.lines}:
                return found
        return set()

    def digest(self, file: Path) -> str:
        return hashlib.sha256(self.texts[file].encode(errors="replace")).hexdigest()[:16]

    def _used_by(self, instance: Instance, declarations: list[Declaration]) -> set[Declaration]:
        (source, name), built = instance, self.built[instance]
        own = [each for each in declarations if each.file in built.files]
        kernel = built.symbol if source.form == "ptx" else qualified(name)[1]
        return reachable(kernel, re.findall(r"\w+", " ".join((name, *source.options))), own)
