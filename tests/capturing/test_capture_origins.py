"""The same 0 and 1 are a mask or data, by where they came from."""

import contextlib

import pytest
import torch

import kerncheck

pytestmark = pytest.mark.filterwarnings("ignore::kerncheck.CaptureWarning")

MODES = {"grad": contextlib.nullcontext, "no_grad": torch.no_grad, "inference": torch.inference_mode}
DATA = {
    "softmax": lambda x: x.half().softmax(-1),
    "sigmoid": lambda x: x.sigmoid(),
    "in place": lambda x: x.clone().sigmoid_(),
    "variance": lambda x: torch.ones_like(x).var(0),
    "distance": lambda x: (x - x).norm(dim=-1),
    "moved": lambda x: torch.cat([x.softmax(-1).t(), x.new_ones(2, 2)]).half().detach(),
    "complement": lambda x: 1 - x.sigmoid(),
    "copied": lambda x: torch.zeros_like(x).copy_(x.sigmoid()),
    "a leaf": lambda x: (x > 0).float().requires_grad_(),
}
FLAGS = {
    "from before": lambda x, keep: keep,
    "all masked": lambda x, keep: keep[:1, 1:].expand(2, 2),
    "comparison": lambda x, keep: (x.sigmoid() > 0.5).float(),
    "comparison in place": lambda x, keep: x.detach().sigmoid().gt_(0.5),
    "shaped like data": lambda x, keep: torch.ones_like(x.sigmoid()).tril() * x.new_ones(2),
    "typed like data": lambda x, keep: keep.type_as(x.sigmoid().double()),
    "drawn": lambda x, keep: torch.bernoulli(x.detach().sigmoid()),
    "combined": lambda x, keep: (1 - (1 - keep) * (keep @ keep.t()).clamp(max=1)).repeat(2, 1)[:2],
    "in memory that held data": lambda x, keep: x.detach().sigmoid().copy_(keep),
}


@pytest.fixture
def logits(project, backend):
    return torch.tensor([[200.0, -200.0], [-200.0, 200.0]], device=backend)


@pytest.mark.parametrize("hold", [0, 2**30])
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("how", DATA)
def test_the_log_of_data_is_named(logits, how, mode, hold):
    with kerncheck.capture("nan", hold=hold) as found, MODES[mode]():
        DATA[how](logits).log().mean()
    assert (found.culprit.op, found.culprit.finite_inputs) == ("aten.log", True)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("how", FLAGS)
def test_the_log_of_flags_is_a_mask(logits, how, mode):
    keep = torch.ones_like(logits).tril()
    logits.requires_grad_()
    with kerncheck.capture("nan") as found, MODES[mode]():
        mask = FLAGS[how](logits, keep).log()
        (logits + mask).sigmoid()
    assert mask.isneginf().any()
    assert (found.culprit, found.notes) == (None, [])


def test_a_gradient_of_two_values_is_no_mask(logits):
    x, grad = logits.half().requires_grad_(), (logits > 0).half() * -6e4
    with kerncheck.capture("nan") as found:
        (x * 2).backward(grad)
    assert (found.culprit.op, found.culprit.backward) == ("aten.mul.Tensor", True)
