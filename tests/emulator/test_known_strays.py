"""A stray access that the case accepts hides nothing else."""

KERNEL = """
extern "C" __global__ void k(const float* x, const float* w, float* y) {
  const float4 v = *(const float4*)x;
  y[0] = v.x + v.y + v.z + w[%d];
}"""
CASE = """
inputs: {x: {shape: [3]}, w: {shape: [1]}}
outputs: {y: {shape: [], dtype: float32}}
target: {cuda: k.cu, kernel: k, grid: 1, block: 1, args: [x, w, y]}
reference: {expr: "x.sum() + w[0]"}
known: [{kind: out-of-bounds, output: x, reason: padded by the caller}]
"""


def test_a_vector_load_that_overhangs_its_buffer_keeps_the_values_in_it(project):
    project.write("k.cu", KERNEL % 0)
    run = project.check(CASE, examples=2)
    run.passes("accuracy")
    assert [finding["kind"] for finding in run.case["known"]] == ["out-of-bounds"]


def test_a_later_stray_access_to_another_buffer_is_found(project):
    project.write("k.cu", KERNEL % 1)
    run = project.check(CASE, examples=2)
    assert "past the end of w" in run.finding("out-of-bounds")["message"]
    assert [finding["kind"] for finding in run.case["known"]] == ["out-of-bounds"]


def test_known_strays_from_two_buffers_are_told_apart(project):
    project.write("k.cu", KERNEL % 1)
    run = project.check(CASE.replace("output: x, ", ""), examples=1)
    assert "out-of-bounds from x (padded" in run.text and "out-of-bounds from w (padded" in run.text
