"""The stand-in runtime: what a launcher may do, and each way in which it can go wrong."""

import re
from pathlib import Path

import pytest

from kerncheck.backends.cpu.backend import CpuBackend
from kerncheck.case.loader import load_file
from kerncheck.checks.examination import Subject
from kerncheck.checks.examine import examine
from kerncheck.checks.launches import audit_examples
from kerncheck.errors import UnsupportedError
from kerncheck.examples.example import Example
from kerncheck.kinds import Kind

pytestmark = pytest.mark.nvcc

SOURCE = Path(__file__).with_name("launchers.cu")
WAYS = re.findall(r"\w+", re.search(r"enum Way \{(.*?)\}", SOURCE.read_text(), re.DOTALL)[1])
CASE = f"""
params: {{n: [100], way: {{min: 0, max: 99}}}}
inputs: {{x: {{shape: [n]}}}}
outputs: {{y: {{shape: [n]}}}}
target: {{cuda: {SOURCE}, call: twice, args: [way, x, y, n, stream]}}
reference: {{expr: 2 * x}}
"""

RIGHT = [
    *("plain", "scratch", "rows_copied", "symbols", "falls_back", "shared_allowed", "shared_by_device", "properties"),
    *("cluster", "maps", "forked", "halves", "host_waits", "pinned", "managed", "own_graph", "mallocs", "stack_copied"),
    *("skips_the_capture", "caches_a_value", "staged", "symbol_once"),
]
WRONG = {
    "launches_nothing": ("unwritten", "leaves y unwritten"),
    "scratch_too_small": ("out-of-bounds", "past the end of the memory from cudaMallocAsync"),
    "scratch_unwritten": ("uninitialized", "allocated memory that nothing wrote"),
    "scratch_freed_early": ("out-of-bounds", "scale reads"),
    "freed_twice": ("launch", "cudaFreeAsync fails with cudaErrorInvalidValue: that memory is freed already"),
    "copy_too_long": ("out-of-bounds", "cudaMemcpyAsync writes past the end of y"),
    "fill_too_long": ("out-of-bounds", "400 bytes at offset 4, where it has 400"),
    "symbol_on_another_stream": ("race", "nothing orders scale after cudaMemcpyToSymbolAsync, and both touch factor"),
    "statics_last": ("nondeterministic", "differs between runs"),
    "block_too_large": ("launch", "scale cannot launch: block.x = 2,048 > 1,024.*\nThe launcher ignores that"),
    "block_too_large_returned": ("launch", "then returns cudaErrorInvalid"),
    "block_too_large_exits": ("launch", r"then ends the process with exit\(1\)"),
    "shared_not_allowed": ("launch", "raise that with cudaFuncSetAttribute"),
    "cluster_uneven": ("launch", "no multiple of cluster.x"),
    "cluster_not_portable": ("launch", "NonPortableClusterSizeAllowed"),
    "map_refused": ("launch", "mapped is launched although a tensor map is refused: a box size is 512"),
    "throws": ("crash", "std::invalid_argument: expected CUDA tensors"),
    "exits": ("crash", r"exit\(3\)"),
    "asserts": ("crash", r"assert\(n < 0\) at launchers.cu:\d+"),
    "returns_error": ("launch", "returns cudaErrorNotSupported"),
    "default_stream": ("race", "scale, on the default stream"),
    "keeps_the_stream": ("race", "earlier work, on the default stream"),
    "fork_missing": ("race", "nothing orders scale after the caller's earlier work"),
    "join_missing": ("race", "nothing orders the caller's next work after scale"),
    "halves_overlap": ("race", "nothing orders scale after scale, and both touch y"),
    "pipeline_unordered": ("race", "nothing orders scale after scale"),
    "memset_on_default": ("race", "after cudaMemset, and both touch the memory from cudaMalloc"),
    "freed_on_another_stream": ("race", "nothing orders cudaFreeAsync after scale"),
    "pinned_read_early": ("uninitialized", "only once the host has waited"),
    "pinned_overwritten": ("race", "the host writes the memory from cudaHostAlloc while cudaMemcpyAsync"),
    "staged_unawaited": ("race", "the host writes .* while the previous call's cudaMemcpyAsync"),
    "symbol_each_call": ("race", "nothing orders cudaMemcpyToSymbol after the previous call's scale"),
    "copy_overlaps": ("race", "copies between ranges that overlap"),
    "cleared_aside": ("race", "nothing orders scale after the previous call's cudaMemsetAsync"),
    "barrier_missing": ("race", "shared memory|tile"),
    "own_graph_unjoined": ("launch", "cudaErrorStreamCaptureUnjoined"),
}
IN_A_GRAPH = {
    **dict.fromkeys(("plain", "scratch", "forked", "halves", "cluster", "pooled"), ""),
    "host_waits": "cudaStreamSynchronize fails with cudaErrorStreamCaptureUnsupported",
    "mallocs": "cudaMalloc fails with cudaErrorStreamCaptureUnsupported",
    "stack_copied": "a variable on the host's stack",
    "skips_the_capture": "fails in a graph: nothing orders|y is wrong in a replay",
    "caches_a_value": "y is wrong in a replay on new values",
}


