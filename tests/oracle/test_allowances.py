"""Rules that real libraries need. Each lets an honest kernel pass, and still catches a fault of the same sort."""

import math

import pytest
import torch
import torch.nn.functional as F

from benchmarks.oracle_trials import BF16, F16, F32
from kerncheck.kinds import Kind
from tests.oracle.conftest import normal, oracle_of


def judged(reference, inputs, got, precision, tolerance=None):
    return oracle_of(reference, *inputs).judge("y", got, precision=precision, tolerance=tolerance)


def kinds(*args):
    return [kind for kind, _ in judged(*args).problems]


def halves(*values):
    return torch.tensor(values, dtype=torch.float16)


def balance(x, y):
    return torch.stack([x, y]).sum(0) - y


@pytest.mark.parametrize("precision", [F16, F32, "exact", None])
def test_an_overflow_on_the_way_to_a_result_that_fits_is_caught_however_near_the_limit(precision):
    inputs = halves(60_000, 1), halves(40_000, 1)
    assert kinds(balance, inputs, balance(*inputs), precision) == [Kind.NONFINITE]


def test_a_large_result_excuses_no_overflow_where_nothing_is_summed():
    def mean(x, y):
        return (x + y) / 2

    inputs = halves(40_000, 1), halves(40_000, 1)
    assert kinds(mean, inputs, mean(*inputs), F16) == [Kind.NONFINITE]


def test_an_overflow_that_the_reference_avoids_is_caught_on_a_large_result():
    x, y = halves(40_000, 1), halves(40_000, 1)
    assert kinds(lambda x, y: x / 2 + y / 2, (x, y), (x + y) / 2, F16) == [Kind.NONFINITE]


@pytest.mark.parametrize("got", [math.nan, -math.inf])
@pytest.mark.parametrize(("against", "found"), [(-40_000, []), (-100, [Kind.NONFINITE])])
def test_a_sum_past_the_range_keeps_its_sign_unless_the_opposite_terms_overflow_too(got, against, found):
    x = halves(against, against, 60_000, 60_000, 60_000)
    assert kinds(torch.sum, (x,), halves(got)[0], F16) == found


def total(x):
    return x.sum(-1)


PAST_THE_RANGE = [-40_000, -40_000, 60_000, 60_000, 60_000]


@pytest.mark.parametrize(("other", "kind"), [(math.nan, Kind.NONFINITE), (20_000.0, Kind.ACCURACY)])
def test_the_elements_beside_an_excused_overflow_are_still_judged(other, kind):
    assert kinds(total, (halves(PAST_THE_RANGE, [1] * 5),), halves(math.nan, other), F16) == [kind]


def test_an_example_with_nothing_but_excused_overflows_tells_nothing_and_says_so():
    judgement = judged(total, (halves(PAST_THE_RANGE),), halves(math.nan), F16)
    assert (judgement.problems, judgement.rules_out_zeros, judgement.conclusive) == ((), False, False)
    assert judgement.notes == ("Where y is too large for float16, NaN passed for its infinity.",)


@pytest.mark.parametrize(("last", "got", "agree"), [(60_000, math.inf, True), (0, 40_000, False)])
def test_two_runs_may_differ_in_an_excused_overflow_only(last, got, agree):
    oracle = oracle_of(total, halves([*PAST_THE_RANGE[:-1], last]))
    assert oracle.agree("y", halves(got), halves(math.nan), precision=F16, tolerance=None) == agree


def gradient(function, position):
    """The gradient of one input, as a function of all inputs and the upstream gradient."""

    def compute(*tensors):
        *inputs, upstream = (each.detach().requires_grad_() for each in tensors)
        return torch.autograd.grad(function(*inputs), inputs[position], upstream)[0]

    return compute


def flash_gradients(q, k, v, upstream, *, saved=torch.float32):
    """Of q and v. The scores are made again in another order, and meet the log-sum-exp of the first ones."""

    def scores(order):
        return sum(q[:, [each]] * k[:, each] for each in order) / math.sqrt(q.shape[1])

    first, again = scores(range(q.shape[1])), scores(reversed(range(q.shape[1])))
    inner = (upstream * (first.softmax(1) @ v)).sum(1, keepdim=True)
    softmax = (again - first.logsumexp(1, keepdim=True).to(saved)).exp()
    return {0: softmax * (upstream @ v.T - inner) @ k / math.sqrt(q.shape[1]), 2: softmax.T @ upstream}


