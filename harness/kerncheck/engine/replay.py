"""Examples to and from their stored forms: in results, in a corpus, and as a reproducer."""

import hashlib
import json
import math
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from kerncheck.case.expressions import Value
from kerncheck.case.given import Digests
from kerncheck.case.model import BadCase, Case, Choices, Layout, Regime
from kerncheck.case.reproducer import reproducer_text
from kerncheck.checks.verdict import Verdict
from kerncheck.engine.tally import Sighting
from kerncheck.errors import CaseError, display_path
from kerncheck.examples.example import Example
from kerncheck.examples.options import ANY_UPSTREAM, options_of
from kerncheck.examples.sizes import elements
from kerncheck.results.corpus import CaseCorpus, Corpus, KeptExample
from kerncheck.results.model import Scalar, StoredExample
from kerncheck.results.summary import counted
from kerncheck.workers.settings import Settings


def full_name(case: Case | BadCase) -> str:
    """For a case that shares its name."""
    return f"{display_path(case.file)}:{case.name}"


def kept_for(case: Case, identity: str, corpus: Corpus) -> CaseCorpus:
    """The case's part of the corpus, named as it is to be written. The run that stored it may have had other cases."""
    own = corpus.read(full_name(case))
    if own.turns:
        return own
    return corpus.read(case.name).model_copy(update={"case": identity})


def scalar(value: Value) -> Scalar:
    """A param as JSON holds it."""
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    return value if isinstance(value, bool | int | float | None) else str(value)


def scalars(params: Mapping[str, Value]) -> dict[str, Scalar]:
    return {name: scalar(value) for name, value in params.items()}


def rounded(figure: float) -> float:
    return float(f"{figure:.3g}")


def drawn_fields(example: Example) -> dict[str, Any]:
    """What every stored form of an example has."""
    return {
        "params": scalars(example.params),
        "seed": example.seed,
        "values": {name: str(regime) for name, regime in example.values.items()},
        "layout": {name: str(layout) for name, layout in example.layout.items()},
    }


def key_of(example: Example | StoredExample | KeptExample) -> str:
    """Equal for an example and its stored forms."""
    parts = [scalars(example.params), example.seed, example.values, example.layout, example.arch]
    return json.dumps(parts, sort_keys=True)


def kept(example: Example, backend: str) -> KeptExample:
    return KeptExample(**drawn_fields(example), data=_digest(example.data), backend=backend, arch=example.arch)


def stored_example(example: Example, verdict: Verdict) -> StoredExample:
    return StoredExample(
        **drawn_fields(example),
        arch=example.arch,
        outcome=verdict.outcome,
        inputs=verdict.input_digest,
        outputs=dict(verdict.output_digests),
        error_ratio={name: rounded(ratio) for name, ratio in verdict.error_ratio.items()},
        rms_error={name: rounded(error) for name, error in verdict.rms_error.items()},
        found=tuple(dict.fromkeys(finding.key for finding in verdict.findings)),
    )


def restored(
    case: Case, stored: StoredExample | KeptExample, settings: Settings, data: Mapping[str, object] | None = None
) -> Example | None:
    """None if the case no longer allows it, or if it is too large for this back end.

    A param that the case has gained since takes its value if it has only one, and in a corpus's example its first.
    One that the case has lost is dropped.
    `data` is that of the entry of `examples` from which it came, for a stored form that does not say.
    """
    wanted = stored.data if isinstance(stored, KeptExample) else ""
    if data is None:
        data = next((each for each in ({}, *(entry.data for entry in case.examples)) if _digest(each) == wanted), None)
    if data is None or not _allows_dress(case, stored):
        return None
    params: dict[str, Value] = {}
    is_renamed = bool(stored.params.keys() - case.params.keys())
    for name in case.params:
        is_new = name not in stored.params
        found = _ends(case, name) if is_new else _values(case, name, stored.params[name], bool(data))
        if not found or (is_new and found[1:] and (is_renamed or not isinstance(stored, KeptExample))):
            return None
        params[name] = found[0]
    listed = any(entry.params and entry.params.items() <= params.items() for entry in case.examples)
    is_withdrawn = not any(entry.params.items() <= params.items() and entry.data == data for entry in case.examples)
    if isinstance(stored, KeptExample) and not case.draw and is_withdrawn:
        return None
    is_foreign = isinstance(stored, KeptExample) and stored.backend != settings.backend
    try:
        if not (listed or case.admits(params)):
            return None
    except CaseError:
        return None
    if elements(case, params) > (
        settings.budget.elements if is_foreign else math.inf if listed else settings.budget.limit
    ):
        return None
    values = {name: Regime(regime) for name, regime in stored.values.items()}
    layout = {name: Layout(each) for name, each in stored.layout.items()}
    return Example(params, stored.seed, values, layout, data, stored.arch)


