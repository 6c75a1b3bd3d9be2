"""The oracle's margins: silent on right kernels, loud on faults. Run `python -m benchmarks.oracle_sweep`."""

import argparse
import math
import sys
from collections import Counter
from dataclasses import replace

import torch

from benchmarks.oracle_halves import RIGHT, SCALED, WRONG, scaled
from benchmarks.oracle_kernels import FAULTY, HONEST
from benchmarks.oracle_operators import OPERATORS
from benchmarks.oracle_trials import Pair, judge, trials

GROUPS = ("torch", "models", "faults", "right", "wrong", "factors")
PERCENTAGES = (0.06, 0.07, 0.08, 0.1, 0.12, 0.15, 0.2, 0.3, 0.45, 0.5, 0.6, 0.7, 0.8, 1.0, 1.5, 2.0, 3.0)


def sweep_right(pair: Pair, options: argparse.Namespace, runs: Counter[int]) -> int:
    """Prints the largest ratio in each type, and the findings. Returns their number.

    A float16 kernel that overflows on the way is not right, so those examples are counted apart.
    """
    worst: dict[str, float] = {}
    alarms: list[str] = []
    vague = overflows = 0
    for trial in trials(pair, options.trials, options.seed):
        judgements, oracle = judge(pair, trial, thorough=options.margins)
        messages = [message for each in judgements.values() for _, message in each.problems]
        if any("too large for float16" in message for message in messages):
            overflows += 1
            continue
        runs[oracle.noisy_runs] += 1
        vague += not all(each.conclusive for each in judgements.values())
        worst[trial.dtype] = max(worst.get(trial.dtype, 0.0), *(each.ratio for each in judgements.values()))
        messages += [note for note in oracle.notes if "fails" in note]
        alarms += [f"{trial}: {' | '.join(message.splitlines()[:2])}" for message in messages[:1]]
    ratios = "  ".join(f"{dtype} {ratio:.2f}" for dtype, ratio in sorted(worst.items()))
    counts = {"inconclusive": vague, "overflows": overflows, "FINDINGS": len(alarms)}
    print(f"{pair.name:34}{ratios}", *(f" {word} {count}" for word, count in counts.items() if count), flush=True)
    for text in alarms[: options.show]:
        print(f"    {text}")
    return len(alarms)


def sweep_fault(pair: Pair, options: argparse.Namespace) -> bool:
    """Prints how often the fault shows, and its best ratio in each type. Returns whether every type showed it."""
    best = dict.fromkeys(pair.dtypes, 0.0)
    caught = 0
    for trial in trials(pair, options.trials, options.seed):
        ratio = max(each.ratio for each in judge(pair, trial)[0].values())
        caught += ratio > 1
        best[trial.dtype] = max(best[trial.dtype], ratio)
    ratios = "  ".join(f"{dtype} {ratio:.3g}" for dtype, ratio in best.items())
    print(f"{pair.name:34}caught in {caught} of {options.trials}  {ratios}", flush=True)
    return min(best.values()) > 1


def sweep_factor(pair: Pair, options: argparse.Namespace) -> None:
    """Prints the smallest constant factor that is found in each type, when it is too high and when it is too low."""

    def is_found(typed: Pair, factor: float) -> bool:
        wrong = replace(typed, target=scaled(pair.reference, factor))
        examples = trials(wrong, options.trials, options.seed)
        return any(each.problems for trial in examples for each in judge(wrong, trial)[0].values())

    smallest = {}
    for dtype in pair.dtypes:
        typed, least = replace(pair, dtypes=(dtype,)), 50 * torch.finfo(dtype.as_torch).eps  # one rounding, in percent
        found = (p for p in PERCENTAGES if p > least and all(is_found(typed, 1 + way * p / 100) for way in (1, -1)))
        smallest[dtype] = next(found, math.inf)
    print(f"{pair.name:34}", "  ".join(f"{dtype} {each}%" for dtype, each in smallest.items()), flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", default=GROUPS, help=", ".join(GROUPS))
    parser.add_argument("-k", default="", help="only names that hold one of these comma-separated words")
    parser.add_argument("--trials", type=int, default=64, help="examples for each kernel")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--margins", action="store_true", help="take every noisy run, as before a failure (slow)")
    parser.add_argument("--show", type=int, default=3, help="findings to print for each kernel")
    options = parser.parse_args()
    torch.set_num_threads(1)

    def chosen(group: str, pairs: tuple[Pair, ...]) -> list[Pair]:
        words = options.k.split(",") if group in options.groups else []
        return [pair for pair in pairs if any(word in pair.name for word in words)]

    runs: Counter[int] = Counter()
    right = chosen("torch", OPERATORS) + chosen("models", HONEST) + chosen("right", RIGHT)
    alarms = sum(sweep_right(pair, options, runs) for pair in right)
    missed = sum(not sweep_fault(pair, options) for pair in chosen("faults", FAULTY) + chosen("wrong", WRONG))
    for pair in chosen("factors", SCALED):
        sweep_factor(pair, options)
    print(f"{runs.total():,} examples of {len(right)} right kernels: {alarms} with findings. {missed} faults missed.")
    if runs and not options.margins:
        shares = {most: sum(runs[each] for each in range(most + 1)) / runs.total() for most in (0, 1, 2, 4, 8)}
        print("Noisy runs:", ", ".join(f"at most {most} in {share:.0%}" for most, share in shares.items()))
    return 1 if alarms or missed else 0


if __name__ == "__main__":
    sys.exit(main())
