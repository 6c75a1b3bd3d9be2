"""Calls a case's `validate` on the results of one execution."""

import inspect
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import torch

from kerncheck.case.model import Buffer, Case, Code, Function, Input
from kerncheck.errors import CaseError, KerncheckError, MemoryLimitError, is_out_of_memory
from kerncheck.examples.tensors import as_seen
from kerncheck.execution.compilers import uncompiled
from kerncheck.execution.functions import bind, function_of
from kerncheck.execution.isolation.scope import Scope
from kerncheck.execution.naming import Results
from kerncheck.execution.stimulus import Stimulus, seed_generators
from kerncheck.execution.tracebacks import describe_exception
from kerncheck.oracle.where import describe
from kerncheck.phases import Phase, during


@dataclass(frozen=True)
class Validator:
    """It runs on the CPU, where a wrong index cannot ruin the device, and out of the target's reach."""

    code: Function | Code
    scope: Scope
    names: frozenset[str] | None  # those that it reads, or None if it takes whatever there is

    @staticmethod
    def load(code: Function | Code, case: Case, scope: Scope) -> "Validator":
        with scope.entered():
            function = function_of(code, case)
        scope.protect(function)
        if isinstance(code, Code):
            return Validator(code, scope, code.free_names())
        assert callable(function)
        try:
            parameters = inspect.signature(function).parameters
        except ValueError:
            raise CaseError(f"{code.name} has no signature that names what it is to get", code.where) from None
        takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        return Validator(code, scope, None if takes_all else frozenset(parameters))

    def among(self, names: Collection[str]) -> list[str]:
        """Those that it reads."""
        return [name for name in names if self.names is None or name in self.names]

    def objection(self, stimulus: Stimulus, results: Results) -> str | None:
        """Why the results are wrong, or None if they pass. Raises CaseError if the test itself is at fault."""
        if not (names := self.among(results)):
            cause = f"it reads none of the results ({', '.join(results)}), so no target could fail it"
            raise CaseError(cause, self.code.where)
        try:
            return self._objection(stimulus, results)
        except KerncheckError:
            raise
        except Exception as error:  # the user's code may raise anything
            if is_out_of_memory(error):
                raise MemoryLimitError(f"`validate` does not fit in memory: {describe_exception(error)}") from None
            raised = describe_exception(error)
        # If it takes zeros in their place, then the results' values made it raise, as an index out of range does.
        zeros = {name: None if (each := results[name]) is None else torch.zeros_like(each) for name in names}
        try:
            self._objection(stimulus, zeros)
        except Exception:
            raise CaseError(f"it raises {raised}", self.code.where) from None
        return f"it raises {raised}"

    def _objection(self, stimulus: Stimulus, results: Results) -> str | None:
        case, tensors = stimulus.case, {**stimulus.inputs, **results}
        specs: dict[str, Input | Buffer] = {**case.outputs, **case.inputs}
        seen = {name: as_seen(tensors[name], specs.get(name), stimulus.scope) for name in self.among(tensors)}
        call = bind(self.code, case, tuple(name for name in results if name not in case.inputs))
        seed_generators(stimulus.example.seed, torch.device("cpu"))
        default = torch.get_default_dtype()
        torch.set_default_dtype(torch.float64)
        try:
            with during(Phase.REFERENCE), self.scope.for_reference(), uncompiled():
                return self._read(call({**stimulus.scope, **seen}))
        except AssertionError as error:
            return f"it raises {describe_exception(error)}"
        finally:
            torch.set_default_dtype(default)

    def _read(self, answer: object) -> str | None:
        if answer is None:
            return None
        holds = torch.as_tensor(answer) if isinstance(answer, bool | np.bool_ | np.ndarray | torch.Tensor) else None
        if holds is None or holds.dtype != torch.bool:
            found = type(answer).__name__ if holds is None else f"a tensor of {holds.dtype}"
            raise CaseError(f"it must give true, false, a tensor of bools or None, not {found}", self.code.where)
        if bool(holds.all()):
            return None
        test = f"`{self.code.text}`" if isinstance(self.code, Code) else self.code.name
        return f"{test} is false{f' in {describe(~holds)}' if holds.numel() > 1 else ''}"
