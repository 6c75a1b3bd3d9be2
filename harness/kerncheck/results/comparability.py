"""When two runs, their shards or two examples are alike enough to be compared or merged."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass

from kerncheck.errors import SetupError
from kerncheck.kinds import Kind
from kerncheck.results.model import Results, StoredExample

# With one of these, an example's bits are a matter of chance.
UNSTEADY = (Kind.RACE, Kind.NONDETERMINISTIC, Kind.UNINITIALIZED, Kind.OUT_OF_BOUNDS)

SHARD_KEY = "shard"  # in a run's environment
_LABEL = re.compile(r"([0-9]{1,5}(?:,[0-9]{1,5})*)/([0-9]{1,5})")


def platform_keys(results: Results) -> dict[str, str]:
    """The back end and the architecture. On the CPU that includes the processor's family, since torch runs on it."""
    keys = ("device", "arch") if results.backend == "cpu" else ("arch",)
    return {"backend": results.backend} | {key: value for key in keys if (value := results.environment.get(key))}


def platform_of(results: Results) -> str:
    """`platform_keys` in words."""
    backend, *details = platform_keys(results).values()
    return f"{backend} ({', '.join(details)})" if details else backend


def example_key(example: StoredExample, ignored: Collection[str] = ()) -> str:
    """A text that is equal for examples that were drawn alike, apart from the `ignored` params."""
    params = {name: value for name, value in example.params.items() if name not in ignored}
    return json.dumps([params, example.seed, example.values, example.layout, example.arch], sort_keys=True)


@dataclass(frozen=True)
class Shards:
    held: frozenset[int]
    total: int

    @property
    def missing(self) -> list[int]:
        return [number for number in range(1, self.total + 1) if number not in self.held]

    def __str__(self) -> str:
        return f"{','.join(map(str, sorted(self.held)))}/{self.total}"


def shards_of(results: Results, name: str) -> Shards | None:
    """The shards that the results hold, or None for a run that was not split. `name` is for the error."""
    if (label := results.environment.get(SHARD_KEY)) is None:
        return None
    if found := _LABEL.fullmatch(label):
        shards = Shards(frozenset(map(int, found[1].split(","))), int(found[2]))
        if min(shards.held) >= 1 and max(shards.held) <= shards.total:
            return shards
    raise SetupError(f"{name}: environment.shard: expected I/N with I from 1 to N, not {label[:40]!r}")
