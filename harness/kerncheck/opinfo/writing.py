"""Writes an operator's case file. It needs no torch."""

import json
import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from kerncheck.dtypes import DType
from kerncheck.errors import SetupError, display_path

_HEADER = "# Written by `kerncheck opinfo`, which replaces it unless this line is removed.\n"


@dataclass(frozen=True)
class Listed:
    name: str
    samples: Mapping[DType, Sequence[int]]  # the numbers of those that can run
    obstacles: Sequence[str]  # what the others have


def write_case(operator: Listed, folder: Path, most: int | None, seed: int) -> Path:
    """The file lists at most so many samples. One that the user has taken over is left as it is."""
    path = folder / (re.sub(r"[^\w.]", "_", operator.name) + ".yaml")
    try:
        if not path.exists() or path.read_bytes().startswith(_HEADER.encode()):
            folder.mkdir(parents=True, exist_ok=True)
            draft = path.with_name(f".{path.name}.{os.getpid()}")  # another shard may be reading the file
            draft.write_text(_text(operator, most, seed))
            draft.replace(path)
    except OSError as error:
        raise SetupError(f"cannot write {display_path(path)}: {error.strerror}") from None
    return path


def _text(operator: Listed, most: int | None, seed: int) -> str:
    name, total = json.dumps(operator.name), sum(map(len, operator.samples.values()))
    examples = [
        f"  - {{dtype: {dtype}, sample: {place}, seed: {seed}}}\n"
        for turn, (dtype, places) in enumerate(operator.samples.items())
        for place in _spread(places, most, turn, len(operator.samples))
    ]
    left_out = "".join(f" Those with {each} are left out." for each in operator.obstacles)
    return (
        f"{_HEADER}name: !!str {name}\n"
        f"description: {len(examples)} of the operator's {total} samples.{left_out}\n"
        f"params: {{dtype: [{', '.join(operator.samples)}], sample: 0}}\n"
        f"target: {{opinfo: {name}}}\nreference: {{opinfo: {name}}}\n"
        f"project_defaults: false\ndraw: false\nexamples:\n{''.join(examples)}"
    )


def _spread(places: Sequence[int], most: int | None, turn: int, turns: int) -> Sequence[int]:
    """One dtype's share of `most`, evenly spaced, and between those of the other dtypes."""
    share = len(places) if most is None else min(len(places), len(range(turn, most, turns)))
    return [places[math.floor((step + (turn + 0.5) / turns) * len(places) / share)] for step in range(share)]
