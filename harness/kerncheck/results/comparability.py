"""When two runs, or two examples, are alike enough to be compared or merged."""

import json
from collections.abc import Collection

from kerncheck.kinds import Kind
from kerncheck.results.model import Results, StoredExample

# With one of these, an example's bits are a matter of chance.
UNSTEADY = (Kind.RACE, Kind.NONDETERMINISTIC, Kind.UNINITIALIZED, Kind.OUT_OF_BOUNDS)


def platform_keys(results: Results) -> dict[str, str]:
    """The back end and the architecture. On the CPU that includes the processor's family, since torch runs on it."""
    keys = ("device", "arch") if results.backend == "cpu" else ("arch",)
    return {"backend": results.backend} | {key: value for key in keys if (value := results.environment.get(key))}


def platform_of(results: Results) -> str:
    """The same in words."""
    backend, *details = platform_keys(results).values()
    return f"{backend} ({', '.join(details)})" if details else backend


def example_key(example: StoredExample, ignored: Collection[str] = ()) -> str:
    """Equal for examples that were drawn alike, but for the `ignored` params."""
    params = {name: value for name, value in example.params.items() if name not in ignored}
    return json.dumps([params, example.seed, example.values, example.layout], sort_keys=True)
