"""Do the results stay the same under other poisons, placements and schedules?

A few executions vary all of these at once, and correct code pays for no more. Only a difference starts the search
for its cause: timing first, because a race can read poison too, and then memory.
"""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace

import torch

from kerncheck.backends.base import Trial
from kerncheck.backends.conditions import AGAIN, LARGE, NAN, NEGATIVE, STEADY, ZERO, Conditions, Placement, Poison
from kerncheck.backends.cuda.jitter import depends_on_order
from kerncheck.case.model import CudaTarget
from kerncheck.checks.accuracy import Judge
from kerncheck.checks.bits import (
    any_changed,
    as_bits,
    changed,
    describe_difference,
    holds_byte,
    holds_half,
    map_difference,
    same_bits,
    same_form,
)
from kerncheck.checks.examination import Examination
from kerncheck.execution.execute import Execution
from kerncheck.execution.naming import Results
from kerncheck.kinds import Kind
from kerncheck.oracle.where import map_of

Test = Callable[[str, torch.Tensor, torch.Tensor], bool]  # whether two values of the named result count as alike
Variant = tuple[Conditions, Results]

_ROUGHLY = 2.0**-5  # of a result's largest value: above any rounding, and far below any poison
_CONFIRMATIONS = 6  # a result that merely flips at random passes them all once in thousands of tries
_REPEATS = 4
_DELAYED_SCHEDULES = 16
_PERMUTED_SCHEDULES = 3

_SYMPTOMS = (Kind.ACCURACY, Kind.NONFINITE, Kind.UNWRITTEN, Kind.UNINITIALIZED, Kind.BITWISE, Kind.NONDETERMINISTIC)
_MEMORY = {
    "padding": (Kind.OUT_OF_BOUNDS, "memory outside its buffers, or in the gaps of a strided view"),
    "output": (
        Kind.UNINITIALIZED,
        "what its output buffers held before (if the caller clears them, say `init: zeros`)",
    ),
    "scratch": (Kind.UNINITIALIZED, "workspace or allocated memory that nothing wrote"),
    "unused": (Kind.UNINITIALIZED, "elements that are `unused`"),
    "shared": (Kind.UNINITIALIZED, "shared or local memory that nothing wrote, or a variable that nothing set"),
}


def check_stability(exam: Examination, results: Results) -> None:
    # A guard page costs the process, so it waits for `try_guard_pages` where a stray access is already expected.
    expects_stray = exam.has(Kind.OUT_OF_BOUNDS) or exam.may_accept(Kind.OUT_OF_BOUNDS)
    exam.stability = Stability(exam, exam.first, exam.judge, guard_pages=not expects_stray)
    exam.stability.check()
    exam.has_repeated = not exam.has_new(Kind.RACE)


def search_for_race(exam: Examination, results: Results) -> None:
    """On a GPU a race can give the same wrong values in a few runs, so wrong values call for many more."""
    is_suspect = exam.is_listed or any(map(exam.has, _SYMPTOMS))
    if exam.stability and is_suspect and exam.first.trial.kernels and not exam.subject.backend.sees_races:
        exam.stability.search_timing(set(results))


def try_guard_pages(exam: Examination, results: Results) -> None:
    """Makes the executions with guard pages that the repeats left out, unless the stray access has shown by now."""
    is_owed = exam.stability is not None and not exam.stability.guard_pages
    if is_owed and exam.subject.backend.device.type == "cuda" and not exam.has(Kind.OUT_OF_BOUNDS):
        for placement in (Placement.END, Placement.START):
            exam.run(Conditions(placement=placement))


