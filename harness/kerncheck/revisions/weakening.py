"""Finds the edits of a case that make it check less."""

from collections.abc import Iterator, Mapping

import yaml

from kerncheck.case.documents import Written
from kerncheck.case.expressions import Expr
from kerncheck.case.model import Case, Choices, CudaTarget, RangeParam
from kerncheck.case.tensors import Regime

# A case checks less with more under these keys, and with less under those.
_EXCUSES = ("where", "known", "destroys", "reuses", "given", "absent", "requires", "rejects", "unordered", "precision")
_DEMANDS = ("grad", "inplace", "examples", "faults")
_CHECKS = ("reference", "validate", "same_bits_as", "batch")  # which an edit may improve, but not remove
_USUAL = frozenset(Regime) - {Regime.EXTREME, Regime.EXTREME_ROWS, Regime.SPECIAL}


def plain(written: Written | None) -> object:
    """What was written, without its lines and style."""
    if written is None or written.is_null:
        return None
    if isinstance(written.value, dict):
        return {key: plain(each) for key, each in written.value.items()}
    return [plain(each) for each in written.value] if isinstance(written.value, tuple) else written.value


def written_under(case: Case, key: str) -> object:
    document = case.document.value
    return plain(document.get(key)) if isinstance(document, dict) else None


def weakenings(old: Case, new: Case) -> Iterator[tuple[str, str]]:
    """Each key, and what the edit did to it."""
    for name in old.params.keys() & new.params.keys():
        if lost := _lost_values(old.params[name], new.params[name]):
            yield f"params.{name}", f"no longer has {lost}"
    yield from _of_inputs(old, new)
    for key in _EXCUSES:
        if added := [each for each in _entries(new, key) if each not in _entries(old, key)]:
            yield key, f"gains {_shown(added)}"
    for key in _DEMANDS:
        before, now = (list(case.faults) if key == "faults" else _entries(case, key) for case in (old, new))
        if removed := [each for each in before if not any(_covers(other, each) for other in now)]:
            yield key, f"loses {_shown(removed)}"
    yield from ((key, "is removed") for key in _CHECKS if written_under(old, key) and not written_under(new, key))
    yield from ((key, "is turned off") for key in ("graph", "draw") if getattr(old, key) and not getattr(new, key))
    if archs := [arch for arch in old.archs if arch not in new.archs]:
        yield "archs", f"loses {', '.join(archs)}"
    if any(
        old.is_deterministic(name) > new.is_deterministic(name) for name in (*old.deterministic, *new.deterministic)
    ):
        yield "deterministic", "no longer promises the bits"
    if any(_is_looser(old, new, name) for name in (*old.tolerance, *new.tolerance)):
        yield "tolerance", f"is now {_shown([written_under(new, 'tolerance')])}"
    for name in old.outputs.keys() & new.outputs.keys():
        if new.outputs[name].init and not old.outputs[name].init:
            yield f"outputs.{name}.init", "clears what was poisoned"


def _lost_values(old: Choices | RangeParam, new: Choices | RangeParam) -> str:
    def has(value: object) -> bool:
        if isinstance(new, Choices):
            return value in new.values
        is_inside = (
            isinstance(value, int | float)
            and new.min <= value <= new.max
            and not value % (new.multiple_of or value or 1)
        )
        return is_inside or value in new.also

    if isinstance(old, Choices):
        is_constant = isinstance(new, Choices) and len(old.values) == len(new.values) == 1
        return "" if is_constant else ", ".join(str(value) for value in old.values if not has(value))
    if isinstance(new, Choices):
        return f"the range from {old.min} to {old.max}"
    lost = [f"values below {new.min}"] * (new.min > old.min) + [f"values above {new.max}"] * (new.max < old.max)
    if (old.multiple_of or 1) % (new.multiple_of or 1):
        lost.append(f"values that are no multiple of {new.multiple_of}")
    return ", ".join(lost or [str(value) for value in old.also if value not in new.also])


def _of_inputs(old: Case, new: Case) -> Iterator[tuple[str, str]]:
    written = [written_under(case, "inputs") for case in (old, new)]
    for name in old.inputs.keys() & new.inputs.keys():
        before, now = old.inputs[name], new.inputs[name]
        if regimes := {each.family for each in before.values or _USUAL} - {
            each.family for each in now.values or _USUAL
        }:
            yield f"inputs.{name}.values", f"loses {', '.join(sorted(regimes))}"
        if before.layout and (layouts := set(before.layout) - set(now.layout or ())):
            yield f"inputs.{name}.layout", f"loses {', '.join(sorted(layouts))}"
        elif now.layout and not before.layout and not isinstance(old.target, CudaTarget):
            yield f"inputs.{name}.layout", f"is now only {', '.join(now.layout)}"
        if now.range and not _is_wider(before.range, now.range):
            yield f"inputs.{name}.range", f"is now [{now.range[0].text}, {now.range[1].text}]"
        specs = [each.get(name) if isinstance(each, dict) else None for each in written]
        for key in ("from", "unused", "least", "unique"):
            had, has = (spec.get(key) if isinstance(spec, dict) else None for spec in specs)
            if has is not None and had is None:
                yield f"inputs.{name}.{key}", "is added"


def _is_wider(old: tuple[Expr, Expr] | None, new: tuple[Expr, Expr]) -> bool:
    """Or the same. Ends that depend on params must be written alike."""

    def reaches(before: Expr, now: Expr, sign: int) -> bool:
        return before.text == now.text or (
            not (before.names or now.names) and sign * (now.number({}) - before.number({})) >= 0
        )

    return old is not None and reaches(old[0], new[0], -1) and reaches(old[1], new[1], 1)


def _is_looser(old: Case, new: Case, output: str) -> bool:
    """A tolerance in place of the derived bound counts as looser."""
    before, now = old.tolerance_of(output), new.tolerance_of(output)
    if before is None or now is None:
        return now is not None
    return now.atol > before.atol or now.rtol > before.rtol or (now.ulps or 0) > (before.ulps or 0)


def _entries(case: Case, key: str) -> list[object]:
    """A `reason` is no part of an entry."""
    value = written_under(case, key)
    if isinstance(value, dict) and key != "known":
        return [{name: each} for name, each in value.items()]
    entries = value if isinstance(value, list) else [value] * (value is not None)
    return [
        {name: part for name, part in each.items() if name != "reason"} if isinstance(each, dict) else each
        for each in entries
    ]


def _covers(new: object, old: object) -> bool:
    """A listed example may gain a param, and new `digests` are accepted bits."""
    if isinstance(new, Mapping) and isinstance(old, Mapping):
        return all(key in new if key == "digests" else new.get(key) == value for key, value in old.items())
    return new == old


def _shown(entries: list[object]) -> str:
    text = yaml.safe_dump(entries, default_flow_style=True, width=1000, sort_keys=False, allow_unicode=True)
    return text.strip()[1:-1].replace("'", "")
