"""Users' text in Markdown, where it stands only in code spans and blocks."""

import re

from kerncheck.results.summary import printable, shortened

MAX_CHARACTERS = 60_000  # GitHub takes 65,536 in a comment
_LONGEST_BLOCK = 2000
_LONGEST_SPAN = 300


def span(text: str) -> str:
    text = shortened(" ".join(printable(text).split()), _LONGEST_SPAN) or " "
    ticks, gap = _fence(text, 1), " " if "`" in text else ""
    return f"{ticks}{gap}{text}{gap}{ticks}"


def block(text: str) -> str:
    text = shortened(printable(text), _LONGEST_BLOCK)
    return f"{_fence(text, 3)}text\n{text}\n{_fence(text, 3)}"


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