class Likeness:
    """Compares the results of two executions, leaving out the elements that are already known to be unwritten."""

    def __init__(self, exam: Examination, judge: Judge | None, leaving_out: Results | None = None) -> None:
        self._case, self._judge, self._is_free = exam.stimulus.case, judge, exam.subject.is_free
        self._unwritten = dict(exam.explained if leaving_out is None else leaving_out)

    def differences(self, first: Results, second: Results, names: Iterable[str], test: Test | None = None) -> list[str]:
        """The outputs that fail `test`, which by default is what the case promises. Equal bits pass every test."""
        test = test or self.as_promised
        suspects = changed(first, second, sorted(names))
        if suspects and changed(first, second, filter(self._is_free, self._case.given)):
            suspects = list(filter(self._is_free, suspects))  # the others follow from what the target chose
        return [name for name in suspects if not self._passes(test, name, first.get(name), second.get(name))]

    def as_promised(self, name: str, one: torch.Tensor, other: torch.Tensor) -> bool:
        """Answers that `validate` judges may differ, but not with the poison. So here they must be equal."""
        return not (self._case.is_deterministic(name) or self._is_free(name)) and self.within_rounding(name, one, other)

    def within_rounding(self, name: str, one: torch.Tensor, other: torch.Tensor) -> bool:
        if self._judge is not None and self._judge.covers(name, one):
            return self._judge.agree(name, one, other)
        return self.roughly(name, one, other)

    def has_bound(self, name: str, tensor: torch.Tensor | None) -> bool:
        return self._judge is not None and self._judge.covers(name, tensor)

    def roughly(self, name: str, one: torch.Tensor, other: torch.Tensor) -> bool:
        """Whether atomics could explain the difference: by summing, or by handing out slots, in another order."""
        if self._is_free(name):
            return True
        first, second = (tensor.to(torch.float64).flatten() for tensor in (one, other))
        largest = float(torch.minimum(first.abs(), second.abs()).nan_to_num(0, 0, 0).max())
        slack = _ROUGHLY * largest if one.is_floating_point() else 0.0
        pairs = ((first, second), (first.sort().values, second.sort().values))
        return any(torch.allclose(*pair, rtol=0, atol=slack, equal_nan=True) for pair in pairs)

    def _passes(self, test: Test, name: str, one: torch.Tensor | None, other: torch.Tensor | None) -> bool:
        if one is None or other is None or not same_form(one, other):
            return same_form(one, other)
        if (unwritten := self._unwritten.get(name)) is not None and unwritten.shape == one.shape:
            one, other = (as_bits(tensor).masked_fill(unwritten, 0).view(tensor.dtype) for tensor in (one, other))
        return same_bits(one, other) or test(name, one, other)


def blame_poison(
    exam: Examination, trial: Trial, likeness: Likeness, steady: Results, names: Collection[str], test: Test
) -> set[str]:
    """Changes one kind of memory at a time, then all together. Returns the outputs that follow it, time after time."""
    blamed: set[str] = set()
    reported: set[tuple[Kind, str]] = set()
    for region in (*(each for each in _MEMORY if each != "unused" or exam.stimulus.unused), None):
        kind, memory = _MEMORY.get(region or "", (Kind.UNINITIALIZED, "memory that nothing wrote"))
        for other in (LARGE, ZERO, NEGATIVE) if trial.unwritten_reads else (LARGE, ZERO):
            pending = set(names) if region else set(names) - blamed
            if not pending:
                break
            poison: Poison = replace(NAN, **{region: getattr(other, region)}) if region else other
            conditions = replace(STEADY, poison=poison)
            results = exam.run(conditions)
            changed = set(likeness.differences(steady, results, pending, test))
            confirmed = {name for name in changed if (kind, name) in reported}
            changed -= confirmed
            # Under a test that allows rounding, a scattered result may be like both sides, which confirms neither.
            for again, own, opposite in [(conditions, results, steady), (STEADY, steady, results)] * _CONFIRMATIONS:
                if changed:
                    repeated = exam.run(again)
                    changed -= set(likeness.differences(own, repeated, changed, test))
                    changed = set(likeness.differences(opposite, repeated, changed, test))
            for name in sorted(changed | confirmed):
                pair = "{}, but {} with other bytes in that memory"
                difference = describe_difference(steady.get(name), results.get(name), pair)
                lines = [f"{name} depends on {memory}: {difference}"]
                lines += list(dict.fromkeys(trial.unwritten_reads))[:3]
                where = map_difference(name, steady.get(name), results.get(name))
                if region == "unused" and (kind, name) not in reported:
                    for each in exam.stimulus.unused:
                        alone = exam.run(replace(STEADY, repoisoned=(each, other.unused)))
                        lines += (
                            [f"It reads those of {each}."] if likeness.differences(steady, alone, [name], test) else []
                        )
                if kind == Kind.UNINITIALIZED:
                    exam.report(kind, "\n".join(lines), name, where)
                elif name not in blamed:
                    for buffer in _read_around(exam, trial, likeness, steady, name, other.padding, test):
                        clue = [f"That memory lies around {buffer}."] if buffer else []
                        exam.report(kind, "\n".join([*lines, *clue]), None, where, buffer=buffer)
                reported.add((kind, name))
                exam.explain_difference(name, steady.get(name), results.get(name))
                blamed.add(name)
    return blamed


def _read_around(
    exam: Examination, trial: Trial, likeness: Likeness, steady: Results, name: str, byte: int, test: Test
) -> list[str | None]:
    """The buffers whose padding alone changes an output. If none does, None, unless a stray access is already seen."""
    buffers: list[str | None] = [
        region.name
        for region in trial.regions.values()
        if likeness.differences(steady, exam.run(replace(STEADY, repadded=(region.name, byte))), [name], test)
    ]
    return buffers or ([] if exam.has(Kind.OUT_OF_BOUNDS) else [None])


