"""Checks one sample, as a case of its own with that sample's inputs."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import Any

import torch

from kerncheck.backends.base import Backend
from kerncheck.case.code import Operator
from kerncheck.case.expectations import EVERY_OUTPUT
from kerncheck.case.expressions import Expr
from kerncheck.case.model import Case, Input
from kerncheck.checks.examination import Subject
from kerncheck.checks.examine import examine
from kerncheck.checks.verdict import Verdict
from kerncheck.dtypes import DType
from kerncheck.errors import CaseError, SetupError, UnsupportedError, suggestion
from kerncheck.examples.example import Example
from kerncheck.execution.binding import Bound, Weights
from kerncheck.execution.isolation.scope import Scope
from kerncheck.execution.targets import PythonCall
from kerncheck.execution.tracebacks import describe_exception
from kerncheck.kinds import Kind
from kerncheck.opinfo.database import OpInfo, dtypes_of, operators
from kerncheck.opinfo.nature import Nature, nature_of
from kerncheck.opinfo.samples import Sample, flat_results, samples_of
from kerncheck.phases import Phase, during

_CPU = torch.device("cpu")
_UNINITIALIZED = "Its values are left uninitialised by design, so only their shape and strides were compared."
_REDUCED = "Some results were compared through the function that OpInfo gives for their gradients."
_ON_A_GPU = "Torch may sum with atomics on a GPU, so repeat runs had to agree only within the bound."


class OperatorChecks:
    """Serves a case whose target is `opinfo:`."""

    def __init__(self, case: Case, backend: Backend) -> None:
        assert isinstance(case.target, Operator)
        self._case, self._target, self._backend, self._scope = case, case.target, backend, Scope()
        self._samples = lru_cache(maxsize=1)(self._make_samples)
        torch.backends.cudnn.allow_tf32 = False  # as torch's own comparisons have it

    @cached_property
    def _operator(self) -> OpInfo:
        name, where = self._target.name, self._target.where
        try:
            with during(Phase.IMPORT):
                known = operators()
        except SetupError as error:
            raise CaseError(error.cause, where) from None
        if name not in known:
            raise CaseError(f"torch {torch.__version__} has no OpInfo named {name!r}.{suggestion(name, known)}", where)
        return known[name]

    def as_case(self, example: Example) -> tuple[Subject, Example]:
        """The example's sample as a case of its own, and the example with that sample's data."""
        return self._as_case(example, *self._sample(example))

    def _as_case(self, example: Example, sample: Sample, nature: Nature) -> tuple[Subject, Example]:
        inputs = sample.inputs()
        return self._subject(sample, nature, inputs), replace(example, data=inputs)

    def examine(self, example: Example, is_listed: bool) -> Verdict:
        sample, nature = self._sample(example)
        verdict = examine(*self._as_case(example, sample, nature), is_listed)
        findings = [replace(each, message=f"{each.message}\n{sample.describe()}") for each in verdict.findings]
        if nature.no_reference is not None:
            note = f"Some samples have no reference, so their values were not checked: {nature.no_reference}."
            unchecked = {**verdict.unchecked, Kind.ACCURACY: nature.no_reference}
            undeclared = verdict.undeclared - {Kind.ACCURACY, Kind.NONFINITE}
            verdict = replace(verdict, notes=(*verdict.notes, note), unchecked=unchecked, undeclared=undeclared)
        return replace(verdict, findings=tuple(findings))

    def _sample(self, example: Example) -> tuple[Sample, Nature]:
        dtype, place, name = example.params["dtype"], example.params["sample"], self._target.name
        if not isinstance(dtype, DType) or type(place) is not int:
            raise CaseError("`dtype` must be a dtype, and `sample` a whole number", self._case.locate("params"))
        if dtype.as_torch not in dtypes_of(self._operator, self._backend.device):
            raise UnsupportedError(f"OpInfo says that {name} does not take {dtype} on this device")
        samples = self._samples(dtype, example.seed)
        if not 0 <= place < len(samples):
            raise UnsupportedError(f"{name} has {len(samples)} samples in {dtype} here, so none is number {place}")
        if obstacle := samples[place].obstacle:
            raise UnsupportedError(f"sample {place} of {name} has {obstacle}")
        with during(Phase.REFERENCE):
            return samples[place], nature_of(samples[place], dtype.as_torch)

    def _make_samples(self, dtype: DType, seed: int) -> list[Sample]:
        try:
            return list(samples_of(self._operator, dtype.as_torch, self._backend.device, seed))
        except Exception as error:
            raise CaseError(f"making its samples raises {describe_exception(error)}", self._target.where) from None

    def _subject(self, sample: Sample, nature: Nature, inputs: Mapping[str, torch.Tensor]) -> Subject:
        case, device = self._case, self._backend.device
        written = partial(Expr, where=self._target.where)
        specs = {
            name: Input(shape=tuple(written(str(size)) for size in each.shape), dtype=written(_name_of(each.dtype)))
            for name, each in inputs.items()
        }
        own = {
            "inputs": specs,
            "inplace": tuple(nature.updated),
            "grad": tuple(name for name, each in sample.tensors.items() if each.requires_grad and nature.has_gradients),
            "reference": None if nature.no_reference else case.reference,
            "deterministic": {EVERY_OUTPUT: device.type == "cpu", **case.deterministic},
            "examples": (),
            "draw": False,
        }
        target = Bound(partial(_results, sample, nature, device), self._scope, Weights(None))
        reference = replace(target, call=partial(_results, sample, nature, _CPU), needs_cpu=True)
        notes = {_UNINITIALIZED: nature.is_uninitialized, _REDUCED: nature.reduce, _ON_A_GPU: device != _CPU}
        return Subject(
            case.model_copy(update=own),
            self._backend,
            PythonCall(target),
            None,
            None if nature.no_reference else reference,
            frozenset(),
            (*nature.notes, *(note for note, applies in notes.items() if applies)),
        )


def _results(sample: Sample, nature: Nature, device: torch.device, values: Mapping[str, Any]) -> dict[str, Any]:
    returned = sample.call(values, device)
    if nature.is_uninitialized:
        assert isinstance(returned, torch.Tensor)
        return {"layout": torch.tensor([returned.dim(), *returned.shape, *returned.stride()], device=device)}
    results = flat_results(nature.reduce(returned) if nature.reduce else returned)
    for name, each in results.items():  # torch has few ops for complex32
        if isinstance(each, torch.Tensor) and each.is_complex():
            results[name] = torch.view_as_real(each.resolve_conj())
    if nature.is_zero:  # then the shapes are all that a wrong result of zeros could differ in
        sizes = [size for each in results.values() for size in getattr(each, "shape", ())]
        results["shapes"] = torch.tensor([1 + len(sizes), *sizes], device=device)
    return results | {name: values[name] for name in nature.updated}


def _name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
