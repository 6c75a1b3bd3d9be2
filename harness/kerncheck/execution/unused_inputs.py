"""Inputs and params that reach nothing, as when a function calls them by other names and has defaults for those."""

import re
from collections.abc import Iterator

from kerncheck.case.documents import Written
from kerncheck.case.model import Case, Function
from kerncheck.execution.functions import names_taken

_NO_USE = (
    "name",
    "description",
    "grad",
    "examples",
    "known",
    "faults",
    "inplace",
    "destroys",
    "reuses",
    "layout",
    "where",
)


def idle_names(case: Case) -> list[str]:
    """Those that no function takes and that no expression of the case mentions."""
    used: set[str] = set()
    for function, extra in ((case.target, ()), (case.same_bits_as, ()), (case.reference, case.given)):
        if isinstance(function, Function):
            used |= names_taken(function, case, extra)
    sections = case.document.value
    assert isinstance(sections, dict)
    for key, section in sections.items():
        if key not in _NO_USE:
            used.update(word for text in _texts(section) for word in re.findall(r"\w+", text))
    return [name for name in (*case.inputs, *case.params) if name not in used]


def _texts(written: Written) -> Iterator[str]:
    value = written.value
    if isinstance(value, dict | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)
    else:
        yield str(value)