def example(way):
    return Example({"n": 100, "way": WAYS.index(way)}, 0)


@pytest.fixture
def load(tmp_path):
    def load(more=""):
        (tmp_path / "case.yaml").write_text(CASE + more)
        (case,) = load_file(tmp_path / "case.yaml")
        return Subject.load(case, CpuBackend())

    return load


def test_right_launchers_pass_every_check(load):
    subject = load()
    for way in RIGHT:
        verdict = examine(subject, example(way))
        assert (way, verdict.findings) == (way, ())
        assert {Kind.ACCURACY, Kind.UNINITIALIZED, Kind.RACE, Kind.LAUNCH} <= verdict.ran, verdict.unchecked


def test_each_wrong_launcher_is_found_and_spoils_no_later_call(load):
    subject = load()
    for way, (kind, words) in WRONG.items():
        found = {each.kind: each.message for each in examine(subject, example(way)).findings}
        assert (way, set(found)) == (way, {kind}), found
        assert re.search(words, found[kind]), found[kind]
    assert examine(subject, example("symbols")).outcome == "passed"


def test_a_function_that_the_stand_in_lacks_is_named(load):
    subject = load()
    with pytest.raises(UnsupportedError, match="calls cudaDeviceEnablePeerAccess"):
        examine(subject, example("lacking"))
    assert examine(subject, example("plain")).outcome == "passed"


def test_a_launcher_is_captured_and_replayed(load):
    subject = load("graph: true")
    for way, words in IN_A_GRAPH.items():
        verdict = examine(subject, example(way))
        assert Kind.GRAPH in verdict.ran
        assert (way, {each.kind for each in verdict.findings}) == (way, {Kind.GRAPH} if words else set())
        assert all(re.search(words, each.message) for each in verdict.findings), verdict.findings
    verdict = examine(subject, example("heap_copied"))
    assert not verdict.findings
    assert "reads the host's heap" in verdict.unchecked[Kind.GRAPH]


def test_the_audit_runs_the_host_code_as_each_architecture(load):
    ways = ["shared_by_device", "shared_of_hopper", "scratch", "falls_back", "pinned"]
    audit = audit_examples(load("archs: [sm_86, sm_90]"), list(map(example, ways)), {})
    assert {row.arch: row.shared for row in audit.rows} == {"sm_86": 99 << 10, "sm_90": 227 << 10}
    assert [ways[position] for position in audit.findings] == ["shared_of_hopper"]
    assert re.match("As sm_86: scale cannot launch.*\ncudaFuncSetAttribute fails", audit.findings[1].message)
    assert "copies values from the device" in audit.unplanned


def test_host_code_cannot_read_device_memory(project):
    run = project.check(CASE + f"archs: []\ndraw: false\nexamples: [{{way: {WAYS.index('reads_device_memory')}}}]")
    assert "cannot read or write device memory" in run.finding("crash")["message"]


def on_a_gpu(project, ways, more=""):
    """The kinds that each way gets."""
    cases = (f"name: {way}{CASE}{more}archs: []\ndraw: false\nexamples: [{{way: {WAYS.index(way)}}}]\n" for way in ways)
    run = project.check("---\n".join(cases), backend="cuda")
    assert {case["status"] for case in run.cases} <= {"passed", "failed"}, run.text
    return {case["name"]: {finding["kind"] for finding in case["findings"]} for case in run.cases}, run


@pytest.mark.gpu
def test_right_launchers_pass_on_a_gpu(project):
    ways = [way for way in RIGHT if way != "properties"]  # which are those of the played GPU
    kinds, run = on_a_gpu(project, ways)
    assert kinds == {way: set() for way in ways}, run.text
    assert {case["checks"]["race"] for case in run.cases if case["name"] in ("plain", "symbols", "cluster")} == {"ran"}


@pytest.mark.gpu
def test_wrong_launchers_are_found_on_a_gpu(project):
    ways = [
        *("launches_nothing", "scratch_too_small", "scratch_unwritten", "freed_twice", "block_too_large", "exits"),
        *(
            "shared_not_allowed",
            "default_stream",
            "keeps_the_stream",
            "fork_missing",
            "join_missing",
            "barrier_missing",
        ),
    ]
    kinds, run = on_a_gpu(project, ways)
    assert kinds == {way: {WRONG[way][0]} for way in ways}, run.text


@pytest.mark.gpu
def test_a_launcher_is_captured_on_a_gpu(project):
    ways = [way for way in IN_A_GRAPH if way != "stack_copied"]  # which only sometimes gives wrong values
    kinds, run = on_a_gpu(project, ways, "graph: true\n")
    assert kinds == {way: {"graph"} if IN_A_GRAPH[way] else set() for way in ways}, run.text
