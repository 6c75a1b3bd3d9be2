"""Says which layouts a target refused, and in what words: a refusal may be a bug that the user wants to hear of."""

import textwrap
from collections.abc import Sequence

from kerncheck.checks.verdict import Refusal, Verdict

_MOST_QUOTED = 3
_LONGEST_QUOTE = 240


def refusal_notes(verdicts: Sequence[Verdict]) -> list[str]:
    """The count, and for each place that raised, the example with the fewest tensors to suspect."""
    refused = [verdict for verdict in verdicts if verdict.outcome == "refused"]
    if not refused:
        return []
    by_place: dict[tuple[str, ...], Refusal] = {}
    for refusal in sorted(filter(None, (each.refusal for each in refused)), key=lambda each: len(each.layouts)):
        by_place.setdefault(refusal.places, refusal)
    count = f"The target refused the layout of {len(refused)} of {len(verdicts)} examples; they ran contiguous."
    return [" ".join([count, *map(_quote, list(by_place.values())[:_MOST_QUOTED])])]


def _quote(refusal: Refusal) -> str:
    layouts = " and ".join(f"{name} {layout}" for name, layout in refusal.layouts.items())
    exception = textwrap.shorten(refusal.summary, _LONGEST_QUOTE, placeholder=" ...")
    place = "".join(f" at {each}" for each in refusal.places[-1:])
    return f'With {layouts}, it raises "{exception}"{place}.'
