"""Compiles a file to PTX once for all the kernels that will be asked of it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path

from kerncheck.compile import cache, nvcc, nvrtc, overlay, probe, toolkit
from kerncheck.compile.batches import built_with_others
from kerncheck.compile.includes import Unit, text_digest
from kerncheck.compile.output import CompilerOutput, RejectedError
from kerncheck.compile.slicing import PtxFile

_MOST_UNDER_A_FAULT = 16  # a fault or a mutant is mostly caught by its first kernels, and NVRTC starts quickly


@dataclass(frozen=True)
class Translation:
    output: CompilerOutput

    @cached_property
    def ptx(self) -> PtxFile:
        return PtxFile(self.output.ptx)


_batches: dict[object, Translation | str] = {}  # a string is the log of a failure
overlay.on_change(_batches.clear)


def translate(compiler: str, unit: Unit, name: str, others: Sequence[str], arch: str) -> tuple[Translation, int]:
    """PTX that holds the kernel `name` and those `others` that compile, and its position among them."""

    def compile_batch(names: tuple[str, ...]) -> CompilerOutput:
        made: CompilerOutput = (nvcc if compiler == "nvcc" else nvrtc).compile_kernels(unit, names, arch)
        return replace(made, computed=unit.computed_digests)

    def make(names: tuple[str, ...]) -> tuple[cache.Record, bytes]:
        return {key: value for key, value in asdict(compile_batch(names)).items() if key != "cubin"}, b""

    def attempt(names: tuple[str, ...]) -> Translation:
        if len(names) == 1:  # the kernel's own entry is all that need be kept
            return Translation(compile_batch(names))
        inputs = ("batch", unit.digest, unit.options, compiler, stamp, names, arch)
        if inputs not in _batches:
            try:
                record, _ = cache.fetch(inputs, lambda: make(names), is_current, len(names))
                _batches[inputs] = Translation(CompilerOutput(**record))
            except RejectedError as error:
                _batches[inputs] = str(error)
        if isinstance(outcome := _batches[inputs], str):
            raise RejectedError(outcome)
        return outcome

    stamp = nvcc.stamp(unit) if compiler == "nvcc" else nvrtc.stamp()
    if compiler == "nvrtc" and len(others) > 1:
        is_wasteful = overlay.is_installed() and len(others) > _MOST_UNDER_A_FAULT
        others = others if not is_wasteful and nvrtc.can_leave_assembling(unit) else ()
    return built_with_others(name, others, attempt, RejectedError, probe.FILE)


def is_current(record: cache.Record) -> bool:
    """Checks the files that a scan cannot see: installed headers, and the user's that a macro names."""
    return all(toolkit.file_stamp(Path(path)) == stamp for path, stamp in record["stamps"].items()) and all(
        Path(path).is_file() and text_digest(overlay.read_text(Path(path))) == digest
        for path, digest in record["computed"].items()
    )
