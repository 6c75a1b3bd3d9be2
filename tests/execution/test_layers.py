"""Targets as the layers of a model use them: recomputed, called again before their backward pass, or with state."""

import pytest

OPS = """
    import enum, torch
    from torch.utils.checkpoint import checkpoint

    def square(x):
        return x * x

    def checkpointed(x):
        return checkpoint(square, x, use_reentrant=True)

    class Stashing(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            Stashing.x = x.clone()
            return x * x

        @staticmethod
        def backward(context, upstream):
            return 2 * Stashing.x * upstream

    def stashing(x):
        return Stashing.apply(x)

    class Lazy(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("scale", torch.zeros(4))
            self.ready = False

        def forward(self, x):
            if not self.ready:
                self.scale.fill_(3)
                self.ready = True
            return x * self.scale

    lazy, other_lazy = Lazy(), Lazy()

    def wrapped_slip(x):
        try:
            return square(x if x.is_contiguous() else x.contigous())
        except Exception as error:
            raise RuntimeError("the kernel failed") from error

    @torch.jit.script
    def scripted(x):
        assert x.shape[0] <= 4
        return x * x

    Rows = enum.Enum("Rows", {"two": 2, "three": 3, "four": 4})

    def by_enum(x):
        Rows(len(x))
        return x * x

    EXTENSION = object() if torch.cuda.is_available() else None

    def unbuilt(x):
        if EXTENSION is None:
            raise RuntimeError("the CUDA extension is not loaded")
        return x * x

    def in_device(x):
        with torch.cuda.device(x.device.index):
            assert x.is_cuda
        return x * x
"""


@pytest.fixture
def check(project):
    project.write("ops.py", OPS)

    def run(target, rest="", reference="square", **options):
        return project.check(
            "params: {rows: {min: 2, max: 6}}\ninputs: {x: {shape: [rows, 4]}}\n"
            f"target: {{python: 'ops.py:{target}'}}\nreference: {{python: 'ops.py:{reference}'}}\n{rest}",
            **options,
        )

    return run


@pytest.mark.parametrize(("target", "kinds"), [("checkpointed", set()), ("stashing", {"accuracy"})])
def test_a_backward_pass_may_recompute_but_not_read_what_the_next_call_saves(check, backend, target, kinds):
    assert check(target, "grad: x", backend=backend, examples=4).kinds == kinds


def test_a_buffer_that_is_filled_once_passes_and_is_said_to_be_unchecked(check, backend):
    run = check("lazy", reference="other_lazy", backend=backend, examples=4)
    run.passes("accuracy")
    assert "The module updates scale. The new values were not checked." in run.case["notes"]


def test_a_slip_under_a_catch_all_is_no_refusal(check):
    check("wrapped_slip").finding("crash")


@pytest.mark.parametrize("target", ["scripted", "by_enum"])
def test_a_scripted_assert_or_an_enum_may_reject(check, target):
    run = check(target, "rejects: rows > 4")
    run.passes()
    assert "rejected" in {each["outcome"] for each in run.case["runs"]}


@pytest.mark.parametrize("target", ["unbuilt", "in_device"])
def test_a_guard_is_passed(check, target):
    assert check(target, examples=1).case["status"] == "passed"
