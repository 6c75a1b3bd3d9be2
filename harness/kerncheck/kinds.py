"""The kinds of finding."""

from enum import StrEnum


class Kind(StrEnum):
    """What the target did wrong. `docs/checks.md` defines each."""

    ACCURACY = "accuracy"
    NONFINITE = "nonfinite"
    UNWRITTEN = "unwritten"
    UNINITIALIZED = "uninitialized"
    OUT_OF_BOUNDS = "out-of-bounds"
    MISALIGNED = "misaligned"
    RACE = "race"
    LAUNCH = "launch"
    BITWISE = "bitwise"
    NONDETERMINISTIC = "nondeterministic"
    CLOBBERED = "clobbered"
    SIGNATURE = "signature"
    CRASH = "crash"
    HANG = "hang"
    GRAPH = "graph"
