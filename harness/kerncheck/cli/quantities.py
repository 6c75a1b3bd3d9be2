"""Reads the values of options that are more than a number."""

import re
from collections.abc import Mapping, Sequence

from kerncheck.errors import SetupError, suggestion
from kerncheck.kinds import Kind
from kerncheck.results.model import Skips

_NUMBER = r"(\d{1,15}(?:\.\d*)?|\.\d+)"
_SECONDS = {"": 1, "s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60}
_SECONDS |= {"h": 3600, "hr": 3600, "hour": 3600, "d": 86400, "day": 86400}
_MOST_SECONDS = 1000 * 365 * 86400.0
_MOST_DEVICES = 256


def seconds(text: str) -> float:
    """`90`, `10m`, `1h30m` or `2 hours`."""
    part = re.compile(rf"{_NUMBER}(?![\d.])\s*([a-z]*)\s*")
    spelled = text.strip().lower()
    parts = [(number, unit if len(unit) < 3 else unit.removesuffix("s")) for number, unit in part.findall(spelled)]
    if parts and not part.sub("", spelled) and all(unit in _SECONDS and (unit or len(parts) == 1) for _, unit in parts):
        total = sum(float(number) * _SECONDS[unit] for number, unit in parts)
        if total > 0:
            return min(total, _MOST_SECONDS)
    raise SetupError(f"--time: expected a time above 0, such as 90s, 10m or 1h30m, not {text!r}")


def size(text: str) -> int:
    """`512M`, `4GB` or `1.5 GiB`. Every unit is a power of 1,024."""
    spelled = re.fullmatch(rf"{_NUMBER}\s*([kmgt]?)i?b?", text.strip().lower())
    if spelled is None or (total := int(float(spelled[1]) * 1024 ** " kmgt".index(spelled[2] or " "))) < 2**20:
        raise SetupError(f"--max-memory: expected a size of 1M or more, such as 512M or 8G, not {text!r}")
    return total


def devices(text: str) -> list[int]:
    """`0-7` or `0,2,4-5`."""
    numbers: list[int] = []
    for part in text.replace(",", " ").split() or [""]:
        spelled = re.fullmatch(r"(?:cuda:)?(\d{1,4})(?:-(\d{1,4}))?", part)
        if spelled is None or not int(spelled[1]) <= int(spelled[2] or spelled[1]) < _MOST_DEVICES:
            raise SetupError(f"--devices: expected numbers of GPUs, such as 0-7 or 0,2, not {text!r}")
        numbers += range(int(spelled[1]), int(spelled[2] or spelled[1]) + 1)
    return list(dict.fromkeys(numbers))


def shard(text: str) -> tuple[int, int]:
    """`2/4` is the second of four."""
    spelled = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", text)
    if spelled is None or not 1 <= int(spelled[1]) <= int(spelled[2]):
        raise SetupError(f"--shard: expected I/N with I from 1 to N, such as 1/4, not {text!r}")
    return int(spelled[1]), int(spelled[2])


def kinds(required: str | Sequence[str]) -> list[Kind]:
    """`race,launch`, or a list."""
    words = required.replace(",", " ").split() if isinstance(required, str) else required
    for word in words:
        if word not in list(Kind):
            raise SetupError(f"--require: there is no check {word!r}.{suggestion(word, map(str, Kind))}")
    return list(map(Kind, words))


def skips(*sources: Mapping[str, object]) -> Skips | None:
    """Which skips a run accepts, by the first of these sets of options that says."""
    for options in sources:
        if options.get("fail_on_skip") or options.get("allow_skip"):
            return "none" if options.get("fail_on_skip") else "all"
    return None