class _Timing:
    """Looks for results that vary although the poison does not, and says whether that is a race."""

    def __init__(self, exam: Examination, trial: Trial, likeness: Likeness) -> None:
        self._exam, self._trial, self._likeness = exam, trial, likeness
        self._passes_other_scalars = False
        self.unsteady: set[str] = set()

    def search(self, steady: Results, names: Iterable[str]) -> None:
        """Runs again under one poison, first with no delays and then with many schedules."""
        exam, names = self._exam, set(names)
        count = _PERMUTED_SCHEDULES if exam.subject.backend.sees_races else _DELAYED_SCHEDULES
        first = exam.first_schedule
        schedules = range(first, first + count) if self._trial.launches or self._trial.triton_kernels else ()
        for conditions in [*[STEADY] * _REPEATS, *(Conditions(schedule=schedule) for schedule in schedules)]:
            if exam.has_new(Kind.RACE) or not names - self.unsteady:
                return
            execution = exam.attempt(conditions)
            results = exam.accept(execution)
            self._passes_other_scalars |= _scalars(execution.trial) != _scalars(self._trial)
            for name in self._likeness.differences(steady, results, names - self.unsteady):
                self.blame(name, steady, results, only_when_delayed=bool(conditions.schedule))

    def blame(self, name: str, first: Results, second: Results, only_when_delayed: bool = False) -> None:
        """Reports two results that differ although nothing but their timing did."""
        exam, likeness = self._exam, self._likeness
        one, other = first.get(name), second.get(name)
        promised = exam.subject.promises_bits(name)
        self.unsteady.add(name)
        if not promised and not likeness.has_bound(name, one):
            return
        gross = bool(likeness.differences(first, second, [name], likeness.within_rounding))
        if gross:
            exam.explain_difference(name, one, other)
        difference = describe_difference(one, other)
        if exam.subject.backend.sees_races and exam.has(Kind.RACE):
            return
        where = map_difference(name, one, other)
        beyond_atomics = gross and bool(likeness.differences(first, second, [name], likeness.roughly))
        if self._is_race(beyond_atomics, only_when_delayed):
            advice = "`--backend cpu` names the source lines."
            exam.report(Kind.RACE, f"{name} changes with the timing of threads: {difference}\n{advice}", None, where)
            return
        if gross:  # any element may be wrong in another run
            exam.explain_difference(name, one, None)
        advice = "That is more than another order of summation explains."
        if promised and not gross:
            advice = "If it sums with atomics and that is accepted, say `deterministic: false`."
        message = f"{name} differs between runs on the same inputs: {difference}\n{advice}"
        exam.report(Kind.NONDETERMINISTIC, message, name, where)

    def _is_race(self, beyond_atomics: bool, only_when_delayed: bool) -> bool:
        subject, kernels = self._exam.subject, self._trial.kernels
        if subject.backend.sees_races or not kernels or self._passes_other_scalars:
            return False
        if beyond_atomics:
            return True
        if any(map(depends_on_order, kernels)):
            return False
        # Last bits are the kernels' doing unless Python code around them, with torch's atomics, could have moved them.
        return only_when_delayed or isinstance(subject.case.target, CudaTarget)


def _scalars(trial: Trial) -> list[object]:
    """Where these change from call to call, as a dropout offset does, the kernels are not to blame."""
    packed = [
        argument
        for launch in trial.launches
        for parameter, argument in zip(launch.kernel.parameters, launch.arguments, strict=True)
        if parameter.kind == "scalar"
    ]
    return [*packed, *(repr(numbers) for _, numbers in trial.triton_launches)]