def attention(q, k, v):
    return torch.softmax(q @ k.T / math.sqrt(q.shape[1]), 1) @ v


def attention_inputs(q_scale, k_offset, keys, dim):
    q, k, v, upstream = (normal(rows, dim, seed=seed) for seed, rows in enumerate((512, keys, keys, 512)))
    return q * q_scale, k + k_offset, v, upstream


@pytest.mark.parametrize(
    ("position", "inputs"), [(0, (1, 1000, 12, 8)), (2, (3000, 0, 1024, 512))], ids=["query", "value"]
)
def test_attention_may_make_its_scores_again_but_not_save_a_narrow_log_sum_exp(position, inputs):
    reference, inputs = gradient(attention, position), attention_inputs(*inputs)
    assert kinds(reference, inputs, flash_gradients(*inputs)[position], F32) == []
    inputs = attention_inputs(1, 0, 64, 64)
    assert kinds(reference, inputs, flash_gradients(*inputs, saved=torch.float16)[position], F32) == [Kind.ACCURACY]


def in_parts(x, weight, count):
    """A convolution whose channels are taken in `count` parts, each rounded and added in the inputs' type."""
    parts = zip(x.float().chunk(count, 1), weight.float().chunk(count, 1), strict=True)
    return sum(F.conv1d(*part).to(x.dtype) for part in parts)


@pytest.mark.parametrize("dtype", [F16, BF16], ids=str)
def test_a_convolution_may_round_a_few_parts_but_not_accumulate_in_a_half_type(dtype):
    x, weight = (normal(2, 256, 64) * 0.01 + 1).to(dtype.as_torch), torch.ones(4, 256, 3, dtype=dtype.as_torch)
    cancelling = x[:, :2], torch.tensor([[[0.7], [-0.7]]], dtype=dtype.as_torch)
    assert kinds(F.conv1d, cancelling, in_parts(*cancelling, 2), dtype) == []
    assert kinds(F.conv1d, (x, weight * 1.1), in_parts(x, weight * 1.1, 256), dtype) == [Kind.ACCURACY]


def sample(image, grid):
    return F.grid_sample(image, grid, align_corners=True)


def slopes(image, grid, upstream, *, pixel=torch.floor):
    """The grid's gradient for an image of one row, with the coordinates worked out in the grid's own type."""
    width = image.shape[-1]
    left = pixel((grid[..., 0] + 1) / 2 * (width - 1)).long().clamp(0, width - 2)
    row = image.flatten().float()
    along = (row[left + 1] - row[left]) * ((width - 1) / 2) * upstream[:, 0]
    return torch.stack([along, torch.zeros_like(along)], -1).to(grid.dtype)


@pytest.mark.parametrize("dtype", [F32, F16, BF16], ids=str)
def test_a_sample_at_a_pixel_may_take_either_slope_but_one_between_pixels_may_not(dtype):
    def inputs(*coordinates):
        grid = torch.tensor([[[[each, 0.0] for each in coordinates]]])
        image = torch.tensor([[[[0.0, 1.0, -2.0]]]])
        return [each.to(dtype.as_torch) for each in (image, grid, torch.ones(1, 1, 1, len(coordinates)))]

    reference = gradient(sample, 1)
    near = inputs(-torch.finfo(dtype.as_torch).eps / 8, -0.25, 0.25)
    assert slopes(*near)[0, 0, 0, 0] == -reference(*(each.double() for each in near))[0, 0, 0, 0] * 3
    assert kinds(reference, near, slopes(*near), dtype) == []
    between = inputs(-0.75, -0.25, 0.25)
    assert kinds(reference, between, slopes(*between, pixel=torch.round), dtype) == [Kind.ACCURACY]


def test_a_half_type_failure_takes_few_float32_runs():
    x = normal(4, 64).bfloat16()
    oracle = oracle_of(torch.exp, x)
    assert oracle.judge("y", x.exp() * 4, precision=BF16, tolerance=None).problems
    assert oracle.noisy_runs == 16 + 4  # in bfloat16, and in float32


