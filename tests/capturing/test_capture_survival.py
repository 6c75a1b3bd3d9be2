"""A backward op is charged only for what leaves its autograd node."""

import math
import threading

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch.utils.checkpoint import checkpoint

import kerncheck
from kerncheck.capturing import judging

pytestmark = pytest.mark.filterwarnings("ignore::kerncheck.CaptureWarning")


@pytest.fixture(params=[0, 100, 2**30], ids=["at-once", "in-batches", "deferred"])
def watch(request, project):
    def run(step):
        with kerncheck.capture("nan", hold=request.param) as found:
            step()
        return found

    return run


@pytest.fixture
def x(backend):
    return torch.tensor([[0.0, 0.0, 0.0], [1.0, 2.0, 4.0]], device=backend, requires_grad=True)


class Formula(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, formula):
        ctx.x, ctx.formula = x.detach(), formula
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        return ctx.formula(grad, ctx.x), None


def through(formula):
    return lambda x: Formula.apply(x, formula)


def zeroing(rows):
    def formula(grad, x):
        quotient = grad / x
        quotient[rows] = 0
        return quotient

    return through(formula)


def logging(grad, x):
    quotient = grad / x
    quotient.nan_to_num(posinf=0).sum()
    return quotient


MASKED = {
    "norm": lambda x: x.norm(dim=-1),
    "3-norm": lambda x: x.norm(3, dim=-1),
    "normalize": F.normalize,
    "cosine": lambda x: F.cosine_similarity(x, torch.ones_like(x)),
    "std": lambda x: x.std(-1),
    "power": lambda x: x.detach() ** (x + 2),
    "complex": lambda x: (x * 1j).norm(dim=-1),
    "checkpoint": lambda x: checkpoint(F.normalize, x, use_reentrant=False),
    "nested pass": lambda x: checkpoint(F.normalize, x, use_reentrant=True),
    "where": through(lambda grad, x: torch.where(x == 0, 0, grad / x * x)),
    "transposed": through(lambda grad, x: (grad / x).t().nan_to_num(posinf=0).t()),
    "through a view": zeroing(0),
    "of an infinity": through(lambda grad, x: (x.masked_fill(x == 0, -math.inf) * x).nan_to_num()),
}
LEAVES = {
    "returned": torch.sqrt,
    "to the next node": lambda x: x.relu().sqrt(),
    "by way of other ops": through(lambda grad, x: (grad / x * x).clone()),
    "masked in part": zeroing((0, 0)),
    "masked elsewhere": zeroing(1),
    "masked in a copy": through(logging),
    "beside a masked one": through(lambda grad, x: torch.where(x == 0, 0, x.log()) + grad / x),
    "nested pass": lambda x: checkpoint(torch.sqrt, x, use_reentrant=True),
}


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("how", MASKED)
@pytest.mark.filterwarnings("ignore:Using backward.. with create_graph")
def test_what_its_node_masks_is_not_charged(watch, x, how, create_graph):
    found = watch(lambda: MASKED[how](x).sum().backward(create_graph=create_graph))
    assert x.grad.isfinite().all()
    assert (found.culprit, found.notes) == (None, [])


@pytest.mark.parametrize("how", MASKED)
def test_a_later_bug_is_named(watch, x, how):
    culprit = watch(lambda: (MASKED[how](x).sum().backward(), (x * 100).exp())).culprit
    assert (culprit.op, culprit.backward) == ("aten.exp", False)


@pytest.mark.parametrize("then", [lambda x: None, lambda x: (x * 100).exp(), lambda x: x.grad.zero_()])
@pytest.mark.parametrize("how", LEAVES)
def test_what_leaves_its_node_is_charged(watch, x, how, then):
    found = watch(lambda: (LEAVES[how](x).sum().backward(), then(x)))
    assert (found.culprit.op, found.culprit.backward, found.notes) == ("aten.div.Tensor", True, [])


def test_a_gradient_that_nothing_keeps_is_charged_with_its_inputs_as_they_were(watch, x):
    def step():
        torch.autograd.grad(through(lambda grad, x: (grad / x).mul_(2))(x).sum(), x)
        x.detach().add_(1)

    assert load_file(watch(step).culprit.reproducer.with_name("inputs.safetensors"))["x1"][0].tolist() == [0, 0, 0]


def test_a_later_node_s_bug_is_named(watch, x):
    assert watch(lambda: x.sqrt().norm(dim=-1).sum().backward()).culprit.where.startswith("SqrtBackward0")


def test_a_nan_from_elsewhere_is_not_laid_on_the_formula(watch, x):
    grad = x.new_full([2], math.nan)
    found = watch(lambda: x.norm(dim=-1).backward(grad))
    assert found.culprit is None
    assert "was given NaN that no op seen here made" in found.notes[0]


def test_a_masked_nan_does_not_explain_another(watch, x):
    stray = x.new_full([2], math.nan)
    found = watch(lambda: (x.norm(dim=-1).sum().backward(), stray * 2))
    assert "was given NaN that no op seen here made" in found.notes[0]


def test_a_nan_of_an_infinity_that_leaves_its_node_is_a_suspect(watch, x):
    formula = through(lambda grad, x: x.masked_fill(x == 0, -math.inf) * x)
    found = watch(lambda: (formula(x).sum().backward(), x.grad * 2))
    assert (found.culprit.op, found.culprit.finite_inputs, found.notes) == ("aten.mul.Tensor", False, [])


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad])
def test_a_mask_that_a_checkpoint_recomputes_is_silent(watch, x, mode, reentrant):
    def attend(q):
        with mode():
            mask = q.new_ones(2, 2).tril().log()
        return ((q @ q.mT + mask).softmax(-1) @ F.scaled_dot_product_attention(q, q, q, mask)).sin()

    found = watch(lambda: checkpoint(attend, x[None, None], use_reentrant=reentrant).sum().backward())
    assert (found.culprit, found.notes) == (None, [])


def test_a_launch_may_do_the_masking(project, watch, x):
    source = "__global__ void keep(const float* q, float* y) { y[threadIdx.x] = fminf(q[threadIdx.x], 9); }"
    launch = kerncheck.Module(project.write("keep.cu", source)).launch

    def formula(grad, x):
        launch("keep", 1, 6, grad / x, kept := torch.empty_like(x))
        return kept

    found = watch(lambda: through(formula)(x).sum().backward())
    assert (found.culprit, found.notes) == (None, [])


def test_another_thread_s_ops_do_not_end_a_node(watch, x):
    def formula(grad, x):
        quotient, modes = grad / x, torch.utils._python_dispatch._get_current_dispatch_mode_stack()

        def other():
            torch.utils._python_dispatch._push_mode(modes[-1])
            x.sin()
            torch.utils._python_dispatch._pop_mode()

        thread = threading.Thread(target=other)
        thread.start()
        thread.join()
        return quotient.masked_fill(x == 0, 0)

    assert watch(lambda: through(formula)(x).sum().backward()).culprit is None


def test_masked_charges_do_not_pile_up(project, x, monkeypatch):
    counts, judge = [], judging.StepJudge.judge
    monkeypatch.setattr(
        judging.StepJudge, "judge", lambda self, steps: (judge(self, steps), counts.append(len(self.charges)))
    )
    with kerncheck.capture("nan", hold=0):
        for _ in range(10):
            (x.std(-1) + x.norm(dim=-1)).sum().backward()
    assert (max(counts), counts[-1]) == (1, 0)