class Stability:
    """Makes the varied executions when it is built. Without `guard_pages`, a stray access cannot end the process."""

    def __init__(self, exam: Examination, first: Execution, judge: Judge | None, guard_pages: bool) -> None:
        assert first.results is not None
        self._exam, self._trial, self._first = exam, first.trial, first.results
        self.guard_pages = guard_pages
        self.alternatives: list[Results] = []  # they differ from the first by alignment or build alone
        self._variants: list[Variant] = []
        raw = [first.raw]
        for conditions in self._variations():
            execution = exam.attempt(conditions)
            self._variants.append((conditions, exam.accept(execution)))
            raw.append(execution.raw)
            del execution  # which frees its buffers
        sides = [(first.raw, each) for each in raw[1:]] + [(self._first, each) for _, each in self._variants]
        self._varies = any_changed(sides)
        if self._varies:
            self._find_unwritten(*raw[:3])
        self._likeness = Likeness(exam, judge)
        self._timing = _Timing(exam, first.trial, self._likeness)
        self._timed: set[str] = set()
        self._note_what_ran()

    def check(self) -> None:
        """Reports why each result that varies does so, or else adds the variant to `alternatives`."""
        exam, likeness, first = self._exam, self._likeness, self._first
        suspects: dict[str, Variant] = {}
        for variant in self._variants if self._varies else ():
            names = set(likeness.differences(first, variant[1], {**first, **variant[1]}))
            close = names - set(likeness.differences(first, variant[1], names, likeness.within_rounding))
            if repeating := self._repeating(variant, close - suspects.keys()):
                self.alternatives.append(variant[1])
            suspects = dict.fromkeys(names - repeating, variant) | suspects
        if not suspects:
            return

        steady = self.search_timing(set(suspects))
        if exam.has_new(Kind.RACE):
            return
        unsteady = suspects.keys() & self._timing.unsteady
        blamed = blame_poison(exam, self._trial, likeness, steady, suspects.keys() - unsteady, likeness.as_promised)
        bounded = [name for name in unsteady if not exam.subject.is_free(name)]
        blamed |= blame_poison(exam, self._trial, likeness, steady, bounded, likeness.within_rounding)
        for name in blamed:
            for other in (steady, *(results for _, results in self._variants)):
                exam.explain_difference(name, first.get(name), other.get(name))
        for name in sorted(suspects.keys() - unsteady - blamed):
            if self._repeating(suspects[name], {name}):
                self.alternatives.append(suspects[name][1])
            else:  # seen once, and never dropped because it does not recur
                self._timing.blame(name, first, suspects[name][1])

    def search_timing(self, names: set[str]) -> Results:
        """Tries many more schedules on these outputs. Returns the undelayed results that it compared them with."""
        steady = self._exam.run(STEADY)
        self._timing.search(steady, names - self._timed)
        self._timed |= names
        return steady

    def _variations(self) -> list[Conditions]:
        schedule = self._exam.first_schedule
        variations = [Conditions(LARGE, Placement.END), Conditions(ZERO, Placement.START, schedule)]
        if self._exam.subject.backend.sees_races:
            variations[0] = replace(variations[0], schedule=schedule + 1)
        elif self._trial.kernels:
            variations.append(Conditions(LARGE, schedule=schedule + 1))
        variations += [Conditions(NEGATIVE)] if self._trial.unwritten_reads else []
        return variations if self.guard_pages else [replace(each, placement=Placement.PADDED) for each in variations]

    def _repeating(self, variant: Variant, names: set[str]) -> set[str]:
        """The outputs that the variant repeats without its poison and delays, and that the first run repeats too."""
        conditions, results = variant
        control = replace(conditions, poison=NAN, schedule=conditions.schedule and 0)
        for again, earlier in ((control, results), (control, results), (AGAIN, self._first)):
            if names:
                names = names - set(self._likeness.differences(self._exam.run(again), earlier, names))
        return names

    def _find_unwritten(self, under_nan: Results, under_large: Results, under_zero: Results) -> None:
        """An element is unwritten if it is the poison every time."""
        exam, case = self._exam, self._exam.stimulus.case
        large = LARGE.output if isinstance(case.target, CudaTarget) else LARGE.scratch
        for name in changed(under_nan, under_large, under_nan):
            first, second, third = under_nan[name], under_large.get(name), under_zero.get(name)
            if first is None or second is None or third is None or name in case.inplace:
                continue
            if not (same_form(first, second) and same_form(first, third)):
                continue
            is_returned = case.call is not None and name not in case.call.names  # so the launcher allocated it
            dtype = exam.stimulus.dtype_of(name)
            holds = holds_half if dtype and dtype.is_packed and first.itemsize == 1 and first.ndim else holds_byte
            untouched: torch.Tensor = holds(second, large)
            if is_returned:
                untouched |= holds(second, LARGE.scratch)
            if bool(untouched.any()):
                untouched &= holds(first, NAN.output) & holds(third, ZERO.output)
            if bool(untouched.any()):
                drawn = map_of(name, untouched)
                exam.report(Kind.UNWRITTEN, f"leaves {name} unwritten: {drawn.where}", name, drawn)
                if name in case.unordered:  # sorting puts each poison in another place
                    untouched = untouched.any(-1, keepdim=True).expand(untouched.shape)
                exam.explain(name, untouched)

    def _note_what_ran(self) -> None:
        exam = self._exam
        exam.ran |= {Kind.UNWRITTEN, Kind.UNINITIALIZED}
        for name, tensor in self._first.items():
            if tensor is None:
                continue
            is_judged = self._likeness.has_bound(name, tensor) or exam.subject.is_free(name)
            if exam.stimulus.case.is_deterministic(name) or is_judged:
                exam.ran |= {Kind.NONDETERMINISTIC, Kind.RACE} if self._trial.kernels else {Kind.NONDETERMINISTIC}
            else:
                reason = f"{name} is not deterministic and has no reference to bound that"
                exam.skip((Kind.NONDETERMINISTIC, Kind.RACE), reason)
                exam.notes.append(f"{reason}: only gross effects of poison were looked for in it.")