def by_fft(x, weight):
    images, taps = (torch.fft.rfft2(each.float(), x.shape[2:]) for each in (x, weight))
    return torch.fft.irfft2((images[:, None] * taps.conj()).sum(2), x.shape[2:])[..., :-2, :-2].to(x.dtype)


@pytest.mark.parametrize("dtype", [F32, F16])
def test_a_convolution_may_leave_rounding_errors_where_its_terms_are_zero(dtype):
    x, weight = ((4 * each).to(dtype.as_torch) for each in (normal(2, 3, 9, 16), normal(2, 3, 3, 3, seed=1)))
    x[0] *= 100
    x[:, :, 6:] = 0
    got = by_fft(x, weight)
    assert got[1, :, 6].any()
    assert kinds(F.conv2d, (x, weight), got, dtype) == []
    got[1, :, 6] = 5e-3  # the other image's larger values do not excuse it
    assert kinds(F.conv2d, (x, weight), got, dtype) == [Kind.ACCURACY]


@pytest.fixture
def cudnn_sampler():
    """On a GPU, grid_sample's gradient may be this op, with other arguments. Here torch's own stands in for it."""

    def backward(image, grid, upstream):
        return torch.ops.aten.grid_sampler_2d_backward(upstream, image, grid, 0, 0, True, [True, True])

    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("cudnn_grid_sampler_backward", backward, "CPU")
        yield


def centres(image):
    return image.new_zeros(1, 128, 128, 2)


@pytest.mark.usefixtures("cudnn_sampler")
@pytest.mark.parametrize(
    "reference",
    [
        gradient(lambda image: sample(image, centres(image)), 0),
        gradient(lambda image: F.interpolate(image, (128, 128)), 0),
        lambda image, upstream: torch.ops.aten.cudnn_grid_sampler_backward(image, centres(image), upstream)[0],
    ],
    ids=["grid_sample", "interpolate", "cuDNN's sampler"],
)
def test_a_pixel_may_add_up_its_samples_one_by_one_but_not_lose_a_row_of_them(reference):
    inputs = torch.ones(1, 1, 1, 1), torch.full((1, 1, 128, 128), 0.1)
    totals = torch.from_numpy(inputs[1].numpy().cumsum()).view(-1, 1, 1, 1, 1)
    assert kinds(reference, inputs, totals[-1], F32) == []
    assert kinds(reference, inputs, totals[-129], F32) == [Kind.ACCURACY]


def test_a_short_product_may_be_made_in_two_rounded_parts_but_not_lose_a_term():
    x, weight = normal(64, 10).bfloat16(), (normal(10, 16, seed=1) + 64).bfloat16()
    x -= x.mean(1, keepdim=True)  # so that the parts cancel
    first, second = x[:, :8] @ weight[:8], x[:, 8:] @ weight[8:]
    assert kinds(torch.mm, (x, weight), first + second, BF16) == []
    assert kinds(torch.mm, (x, weight), x[:, :9] @ weight[:9], BF16) == [Kind.ACCURACY]


def test_a_convolution_may_leave_rounding_errors_where_no_pixel_meets_a_tap():
    x, weight = torch.zeros(1, 1, 11, 8), torch.zeros(1, 1, 3, 3)
    x[..., 0, :], weight[..., 2, :] = normal(8), normal(3)
    got = by_fft(x, weight)
    assert got.any() and not F.conv2d(x, weight).any()
    assert kinds(F.conv2d, (x, weight), got, F32) == []
    assert kinds(F.conv2d, (x, weight), got + 1e-4, F32) == [Kind.ACCURACY]


@pytest.mark.parametrize("level", [0.0, -10.0, -40.0])
@pytest.mark.parametrize(
    ("reference", "target"),
    [
        (torch.sigmoid, lambda x: (x / 2).tanh() / 2 + 0.5),
        (lambda x: 1 / (1 + torch.exp(-x)), lambda x: (x / 2).tanh() / 2 + 0.5),
        (lambda x: x / (1 + torch.exp(-x)), lambda x: x / 2 * (x / 2).tanh() + x / 2),
        (F.silu, lambda x: x / 2 * (x / 2).tanh() + x / 2),
        (lambda x: torch.erfc(-x), lambda x: 1 + torch.erf(x)),
        (lambda x: x.exp().log1p(), lambda x: (1 + x.exp()).log()),
    ],
)
def test_a_tail_may_have_the_error_of_the_function_that_it_is_made_from_and_no_more(reference, target, level):
    x = normal(4, 64) + level
    assert kinds(reference, (x,), target(x), F32) == []
    assert kinds(reference, (x,), target(x) + 2e-4, F32) == [Kind.ACCURACY]


