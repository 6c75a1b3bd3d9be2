"""A file with host code, standard headers, namespaces and a params struct is checked with no edit to it."""

from pathlib import Path

LIBRARY = Path(__file__).with_name("library")
REFERENCE = f"""
reference:
  expr: input * torch.rsqrt(input.square().mean(-1, keepdim=True) + eps) * (weight + unit_offset)
faults:
  no-barrier:
    expect: race
    edits: [{{file: "{LIBRARY}/include/tinyops/common.cuh", replace: "__syncthreads();", with: ""}}]
"""


def test_its_draft_and_a_reference_check_it(init, project, backend):
    before = {path: path.read_bytes() for path in LIBRARY.rglob("*.cu*")}
    drafted = init(LIBRARY / "rms_norm.cu")
    case = drafted.cases["rms_norm"]
    assert (case["target"]["call"], case["params"]["dtype"]) == ("tinyops::rms_norm<{dtype}>", ["float32", "float16"])
    assert case["let"] == {"row_stride": "hidden_size"}

    drafted.path.write_text(drafted.path.read_text() + REFERENCE)
    run = project.command("run", drafted.path, "--backend", backend, "--examples", 10)
    run.passes("accuracy", "race", "out-of-bounds", "unwritten", "uninitialized", "launch")
    assert {kernel["compiler"].split()[0] for kernel in run.case["kernels"]} == {"nvcc"}
    faults = project.command("faults", drafted.path, "--backend", backend)
    assert faults.status == 0, faults.text
    assert "1 of 1 fault caught" in faults.text
    assert before == {path: path.read_bytes() for path in LIBRARY.rglob("*.cu*")}
