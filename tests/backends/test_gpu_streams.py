"""On a GPU: the busy side stream, and targets that capture graphs of their own."""

import pytest

pytestmark = pytest.mark.gpu

OPS = """
import contextlib
import cupy
import torch

def forked(x, waits=True, joins=True):
    side, caller = torch.cuda.Stream(), torch.cuda.current_stream()
    y = torch.empty_like(x)
    if waits:
        side.wait_stream(caller)
    with torch.cuda.stream(side):
        torch.mul(x, 2, out=y)
    if joins:
        caller.wait_stream(side)
    return y

def on_default(x):
    with torch.cuda.stream(torch.cuda.default_stream()):
        return 2 * x

def on_default_unseen(x):
    # As an extension does that leaves out its stream: torch never hears of another.
    y = torch.empty_like(x)
    with cupy.cuda.Stream.null:
        double((x.numel() // 64 + 1,), (64,), (x.data_ptr(), y.data_ptr(), x.numel()))
    return y

def on_own_unseen(x):
    y = torch.empty_like(x)
    cupy.cuda.Stream.null.synchronize()
    with own:
        double((x.numel() // 64 + 1,), (64,), (x.data_ptr(), y.data_ptr(), x.numel()))
    own.synchronize() if x.numel() % 2 else cupy.cuda.get_current_stream().wait_event(own.record())
    return y

own = cupy.cuda.Stream(non_blocking=True)
double = cupy.RawKernel(
    'extern "C" __global__ void k(const float* x, float* y, long long n) {'
    "  int i = blockIdx.x * 64 + threadIdx.x; if (i < n) y[i] = 2 * x[i]; }",
    "k",
)

def waits_on_the_host(x):
    return x * float(x.new_ones(()).item() + 1)

def in_cupy(x):
    with cupy.cuda.Stream() as own:
        y = 2 * cupy.asarray(x)
        own.synchronize()
    return y

graphs = {}

def graphed(x, keeps=False, op=lambda x: (x + x.clone()).clone()):
    if not keeps or x.shape not in graphs:
        static, graph = torch.zeros(x.shape, device=x.device), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            y = op(static)
        graphs[x.shape] = static, graph, y
    static, graph, y = graphs[x.shape]
    static.copy_(x)
    graph.replay()
    return y.clone()

def falls_back(x):
    caller = torch.cuda.current_stream()
    with contextlib.suppress(RuntimeError):
        graphed(x, op=waits_on_the_host)
    torch.cuda.set_stream(caller)
    return 2 * x
"""
RIGHT = ["forked(x)", "waits_on_the_host(x)", "in_cupy(x)", "graphed(x)", "graphed(x, True)", "falls_back(x)"]
WRONG = {
    "forked(x, waits=False)": {"race"},
    "forked(x, joins=False)": {"race"},
    "on_default(x)": {"race"},
    "on_default_unseen(x)": {"race"},
    "on_own_unseen(x)": {"race"},
    "graphed(x, op=waits_on_the_host)": {"crash"},
}


def kinds_of(project, calls):
    project.write("ops.py", OPS + "".join(f"\ndef op{at}(x): return {call}\n" for at, call in enumerate(calls)))
    case = (
        "params: {n: {min: 64, max: 4096}}\ninputs: {x: {shape: [n], layout: contiguous}}\nreference: {expr: 2 * x}\n"
    )
    cases = (f"name: op{at}\ntarget: {{python: 'ops.py:op{at}'}}\n{case}" for at in range(len(calls)))
    run = project.check("---\n".join(cases), backend="cuda", examples=6)
    assert {case["status"] for case in run.cases} <= {"passed", "failed"}, run.text
    return {calls[int(case["name"][2:])]: {each["kind"] for each in case["findings"]} for case in run.cases}, run.text


def test_ordered_work_passes(project):
    kinds, text = kinds_of(project, RIGHT)
    assert kinds == {call: set() for call in RIGHT}, text


def test_unordered_work_is_found(project):
    kinds, text = kinds_of(project, list(WRONG))
    assert all(kinds[call] >= WRONG[call] for call in WRONG), text
