"""Finds the edits of a case that make it check less."""

import ast
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import yaml

from kerncheck.case.documents import Written
from kerncheck.case.expressions import Expr, Value, parse
from kerncheck.case.model import Buffer, Case, Choices, CudaTarget, Input, RangeParam
from kerncheck.case.tensors import Regime
from kerncheck.errors import CaseError
from kerncheck.examples.plan import DEFAULT_COUNT

# A case checks less with more under these keys, and with less under those.
_EXCUSES = (
    "known",
    "destroys",
    "reuses",
    "given",
    "absent",
    "requires",
    "rejects",
    "unordered",
    "precision",
    "keep",
)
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
    for name, successor in successors(old, new).items():
        before, now = old.params[name], new.params[successor]
        if not (_is_constant(before) and _is_constant(now)) and (lost := _lost_values(before, now)):
            yield f"params.{successor}", f"no longer has {lost}"
    if new.params.keys() <= old.params.keys():
        removed = (name for name, each in old.params.items() if name not in new.params and not _is_constant(each))
        yield from (("params", f"loses {name}") for name in removed)
    yield from _of_inputs(old, new)
    yield from _of_forms(old, new)
    yield from _of_promises(old, new)


def weakened_defaults(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """The same for `[tool.kerncheck]`, but for the keys that become part of each case."""
    before, now = (each.get("examples", DEFAULT_COUNT) for each in (old, new))
    if now < before:
        yield "examples", f"falls from {before} to {now}"
    if lost := [each for each in old.get("require", ()) if each not in new.get("require", ())]:
        yield "require", f"loses {', '.join(lost)}"
    if gained := [each for each in new.get("allow_bits", ()) if each not in old.get("allow_bits", ())]:
        yield "allow-bits", f"gains {', '.join(gained)}"
    for key in ("allow_skip", "shard"):
        if new.get(key) and not old.get(key):
            yield key.replace("_", "-"), "is added"
    for key in ("fail_on_skip", "corpus", "baseline"):
        if old.get(key) and not new.get(key):
            yield key.replace("_", "-"), "is removed"


def _of_promises(old: Case, new: Case) -> Iterator[tuple[str, str]]:
    for key in _EXCUSES:
        added = [each for each in _entries(new, key) if each not in _entries(old, key)]
        if added := [each for each in added if key != "precision" or not _is_strict(each, old)]:
            yield key, f"gains {_shown(added)}"
    had = {_normal(_spelled_out(each, old, successors(old, new))) for each in old.where}
    if conditions := [each.text for each in new.where if _normal(_spelled_out(each, new, {})) not in had]:
        yield "where", f"gains {', '.join(conditions)}"
    for key in _DEMANDS:
        before, now = (list(case.faults) if key == "faults" else _entries(case, key) for case in (old, new))
        if removed := [each for each in before if not any(_covers(other, each) for other in now)]:
            yield key, f"loses {_shown(removed)}"
    yield from ((key, "is removed") for key in _CHECKS if written_under(old, key) and not written_under(new, key))
    yield from ((key, "is turned off") for key in ("graph", "draw") if getattr(old, key) and not getattr(new, key))
    if new.guessed and not old.guessed:
        yield "guessed", "is turned on"
    if new.grad_range and not _is_wider(old.grad_range, new.grad_range, (old, new)):
        yield "grad_range", f"is now [{new.grad_range[0].text}, {new.grad_range[1].text}]"
    for key in ("reference", "same_bits_as"):
        was_own, is_own = (written_under(case, key) == written_under(case, "target") for case in (old, new))
        if is_own and not was_own and written_under(old, key) not in (None, written_under(new, key)):
            yield key, "is now the target itself"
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


def _is_strict(precision: object, old: Case) -> bool:
    """Whether no precision that follows the data is wider."""
    widest = "float64" if "float64" in str(plain(old.document)) else "float32"
    return not old.precision and precision in ("exact", "float64", widest)


def successors(old: Case, new: Case) -> dict[str, str]:
    """The new name of each param that is still there. Those that went and came are taken to be renamed, in order."""
    gone, come = ([name for name in one.params if name not in other.params] for one, other in ((old, new), (new, old)))
    renamed = dict(zip(gone, come, strict=True)) if len(gone) == len(come) else {}
    return {name: name for name in old.params if name in new.params} | renamed


def _is_constant(param: Choices | RangeParam) -> bool:
    return isinstance(param, Choices) and len(param.values) == 1


def _of_forms(old: Case, new: Case) -> Iterator[tuple[str, str]]:
    """Shapes and dtypes that are no longer drawn, although the params have lost nothing."""
    renamed, old_constants, new_constants = successors(old, new), constants(old), constants(new)
    # What a param lost is said of that param, so it keeps its name. Only a constant on both sides shows its value.
    fixed = [name for name in old_constants if name not in renamed or renamed[name] in new_constants]
    old_words = renamed | {name: str(old_constants[name]) for name in fixed}
    varied = {renamed[name] for name in renamed if name not in fixed}
    new_words = {name: str(value) for name, value in new_constants.items() if name not in varied}

    def is_kept(before: Expr, now: Expr) -> bool:
        texts = _spelled_out(before, old, old_words), _spelled_out(now, new, new_words)
        if len({_normal(text) for text in texts}) == 1:
            return True
        had, has = _values_of(before, old), _values_of(now, new)
        return had is not None and has is not None and not _lost_values(had, has)

    tensors: list[tuple[str, Input | Buffer, Input | Buffer]] = [
        *((f"inputs.{name}", old.inputs[name], new.inputs[name]) for name in old.inputs.keys() & new.inputs.keys()),
        *(
            (f"outputs.{name}", old.outputs[name], new.outputs[name])
            for name in old.outputs.keys() & new.outputs.keys()
        ),
    ]
    for key, before, now in tensors:
        if not is_kept(before.dtype, now.dtype):
            yield f"{key}.dtype", f"is now {_spelled_out(now.dtype, new, new_words)}"
        if before.shape is None or now.shape is None:
            continue
        if len(before.shape) != len(now.shape) or not all(map(is_kept, before.shape, now.shape)):
            yield (
                f"{key}.shape",
                f"is now [{', '.join(_spelled_out(each, new, new_words) for each in now.shape)}]",
            )


def _spelled_out(expression: Expr, case: Case, words: Mapping[str, str]) -> str:
    """With `let` values and those `words` in place of their names."""

    def meaning(word: re.Match[str]) -> str:
        name = word[0]
        if name in case.let:
            return f"({_spelled_out(case.let[name], case, words)})"
        return words.get(name, name)

    return re.sub(r"\b[^\W\d]\w*", meaning, expression.text)


def _normal(text: str) -> str:
    """Without the spaces and brackets that change nothing."""
    with suppress(ValueError):
        return ast.unparse(parse(text))
    return text


def constants(case: Case) -> dict[str, Value]:
    return {
        name: each.values[0] for name, each in case.params.items() if isinstance(each, Choices) and _is_constant(each)
    }


def _values_of(expression: Expr, case: Case) -> Choices | RangeParam | None:
    """Those of a param, or of an expression over constants."""
    if expression.text in case.params:
        return case.params[expression.text]
    with suppress(CaseError):
        return Choices(values=(expression.value(constants(case)),))
    return None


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
        return ", ".join(str(value) for value in old.values if not has(value))
    if isinstance(new, Choices):
        return f"the range from {old.min} to {old.max}"
    lost = [f"values below {new.min}"] * (new.min > old.min) + [f"values above {new.max}"] * (new.max < old.max)
    if isinstance(old.min, float) and not isinstance(new.min, float):
        lost.append("values that are not whole")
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
        if now.range and not _is_wider(before.range, now.range, (old, new)):
            yield f"inputs.{name}.range", f"is now [{now.range[0].text}, {now.range[1].text}]"
        specs = [each.get(name) if isinstance(each, dict) else None for each in written]
        for key in ("from", "unused", "least", "unique"):
            had, has = (spec.get(key) if isinstance(spec, dict) else None for spec in specs)
            if has is not None and had != has and (had is None or key in ("from", "unused")):
                yield f"inputs.{name}.{key}", "is added" if had is None else "is edited"


def _is_wider(old: tuple[Expr, Expr] | None, new: tuple[Expr, Expr], cases: tuple[Case, Case]) -> bool:
    """Or the same. Ends that depend on params must be written alike, once `let` values are spelled out."""

    def reaches(before: Expr, now: Expr, sign: int) -> bool:
        had = replace(before, text=_spelled_out(before, cases[0], successors(*cases)))
        has = replace(now, text=_spelled_out(now, cases[1], {}))
        return _normal(had.text) == _normal(has.text) or (
            not (had.names or has.names) and sign * (has.number({}) - had.number({})) >= 0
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