def test_a_tail_far_below_the_other_values_may_be_lost_but_a_small_tensor_may_not():
    x = torch.tensor([[0.0, 1.0], [-30.0, -31.0]])
    assert kinds(torch.exp, (x,), x.expm1() + 1, F32) == []
    assert kinds(torch.exp, (x[1],), x[1].expm1() + 1, F32) == [Kind.ACCURACY]


@pytest.mark.parametrize(("dtype", "residue", "fault"), [(F32, 3e-6, 1e-3), (BF16, 1e-2, 0.5)], ids=str)
def test_a_zero_beside_sums_may_hold_what_cancellation_leaves(dtype, residue, fault):
    def earlier(x):
        return F.pad(x.cumsum(0), (0, 0, 1, -1))

    x = normal(8, 4).to(dtype.as_torch)
    got = earlier(x.float())
    for value, found in ((residue, []), (fault, [Kind.ACCURACY])):
        got[0] = value
        assert kinds(earlier, (x,), got.to(x.dtype), dtype) == found


@pytest.mark.parametrize("dtype", [F16, BF16], ids=str)
def test_an_exponential_may_round_its_argument_but_not_scale_it_wrongly(dtype):
    x = torch.linspace(-8, 8, 4096).to(dtype.as_torch)
    assert kinds(torch.exp, (x,), torch.exp2(x * torch.tensor(math.log2(math.e), dtype=x.dtype)), dtype) == []
    assert kinds(torch.exp, (x,), torch.exp2(x.float() * 1.42).to(x.dtype), dtype) == [Kind.ACCURACY]


def test_an_fft_may_stand_for_a_convolution_that_is_written_as_a_loop():
    def reference(x, w):
        return sum(F.pad(x, (tap, 0))[:16] * w[tap] for tap in range(16))

    x, w = normal(16), normal(16, seed=1)
    x[-1], w[-1] = 1000, 1000  # which meet only past the end
    got = torch.fft.irfft(torch.fft.rfft(x, 32) * torch.fft.rfft(w, 32))[:16]
    assert kinds(reference, (x, w), got, F32) == []
    assert kinds(reference, (x, w), got + 1, F32) == [Kind.ACCURACY]


def test_attention_may_scale_a_subnormal_gradient_before_it_rounds_but_not_scale_it_wrongly():
    q, k, v, upstream = (normal(64, 256, seed=seed).half() for seed in range(4))
    inputs = q, k, v, upstream * 1e-5

    def query_gradient(held):
        q, k, v, upstream = (each.float() for each in inputs)
        softmax = torch.softmax(q @ k.T / 16, 1)
        scores = softmax * (upstream @ v.T - (upstream * (softmax @ v)).sum(1, keepdim=True))
        return (held(scores / 16) @ k).half()

    assert kinds(gradient(attention, 0), inputs, query_gradient(lambda x: x.half().float()), F16) == []
    assert kinds(gradient(attention, 0), inputs, query_gradient(lambda x: x * 8), F16) == [Kind.ACCURACY]


def test_an_exponent_may_be_clamped_far_down_but_no_sooner():
    scores, upstream = torch.full((4, 64), -200.0), torch.full((4, 64), 1e4)
    scores[:, 0], scores[:, 1] = 0, -math.inf
    assert kinds(lambda x: x.softmax(1), (scores,), scores.clamp(min=-64).softmax(1), F32) == []
    assert kinds(lambda x: x.softmax(1), (scores,), scores.clamp(min=-50).softmax(1), F32) == [Kind.ACCURACY]
    x = torch.full((4, 64), 200.0)
    for least, expected in ((-88.7, []), (-80, [Kind.ACCURACY])):
        assert kinds(gradient(F.logsigmoid, 0), (x, upstream), upstream * math.exp(least), F32) == expected
