"""References as people write them."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from kerncheck.dtypes import DType
from kerncheck.oracle.oracle import Oracle

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def normal(*shape, device="cpu"):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(device)


def oracle_of(reference, x, seed=0):
    return Oracle(lambda wide: {"y": reference(wide["x"])}, {"x": x, "absent": None}, seed=seed)


def passes(oracle, got, precision=DType.FLOAT32):
    return not oracle.judge("y", got, precision=precision, tolerance=None).problems


def gradient(function):
    return lambda x: torch.autograd.grad(function(x.requires_grad_()), x, x.detach().cos())[0]


def filled_in_steps(x):
    out = torch.empty(x.shape, dtype=torch.float32, device=x.device)
    for row in range(len(x)):
        out[row] = x[row].add(100).sub_(100)
    return out


def by_out_arguments(x):
    return torch.sub(torch.add(x, 100, out=torch.empty(0, dtype=x.dtype, device=x.device)), 100, out=x)


def by_foreach(x):
    torch._foreach_add_([x], 100)
    torch._foreach_sub_([x], 100)
    return x


def with_running_statistics(x):
    mean, variance = x.new_zeros(64), x.new_ones(64)
    return F.batch_norm(x + 100, mean, variance, training=True) + mean


def without_autograd(x):
    with torch.inference_mode():
        return F.layer_norm(x + 100, (64,))


def looked_up(x):
    place = x.sigmoid() * 0 + torch.arange(64, device=x.device) * (1 - 1e-9) + 1 - 1e-4
    return x.gather(1, place.long()).exp()


SCALE = torch.linspace(1, 2, 64)
REFERENCES = {
    "in place": lambda x: x.add_(100).sub_(100),
    "in place on a view": lambda x: x[:, ::2].add_(100).sub_(100).t_().unsqueeze_(0),
    "in place on a broadcast": lambda x: x.addcmul_(x[:1].clone(), x[:, :1].clone(), value=-3).clamp_(min=-1),
    "out arguments": by_out_arguments,
    "foreach": by_foreach,
    "filled in steps": filled_in_steps,
    "running statistics": with_running_statistics,
    "inference mode": without_autograd,
    "float32 constant": lambda x: (x @ SCALE.to(x.device).diag()).sin(),
    "dtype arguments": lambda x: x.softmax(-1, dtype=torch.float32) * x.sum(-1, True, dtype=torch.float32),
    "literal": lambda x: x[:, :2] * torch.tensor([0.1, 0.7], dtype=torch.float32, device=x.device) - 0.3,
    "integer operands": lambda x: (torch.arange(64, device=x.device) + 0.1) - x + (x > 0) + (2 - x),
    "a scalar": lambda x: (x.sum() - x.mean()).exp().log(),
    "masked": lambda x: x[x > 0.5].sum() * x.masked_fill(x < 0, -math.inf).logsumexp(-1),
    "stable sort": lambda x: (x * 1.1).sort(stable=True).values.cumsum(-1),
    "median": lambda x: x - x.exp().median(-1, keepdim=True).values + x.kthvalue(3, -1).values[:, None],
    "linear algebra": lambda x: torch.linalg.solve(x @ x.T + torch.eye(16, device=x.device), x),
    "distances": lambda x: torch.cdist(x[:8], x[8:]),
    "complex": lambda x: torch.fft.ifft(torch.fft.fft(x) * torch.fft.fft(x).conj()).real,
    "an index near the end": looked_up,
    "gradient": gradient(lambda x: F.layer_norm(x + 100, (64,))),
    "gradient through casts": gradient(lambda x: F.silu(x.float()).float().softmax(-1)),
    "a gradient that is known to be zero": gradient(lambda x: x.sgn() + x.exp()),
    "second gradient": gradient(lambda x: torch.autograd.grad(x.tanh().sum(), x, create_graph=True)[0]),
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", REFERENCES)
def test_noise_reaches_inside(name, device):
    x, reference = normal(16, 64, device=device), REFERENCES[name]
    oracle, got = oracle_of(reference, x), reference(x.clone())
    assert passes(oracle, got)
    assert not passes(oracle, got * 1.05)
    assert passes(oracle, got.bfloat16(), DType.BFLOAT16)
    assert oracle.expected["y"].dtype == torch.float64
    assert oracle.notes == ()
    assert torch.equal(x, normal(16, 64, device=device))


@pytest.mark.parametrize("device", DEVICES)
def test_factories_give_float64_on_the_inputs_device(device):
    oracle = oracle_of(lambda x: x * (torch.arange(3) / 3) * torch.ones(3, dtype=torch.half), torch.ones(3).to(device))
    assert oracle.expected["y"].tolist() == [0, 1 / 3, 2 / 3]


def test_global_state_is_restored_even_if_the_reference_raises():
    def reference(x):
        torch.manual_seed(5)
        raise ValueError("no good")

    state = torch.get_rng_state()
    with pytest.raises(ValueError, match="no good"):
        oracle_of(reference, torch.ones(3)).expected  # noqa: B018
    assert not passes(oracle_of(torch.exp, torch.ones(3)), torch.zeros(3))
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.get_default_dtype() == torch.float32
    assert torch.backends.cuda.flash_sdp_enabled()


def test_random_numbers_in_a_reference_are_not_taken_for_noise():
    oracle = oracle_of(lambda x: x + torch.rand(64), normal(64))
    assert not passes(oracle, oracle.expected["y"].float() + 0.01)


def test_the_seed_decides_the_bound():
    x = normal(8, 64)

    def ratio(seed):
        oracle = oracle_of(lambda x: x.sum(-1), x, seed)
        return oracle.judge("y", x.sum(-1) + 1, precision=DType.FLOAT32, tolerance=None).ratio

    assert ratio(1) == ratio(1) != ratio(2)


def test_outputs_share_the_runs_and_none_is_made_before_it_is_needed():
    calls = []

    def compute(inputs):
        calls.append(None)
        return {"a": inputs["x"] + 100 - 100, "b": inputs["x"] + 50 - 50, "absent": None}

    x = normal(64)
    oracle = Oracle(compute, {"x": x}, seed=0)
    assert (calls, oracle.notes) == ([], ())
    for name in "ab":
        assert not oracle.judge(name, x + 50 - 50, precision=DType.FLOAT32, tolerance=None).problems
    assert len(calls) == 2


def test_a_cast_is_a_rounding_that_the_target_may_make():
    x = normal(8, 64)
    oracle = oracle_of(lambda x: x.exp().half().float() * 3, x)
    assert torch.equal(oracle.expected["y"], x.double().exp() * 3)
    assert passes(oracle, x.exp().half().float() * 3)
    assert passes(oracle, x.exp() * 3)
    assert not passes(oracle, x.exp().bfloat16().float() * 3)


def test_a_cast_rounds_the_gradient_too():
    x, reference = normal(8, 64), gradient(lambda x: x.half().float() * 3)
    assert passes(oracle_of(reference, x), reference(x.clone()))


def test_a_final_cast_is_not_counted_twice():
    x = normal(64, 64)
    oracle = oracle_of(lambda x: x.exp().bfloat16().T, x)
    assert passes(oracle, x.exp().bfloat16().T)
    assert not passes(oracle, (x.exp() * 1.0002).bfloat16().T)


def test_exact_takes_the_reference_with_its_casts_or_without():
    x = normal(64)
    oracle = oracle_of(lambda x: x.to(torch.float8_e4m3fn).float() * 2, x)
    assert passes(oracle, x.to(torch.float8_e4m3fn).float() * 2, "exact")
    assert passes(oracle, x * 2, "exact")
    assert not passes(oracle, x.half().float() * 2, "exact")


def test_a_bit_trick_sees_the_type_that_the_reference_named():
    def reference(x):
        return (x.float().view(torch.int32) & 0x7F800000).view(torch.float32) * 3

    x = normal(64)
    assert torch.equal(oracle_of(reference, x).expected["y"], reference(x).double())


@torch.library.custom_op("kerncheck_tests::centred", mutates_args=())
def centred(x: torch.Tensor) -> torch.Tensor:
    return x - x.mean(-1, keepdim=True)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "reference",
    [
        lambda x: torch.from_numpy(x.numpy() - np.mean(x.numpy(), -1, keepdims=True)),
        lambda x: torch.tensor([[value - sum(row) / len(row) for value in row] for row in x.tolist()]),
        lambda x: torch.stack([row - sum(float(value) for value in row) / len(row) for row in x]),
        centred,
    ],
    ids=["numpy", "lists", "items", "custom op"],
)
def test_a_reference_that_leaves_torch_gets_noise_on_its_inputs(reference, device):
    x = normal(4, 64, device=device) + 100
    oracle = oracle_of(reference, x)
    assert passes(oracle, centred(x))
    assert not passes(oracle, centred(x) * 1.01)
    assert "the reference leaves torch: noise on its inputs only" in oracle.notes


def test_a_reference_that_noise_breaks_falls_back_and_says_so():
    def reference(x):
        assert torch.equal(x * 2, x + x)
        return x - x.mean()

    x = normal(64) + 100
    oracle = oracle_of(reference, x)
    assert passes(oracle, x - x.mean())
    assert not passes(oracle, x)
    assert "fails with noise inside it (AssertionError" in oracle.notes[0]


def test_a_loop_that_runs_until_float64_converges_does_not_hang():
    def reference(x):
        root = x
        while (root * root - x).abs().max() > 1e-13:
            root = (root + x / root) / 2
        return root

    x = normal(64).abs() + 1
    oracle = oracle_of(reference, x)
    assert not passes(oracle, x.sqrt() * 1.001)
    assert "does not converge" in oracle.notes[0]


def test_a_reference_that_needs_its_narrow_types_runs_untraced():
    def reference(x):
        assert x.half().dtype == torch.float16
        return x.exp()

    x = normal(64)
    oracle = oracle_of(reference, x)
    assert passes(oracle, x.exp())
    assert not passes(oracle, x.exp() * 1.001)
    assert oracle.notes == ("the reference's steps cannot be traced: noise on its inputs only",)


@pytest.mark.parametrize("failing", [1, 2], ids=["clean run", "noisy run"])
@pytest.mark.parametrize("through", [lambda x: x, lambda x: torch.from_numpy(x.numpy())], ids=["torch", "numpy"])
def test_a_shortage_of_host_memory_is_raised_and_does_not_change_the_bound(failing, through):
    calls = []

    def reference(x):
        calls.append(x)
        if len(calls) == failing:
            torch.empty(2**60, dtype=torch.uint8)
        return through(x) * 3

    x = torch.linspace(1, 2, 8)
    with pytest.raises(RuntimeError, match="can't allocate memory"):
        oracle_of(reference, x).judge("y", x * 4, precision=DType.FLOAT32, tolerance=None)


def test_a_run_for_a_cause_that_fails_is_noted_and_excuses_nothing():
    calls = []

    def reference(x):
        calls.append(None)
        if len(calls) > 1:
            raise ValueError("only once")
        return x.exp().log()

    x = torch.tensor([-200.0])
    oracle = oracle_of(reference, x)
    assert not passes(oracle, x.exp().log())
    assert "the reference fails when it is run without subnormal values (ValueError: only once)" in oracle.notes