def all_restored(
    case: Case, stored: Iterable[StoredExample | KeptExample], settings: Settings, whose: str
) -> tuple[list[Example], list[str]]:
    """The examples that can run, and a note if others cannot."""
    distinct = {(key_of(each), each.data if isinstance(each, KeptExample) else ""): each for each in stored}
    found = [restored(case, each, settings) for each in distinct.values()]
    lost = sum(example is None for example in found)
    why = "the case has changed, or this back end draws smaller ones"
    note = f"{counted(lost, 'example')} of {whose} did not run: {why}."
    return [example for example in found if example is not None], [note] if lost else []


def unreplayable(case: Case, stored: CaseCorpus, corpus: Corpus, settings: Settings) -> list[str]:
    """A note for each of the corpus's findings whose example cannot run, and which may well be there still."""
    return [
        f"The corpus's finding ({failure.title}) was not replayed, since the case no longer allows its example here. "
        f"To try it: kerncheck run {shlex.quote(display_path(corpus.reproducer(stored.case, failure)))}"
        for failure in stored.failures
        if restored(case, failure.example, settings) is None
    ]


def _values(case: Case, name: str, stored: Scalar, from_data: bool) -> list[Value]:
    """The param's values that are stored as `stored`."""
    param = case.params[name]
    allowed: list[Value] = [*(param.values if isinstance(param, Choices) else param.also)]
    allowed += [entry.params[name] for entry in case.examples if name in entry.params]
    if from_data and type(stored) is int:  # the data's shape may have set it
        allowed.append(stored)
    elif not isinstance(param, Choices) and isinstance(stored, int | float) and type(stored) is type(param.min):
        fits = param.min <= stored <= param.max and not (param.multiple_of and stored % param.multiple_of)
        allowed += [stored] if fits else []
    return [value for value in allowed if repr(scalar(value)) == repr(stored)]


def _ends(case: Case, name: str) -> list[Value]:
    """The param's choices, or else the values that its range names."""
    param = case.params[name]
    return list(param.values if isinstance(param, Choices) else dict.fromkeys((param.min, param.max, *param.also)))


def _allows_dress(case: Case, stored: StoredExample | KeptExample) -> bool:
    """Whether the regimes and layouts are among those that the case draws or lists."""
    allowed: set[tuple[str, str]] = {
        (name, each) for name, options in options_of(case).items() for each in (*options.regimes, *options.layouts)
    }
    allowed |= {pair for entry in case.examples for pair in (*entry.values.items(), *entry.layout.items())}
    if any(ANY_UPSTREAM in (*entry.values, *entry.layout) for entry in case.examples):  # shrinking makes these plain
        allowed |= {(ANY_UPSTREAM, Regime.NORMAL), (ANY_UPSTREAM, Layout.CONTIGUOUS)}
    return (
        {*stored.values.items(), *stored.layout.items()} <= allowed
        and set(stored.values.values()) <= set(Regime)
        and set(stored.layout.values()) <= set(Layout)
    )


def _digest(data: Mapping[str, object]) -> str:
    text = repr(sorted((name, item.name if isinstance(item, Path) else item) for name, item in data.items()))
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12] if data else ""


def reproducer_of(case: Case, sighting: Sighting, folder: Path, digests: Digests | None = None) -> str:
    """The text of a file in `folder`. `digests` is for a finding that the bits are not those."""
    comment = f"{sighting.finding.kind}: {sighting.finding.message.splitlines()[0]}"
    if sighting.earlier:
        comment += "\nIt shows in the last example, after the others have run in the same process."
    return reproducer_text(case, (*sighting.earlier, sighting.example), folder=folder, comment=comment, digests=digests)
