"""When a target may fail: on a layout that the case did not ask for, where `rejects` holds, or for lack of a GPU."""

import re
import struct
from dataclasses import replace
from functools import cache
from pathlib import Path

import torch

from kerncheck.backends.conditions import FIRST, Conditions
from kerncheck.case.model import Layout
from kerncheck.checks.bits import same_bits
from kerncheck.checks.examination import Examination
from kerncheck.checks.verdict import Refusal
from kerncheck.errors import UnsupportedError
from kerncheck.execution.execute import Execution
from kerncheck.execution.stimulus import Stimulus
from kerncheck.execution.targets import Runner
from kerncheck.kinds import Kind

# Libraries that come with torch, Triton, CuPy or the toolkit are loaded whatever the case does.
_FRAMEWORKS = re.compile(r"-packages/(torch|triton|nvidia|cupy\w*|cuda)/|/lib(cu[a-z]+|nv|nccl|torch|c10)[^/]*$")
_OF_VALUES = (Kind.ACCURACY, Kind.NONFINITE, Kind.BITWISE)


def with_named_layouts_only(stimulus: Stimulus, keep_upstream: bool = False) -> Stimulus:
    """Tensors are contiguous unless the case asked for their layout."""
    case, example = stimulus.case, stimulus.example
    named = {(name, layout) for name, spec in case.inputs.items() for layout in spec.layout or ()}
    named |= {pair for given in case.examples for pair in given.layout.items()}
    named |= {(name, each) for name, each in example.layout.items() if keep_upstream and name not in case.inputs}
    layout = {name: each if (name, each) in named else Layout.CONTIGUOUS for name, each in example.layout.items()}
    return replace(stimulus, example=replace(example, layout=layout))


def attempt_allowing_refusal(exam: Examination, runner: Runner, conditions: Conditions = FIRST) -> Execution:
    """If the runner raises on a layout that it may refuse, the examination goes on with contiguous tensors.

    The target may not refuse an upstream gradient: autograd chooses that layout, and no caller does.
    """
    execution = exam.attempt(conditions, runner)
    error, is_target = execution.error, runner is exam.subject.target
    plain = with_named_layouts_only(exam.stimulus, keep_upstream=is_target)
    if not (error and error.is_deliberate) or execution.trial.observations or plain.example == exam.stimulus.example:
        return execution
    if is_target:
        drawn = exam.stimulus.example.layout
        layouts = {name: str(each) for name, each in drawn.items() if each != plain.example.layout[name]}
        exam.refusal = Refusal(layouts, error.summary, error.places)
    exam.stimulus = plain
    return exam.attempt(conditions, runner)


def check_rejection(exam: Examination) -> None:
    """A deliberate exception, a failed launch or a failed assert is a rejection. A stray access is not."""
    rejects = exam.stimulus.case.rejects
    assert rejects is not None
    execution = exam.attempt(FIRST, stimulus=with_named_layouts_only(exam.stimulus))
    exam.ran.add(Kind.SIGNATURE)
    for observation in execution.trial.observations:
        if observation.kind not in (Kind.LAUNCH, Kind.CRASH):
            exam.report(observation.kind, observation.message, buffer=observation.buffer)
    if execution.error and not execution.error.is_deliberate:
        exam.report(Kind.CRASH, f"raises {execution.error.text}")
    if execution.results is not None or execution.malformed:
        exam.report(Kind.SIGNATURE, f"returns results although it must raise when {rejects.text}")


def refuse_if_nothing_could_launch(exam: Examination) -> None:
    """Raises UnsupportedError if a prebuilt CUDA library is loaded, and the findings look like a failed launch."""
    if exam.subject.backend.device.type != "cpu" or not exam.findings or not _looks_unlaunched(exam):
        return
    if libraries := _libraries_with_kernels():
        raise UnsupportedError(f"it needs a GPU: the kernels in {libraries[0].name} are prebuilt, and cannot run here")


def _looks_unlaunched(exam: Examination) -> bool:
    """The launch's status was raised, or a result still holds what it did before."""
    first = exam.first
    if first.trial.observations:
        return False
    if first.results is None:
        return first.error is not None and first.error.is_deliberate
    if exam.has(Kind.UNWRITTEN) or exam.has(Kind.UNINITIALIZED):
        return True
    wrong = (first.results.get(each.output or "") for each in exam.findings.values() if each.kind in _OF_VALUES)
    return any(_is_untouched(exam, result) for result in wrong if result is not None)


def _is_untouched(exam: Examination, result: torch.Tensor) -> bool:
    """Whether it is all one value, as `zeros` and `full` make it, or a copy of an input."""
    values = result.to(torch.float64).nan_to_num().flatten()
    return bool((values == values[:1]).all()) or any(same_bits(result, each) for each in exam.stimulus.inputs.values())


def _libraries_with_kernels() -> list[Path]:
    try:
        mappings = Path("/proc/self/maps").read_text(errors="replace")
    except OSError:
        return []
    files = dict.fromkeys(re.findall(r"^\S+ r-x[^/\n]+(/.+)$", mappings, re.MULTILINE))
    return [Path(file) for file in files if not _FRAMEWORKS.search(file) and _holds_kernels(file)]


@cache
def _holds_kernels(file: str) -> bool:
    """Whether the ELF file has the section in which nvcc puts device code."""
    try:
        with Path(file).open("rb") as stream:
            sections, entry_size, names_index = struct.unpack("<40xQ10xH2xH", stream.read(64))
            stream.seek(sections + names_index * entry_size)
            offset, size = struct.unpack("<24xQQ", stream.read(40))
            stream.seek(offset)
            return b".nv_fatbin\0" in stream.read(min(size, 1 << 20))
    except (OSError, ValueError, struct.error):
        return False
