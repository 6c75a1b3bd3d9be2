"""Gives one revision's version of a case the target of another's, with the values that only that target needs."""

import re

from kerncheck.case.expressions import Expr
from kerncheck.case.model import Case, CudaTarget
from kerncheck.revisions.weakening import constants, successors, written_under

_NOT_DRAWN_BY = {"name", "description", "params", "let", "target", "workspace", "same_bits_as", "faults", "examples"}


def has_other_target(one: Case, other: Case) -> bool:
    is_edited = any(written_under(one, key) != written_under(other, key) for key in ("target", "workspace"))
    return is_edited or bool(_launch_values(one, other))


def grafted(case: Case, donor: Case) -> Case | None:
    """`case` with the donor's target. None if that cannot take its params and tensors."""
    if not has_other_target(case, donor):
        return case.model_copy(update={"target": donor.target})
    where = donor.locate("params")
    lets = {old: Expr(new, where) for old, new in successors(donor, case).items() if old not in _names(case)}
    lets |= {name: each for name, each in _as_lets(donor).items() if name not in (*lets, *_names(case))}
    if not _names(donor) - donor.workspace.keys() - donor.let.keys() <= _names(case) | lets.keys():
        return None
    own = _launch_values(case, donor)
    lets |= {name: each for name, each in own.items() if name not in donor.let}
    lets |= {name: each for name, each in case.let.items() if name not in own}
    lets |= {name: each for name, each in donor.let.items() if name in own or name not in _names(case)}
    return case.model_copy(update={"target": donor.target, "workspace": donor.workspace, "let": lets})


def _launch_values(case: Case, donor: Case) -> dict[str, Expr]:
    """The donor's `let` values and constants that only shape its launches, as a block size does, if any differs."""
    target = written_under(donor, "target")
    if not isinstance(donor.target, CudaTarget):
        return {}
    names = _used(donor, [_without_args(target), written_under(donor, "workspace")])
    names -= _used(case, [written_under(case, key) for key in Case.file_keys().keys() - _NOT_DRAWN_BY])
    theirs, ours = ({**_as_lets(each), **each.let} for each in (donor, case))
    values = {name: each for name, each in theirs.items() if name in names and name in ours}
    return values if any(each.text != ours[name].text for name, each in values.items()) else {}


def _without_args(target: object) -> object:
    if isinstance(target, dict):
        return [_without_args(each) for key, each in target.items() if key != "args"]
    return list(map(_without_args, target)) if isinstance(target, list) else target


def _used(case: Case, written: object) -> set[str]:
    """The words in what was written, and those behind the `let` values among them."""
    words = set(re.findall(r"\w+", str(written)))
    for name, expression in reversed(list(case.let.items())):
        words |= expression.names if name in words else set()
    return words


def _as_lets(case: Case) -> dict[str, Expr]:
    """Its constant params."""
    texts = {name: repr(each) if type(each) is str else str(each) for name, each in constants(case).items()}
    return {name: Expr(text, case.locate("params")) for name, text in texts.items()}


def _names(case: Case) -> set[str]:
    return {*case.params, *case.let, *case.inputs, *case.outputs, *case.workspace}
