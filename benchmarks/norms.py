"""Times the bundled norms beside torch's own, other peers, and a device copy of the same bytes."""

import statistics
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch

from benchmarks.agreement import check
from benchmarks.norm_passes import Inputs, Passes, compiled, liger, ours_and_torch, quack
from benchmarks.table import name_of, print_table
from benchmarks.timing import Clock, WaitsError

Shape = tuple[int, int, torch.dtype]
Peers = Mapping[str, Callable[[Inputs], Passes | None]]

MAIN = [(32768, 768), (32768, 1024), (16384, 4096), (8192, 8192), (4096, 16384)]
OTHERS = [(2048, 32768), (1024, 65536), (16384, 4099)]
FLOAT32 = [(8192, 4096)]
PEERS: Peers = {"torch.compile": compiled, "Liger": liger, "QuACK": quack}
FAILED = "failed"


@dataclass(frozen=True)
class Timing:
    """Microseconds a call."""

    operation: str
    shape: str
    ours: float
    torch: float
    peers: dict[str, float | str]  # or the words that stand in for a time
    copy: float
    moved: int  # bytes

    @property
    def fastest_peer(self) -> float:
        return min([self.torch, *(each for each in self.peers.values() if isinstance(each, float))])


def measure(clock: Clock, rows: int, cols: int, dtype: torch.dtype, peers: Peers) -> list[Timing]:
    """Both norms, forward and backward, at one shape."""
    size = rows * cols * dtype.itemsize
    sets = clock.sets_of(size)
    x, dout = torch.randn(2, sets, rows, cols, dtype=dtype, device=clock.device)
    weight, bias = torch.randn(2, cols, dtype=dtype, device=clock.device)
    inputs = Inputs(x, dout, weight, bias)
    ours, theirs = ours_and_torch(inputs)
    shape = f"{rows}×{cols} {name_of(dtype)}"
    for name in ours:
        check(f"{name}, {shape}", ours[name](0), theirs[name](0))
    copies = {tensors: _copy_time(clock, tensors * size, sets) for tensors in (2, 3)}
    times = {name: (clock.without_host(ours[name], sets), clock.without_host(theirs[name], sets)) for name in ours}
    others = {peer: _peer_times(clock, f"{peer}, {shape}", make, inputs, ours) for peer, make in peers.items()}
    timings = []
    for name in ours:
        tensors = 2 if name.endswith("forward") else 3  # that the pass must read or write
        cells = {peer: each[name] for peer, each in others.items()}
        timings.append(Timing(name, shape, *times[name], cells, copies[tensors], tensors * size))
    return timings


def _copy_time(clock: Clock, moved: int, sets: int) -> float:
    source = torch.randint(256, (sets, moved // 2), dtype=torch.uint8, device=clock.device)
    return clock.without_host(lambda i: [source[i].clone()], sets)


def _peer_times(
    clock: Clock, label: str, make: Callable[[Inputs], Passes | None], inputs: Inputs, ours: Passes
) -> dict[str, float | str]:
    """A peer that raises or disagrees costs only its own cells."""
    sets = len(inputs.x)
    times: dict[str, float | str] = {}
    try:
        if (theirs := make(inputs)) is None:
            return dict.fromkeys(ours, "not installed")
        for name, call in ours.items():
            results = slice(1 if name.endswith("forward") else None)  # autograd keeps a peer's statistics to itself
            check(f"{name}, {label}", call(0)[results], theirs[name](0))
            try:
                times[name] = clock.without_host(theirs[name], sets)
            except WaitsError:
                its, our = clock.with_host(theirs[name], sets), clock.with_host(call, sets)
                times[name] = f"{its:.1f} with the host, to our {our:.1f}"
    except Exception:
        traceback.print_exc()
    return {name: times.get(name, FAILED) for name in ours}


def report(clock: Clock, shapes: Sequence[Shape], peers: Peers) -> bool:
    """Prints one table. Returns False if a peer failed."""
    torch.manual_seed(0)
    timings = [timing for shape in shapes for timing in measure(clock, *shape, peers)]
    times = [f"{each}, µs" for each in ("ours", "torch", *peers, "copy")]
    ratios = ["speed-up over torch", *(["over the fastest peer"] if peers else []), "of the copy"]
    print_table(["pass", "shape"], [*times, "ours, TB/s", *ratios], _rows(timings))
    return not any(FAILED in timing.peers.values() for timing in timings)


def _rows(timings: Sequence[Timing]) -> Iterator[list[str]]:
    for name in dict.fromkeys(timing.operation for timing in timings):
        group = [timing for timing in timings if timing.operation == name]
        for t in group:
            times = [x if isinstance(x, str) else f"{x:.1f}" for x in (t.ours, t.torch, *t.peers.values(), t.copy)]
            yield [name, t.shape, *times, f"{t.moved / t.ours / 1e6:.2f}", *_ratios([t])]
        yield [f"**{name}**", "geometric mean", *[""] * (len(times) + 1), *(f"**{x}**" for x in _ratios(group))]


def _ratios(group: Sequence[Timing]) -> list[str]:
    speed_up = statistics.geometric_mean(t.torch / t.ours for t in group)
    lead = statistics.geometric_mean(t.fastest_peer / t.ours for t in group)
    share = statistics.geometric_mean(t.copy / t.ours for t in group)
    return [f"{speed_up:.2f}×", *([f"{lead:.2f}×"] if group[0].peers else []), f"{share:.0%}"]


def main() -> None:
    clock = Clock("cuda")
    print("\nGPU time, without the host's launch overhead.")
    complete = report(clock, [(*shape, torch.bfloat16) for shape in MAIN], PEERS)
    others = [(*shape, torch.bfloat16) for shape in OTHERS] + [(*shape, torch.float32) for shape in FLOAT32]
    report(clock, others, {})
    if not complete:
        raise SystemExit("A peer failed.")
