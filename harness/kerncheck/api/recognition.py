"""Tells a case file from other YAML by its look, so that a case with a mistake is still one. It parses nothing."""

import difflib
import re
import textwrap
from collections.abc import Mapping
from pathlib import Path

from kerncheck.compile.decoding import decode

_MOST_BYTES = 2**20
_MISTYPED = 0.8  # how like one of a case's keys another must be
_KEY = re.compile(r"""^["']?([^\s:#"'-][^:\n"']*?)["']?[ \t]*:""", re.MULTILINE)
_FLOW_KEY = re.compile(r"""[{,]\s*(?=["']?(?:target|reference|inputs|outputs|params)["']?\s*:)""")
_CODE = re.compile(
    r"""\b(?: expr["']?\s*: | python["']?\s*:\s*["']?(?!python\d)(?:\S+\.py\b|[^\W\d][\w.]*[.:][^\W\d])
            | (?:cuda|ptx|cubin)["']?\s*:[^\n]*\.(?:cuh?|ptx|cubin)\b | kernel["']?\s*:.*\bgrid["']?\s*: )""",
    re.VERBOSE | re.DOTALL,
)
_SHAPE = re.compile(r"""\bshape["']?\s*:""")
_BARE_CODE = re.compile(r"[\w)\]]\s*(?:[*+@(\[]|\s[-/]\s)|\.(?:py|cuh?|ptx|cubin)\b|\b(?:torch|F)\.\w")


def looks_like_a_case(file: Path) -> bool:
    try:
        with file.open("rb") as stream:
            text = decode(stream.read(_MOST_BYTES))
    except (OSError, UnicodeDecodeError):
        return False
    if "target" not in text and "reference" not in text:
        return False
    text = re.sub(r"(?m)(^|[ \t])#.*", "", "\n".join(text.replace("\xa0", " ").replace("\ufeff", "").splitlines()))
    return any(map(_is_case, re.split(r"(?m)^---", text)))


def _is_case(document: str) -> bool:
    """Whether it names code as only a case does, or has tensors beside code; and most of its keys are a case's."""
    document = textwrap.dedent(document).strip()
    if document.startswith("{"):
        document = _FLOW_KEY.sub("\n", document)
    _, *parts = _KEY.split(document)
    entries = dict(zip(parts[::2], parts[1::2], strict=True))
    names_code = any(_CODE.search(entries.get(key, "")[:2000]) for key in ("target", "reference"))
    if not names_code and not _has_tensors_and_code(entries):
        return False

    from kerncheck.case.model import Case  # which takes a while, so only a likely case pays for it

    keys = list(Case.file_keys())
    foreign = [key for key in entries if key not in keys and not key.startswith("x-")]
    if names_code:
        return len(foreign) <= len(entries) // 2
    return all(difflib.get_close_matches(key, keys, cutoff=_MISTYPED) for key in foreign)


def _has_tensors_and_code(entries: Mapping[str, str]) -> bool:
    """Whether it has shaped inputs, and a target or reference that is more than a model's `target: cuda`."""
    target, reference, inputs = (entries.get(key, "").strip() for key in ("target", "reference", "inputs"))
    if not _SHAPE.search(inputs):
        return False
    if ":" in target or ("target" in entries and ("params" in entries or reference)):
        return True
    names = set(re.findall(r"""(\w+)["']?\s*:""", inputs))
    return any(
        _BARE_CODE.search(code[:2000]) or names.intersection(re.findall(r"\w+", code)[:1])
        for code in (target, reference)
    )
