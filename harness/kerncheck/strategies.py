"""A case's examples as a Hypothesis strategy, for a test of your own under `@given`."""

import os
from dataclasses import dataclass, field
from pathlib import Path

import torch
from hypothesis import strategies as st

from kerncheck.case.loader import load_file
from kerncheck.case.model import BadCase, Case, Layout
from kerncheck.errors import CaseError, display_path, suggestion
from kerncheck.examples.budget import Budget
from kerncheck.examples.example import Example
from kerncheck.examples.layouts import arrangement
from kerncheck.examples.plan import given_examples
from kerncheck.examples.space import Space, accepted
from kerncheck.examples.strategies import examples_in
from kerncheck.examples.tensors import make_inputs

__all__ = ["CaseExample", "examples"]


@dataclass(frozen=True)
class CaseExample(Example):
    """An example that can make its tensors. `params`, `seed`, `values` and `layout` are as in a case's `examples`."""

    case: Case = field(kw_only=True, repr=False, compare=False)

    def inputs(self, device: torch.device | str = "cpu") -> dict[str, torch.Tensor | None]:
        """New tensors by name, in the case's order and their drawn layouts. One whose `when` is false is None."""
        inputs = make_inputs(self.case, self, device)
        for name, values in inputs.items():
            if values is not None:
                plan = arrangement(values.shape, self.layout.get(name, Layout.CONTIGUOUS))
                view = values.new_zeros(plan.extent).as_strided(values.shape, plan.strides, plan.offset)
                inputs[name] = view.copy_(values).detach()
        return inputs


def examples(
    path: str | os.PathLike[str], *, name: str | None = None, max_elements: int = 2**20
) -> st.SearchStrategy[CaseExample]:
    """The examples of the case in a file, which meet its `where` and not its `rejects`.

    `name` picks one of a file's several cases. `max_elements` bounds the elements of an example's inputs and outputs
    together. A case with `draw: false` gives the examples that it lists, whatever their size.
    """
    case = _case_in(Path(path), name)
    space, budget = Space(case, accepted(case)), Budget(elements=max_elements, typical=max_elements // 16)
    if not case.draw:
        listed = given_examples(case, 0, budget)
        kept = [each for each in listed if not (case.rejects and case.rejects.holds(case.scope(each.params)))]
        strategy = st.sampled_from(kept)
    elif (least := space.size(space.refilled(space.smallest()))) > max_elements:
        cause = f"the smallest example has {least:,} elements, over max_elements={max_elements!r}"
        raise CaseError(cause, case.locate("inputs"))
    else:
        strategy = examples_in([space], budget)
    return strategy.map(lambda example: CaseExample(**vars(example), case=case))


def _case_in(path: Path, name: str | None) -> Case:
    cases = load_file(path)
    chosen = [case for case in cases if name in (None, case.name)]
    if len(chosen) == 1 and isinstance(chosen[0], Case):
        return chosen[0]
    for case in chosen or cases:  # a case that does not load may have lost its name
        if isinstance(case, BadCase):
            raise case.error
    names = [case.name for case in cases]
    held = f"{display_path(path)} holds {', '.join(map(repr, names)) or 'no case'}"
    if name is not None:
        raise CaseError(f"no case is named {name!r}: {held}.{suggestion(name, names)}")
    raise CaseError(f"{held}. Pick one with `name=`" if cases else held)
