"""Is a target right on contiguous tensors, and wrong on others? Then the finding is about the tensor.

The example is examined again in other layouts. That is done from outside the worker, which a symptom may end.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from kerncheck.case.model import Case, Layout
from kerncheck.checks.known import accepted_by
from kerncheck.checks.verdict import Finding, Verdict
from kerncheck.examples.example import Example
from kerncheck.examples.options import options_of
from kerncheck.kinds import Kind

# What a wrong address may look like, the most telling first. An exception is a check, if not a good one.
SYMPTOMS = (
    *(Kind.OUT_OF_BOUNDS, Kind.MISALIGNED, Kind.ACCURACY, Kind.NONFINITE, Kind.UNWRITTEN, Kind.UNINITIALIZED),
    *(Kind.CLOBBERED, Kind.BITWISE, Kind.NONDETERMINISTIC, Kind.RACE),
)
_OF_VALUES = (Kind.ACCURACY, Kind.NONFINITE)
_GROSS = 30.0  # times the bound. A smaller error may be that of another order of summation

Examine = Callable[[Example], Verdict]


@dataclass
class LayoutBlame:
    case: Case
    backend: str
    _anywhere: set[tuple[Kind, str | None]] = field(default_factory=set)  # findings that contiguous tensors have too

    def applied(self, example: Example, verdict: Verdict, examine: Examine) -> Verdict:
        """The verdict, in which what one tensor's layout causes has become a finding about that tensor."""
        symptoms, suspects = self._symptoms(example, verdict), self._suspects(example, verdict)
        if all(each.key in self._anywhere for each in symptoms):
            return verdict

        def with_only(name: str | None) -> Example:
            plain = {each: Layout.CONTIGUOUS for each in suspects if each != name}
            return replace(example, layout={**example.layout, **plain})

        plain = examine(with_only(None)) if suspects else verdict
        if new := [each for each in plain.findings if self._is_new(each, with_only(None))]:
            self._anywhere |= {each.key for each in new}
            return verdict
        blamed: list[Finding] = []
        causes: set[str] = set()
        for name in suspects:  # also if there is only one: what does not recur is no matter of layout
            alone = with_only(name)
            if found := self._symptoms(alone, seen := examine(alone)):
                causes.add(name)
                if self._is_misread(alone, seen, examine):
                    first_of_kind = {kind: next(each for each in found if each.kind == kind) for kind in _kinds(found)}
                    blamed += [self._about(name, alone.layout[name], each) for each in first_of_kind.values()]
        kept = [] if blamed else [replace(each, needs_layout_of=frozenset(causes)) for each in symptoms]
        return replace(verdict, findings=(*(each for each in verdict.findings if each not in symptoms), *kept, *blamed))

    def _suspects(self, example: Example, verdict: Verdict) -> list[str]:
        """Where a case leaves `contiguous` out of an input's layouts, its target may be only for the others."""
        refused = verdict.refusal.layouts if verdict.refusal else {}
        fixed = [
            name for name, spec in self.case.inputs.items() if spec.layout and Layout.CONTIGUOUS not in spec.layout
        ]
        unusual = [name for name, layout in example.layout.items() if layout is not Layout.CONTIGUOUS]
        return [name for name in unusual if name not in (*refused, *fixed)]

    def _is_new(self, finding: Finding, example: Example) -> bool:
        return accepted_by(self.case, finding, example, self.backend) is None

    def _symptoms(self, example: Example, verdict: Verdict) -> list[Finding]:
        return [each for each in verdict.findings if each.kind in SYMPTOMS and self._is_new(each, example)]

    def _is_misread(self, example: Example, verdict: Verdict, examine: Examine) -> bool:
        """Wrong addresses spoil ordinary values, and grossly. A path of its own may just round otherwise."""
        options = options_of(self.case)
        plainest = {
            name: options[name].regimes[0] for name in example.values if name in options and options[name].regimes
        }
        ordinary = replace(example, values={**example.values, **plainest})
        if ordinary != example and all(each.kind in _OF_VALUES for each in self._symptoms(example, verdict)):
            verdict = examine(ordinary)
        # An output with no ulps holds integers, which do not round.
        return any(
            each.excess is None or each.excess > _GROSS or each.output not in verdict.ulps
            for each in self._symptoms(ordinary, verdict)
        )

    def _about(self, name: str, layout: Layout, symptom: Finding) -> Finding:
        assumed, handle = "contiguous", "use its strides, or call `.contiguous()` on it"
        if layout is Layout.MISALIGNED:
            assumed, handle = "aligned", "take any address, or call `.clone()` on it where `data_ptr()` is not aligned"
        ways = [
            f"Either handle it: {handle}.",
            f"Or rule it out: raise unless it is {assumed}, or if no caller passes that, say `layout: contiguous`.",
        ]
        if name not in self.case.inputs:
            ways = [f"Autograd chooses an upstream gradient's layout, so {handle}."]
        elif self.case.inputs[name].layout:
            ways[1] = f"Or rule it out: take `{layout}` out of its `layout`, and raise unless it is {assumed}."
        lines = [f"assumes that `{name}` is {assumed}, and does not check", f"With {name} {layout}, {symptom.message}"]
        return Finding(symptom.kind, "\n".join([*lines, *ways]), map=symptom.map, buffer=name, assumes=name)


def _kinds(findings: list[Finding]) -> list[Kind]:
    return [kind for kind in SYMPTOMS if any(each.kind == kind for each in findings)]
