"""The norm kernels, on the GPU if there is one and on the CPU back end if not."""

from types import SimpleNamespace

import layer_norm as norms
import pytest
import torch
import torch.nn.functional as F
from launching import TYPE_PAIRS

import kerncheck

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
F32, BF16 = torch.float32, torch.bfloat16


def draw(rows, cols, dtype=F32, wdtype=None):
    """x, weight, bias and dout."""
    generator = torch.Generator().manual_seed(rows + cols)
    x, dout = torch.randn(2, rows, cols, generator=generator)
    weight, bias = torch.randn(2, cols, generator=generator)
    types = dtype, wdtype or dtype, wdtype or dtype, dtype
    return [each.to(DEVICE, to, copy=True) for each, to in zip((x, weight, bias, dout), types, strict=True)]


def results(function, inputs, dout):
    leaves = [each.detach().requires_grad_() for each in inputs]
    out = function(*leaves)
    return out.detach(), *torch.autograd.grad(out, leaves, dout)


def layer_norm_ref(x, weight, bias):
    return F.layer_norm(x, weight.shape, weight, bias, 1e-5)


def rms_norm_ref(x, weight):
    return F.rms_norm(x, weight.shape, weight, 1e-5)


def assert_both_norms_match_torch(x, weight, bias, dout):
    for ours, reference, inputs in [
        (norms.layer_norm, layer_norm_ref, (x, weight, bias)),
        (norms.rms_norm, rms_norm_ref, (x, weight)),
    ]:
        expected = results(reference, [each.double() for each in inputs], dout.double())
        for got, exact, like in zip(results(ours, inputs, dout), expected, (x, *inputs), strict=True):
            assert (got.dtype, got.shape) == (like.dtype, like.shape)
            assert (got - exact).norm() <= max(torch.finfo(got.dtype).eps, 2e-6) * exact.norm()


def same_bits(first, second):
    return torch.equal(first.contiguous().view(torch.uint8), second.contiguous().view(torch.uint8))


def misaligned(tensor):
    return tensor.new_empty(tensor.numel() + 1)[1:].view(tensor.shape).copy_(tensor)


@pytest.mark.parametrize(("dtype", "wdtype"), TYPE_PAIRS, ids=str)
def test_every_type_pair_matches_torch(dtype, wdtype):
    assert_both_norms_match_torch(*draw(5, 2304, dtype, wdtype))


@pytest.mark.parametrize("dtype", [F32, BF16], ids=str)
@pytest.mark.parametrize(
    ("rows", "cols"), [(70, 7), (19, 200), (3, 1024), (3, 4099), (2, 16392), (2, 40961), (1, 65536)]
)
def test_every_way_of_sharing_a_row_matches_torch(rows, cols, dtype):
    assert_both_norms_match_torch(*draw(rows, cols, dtype))


def test_more_rows_than_the_backward_has_blocks_for():
    assert_both_norms_match_torch(*draw(65_537, 8))


def test_leading_dimensions_and_strides_are_accepted():
    x, weight, bias, dout = draw(12, 40)
    x, dout = (each.view(3, 4, 40).transpose(0, 1) for each in (x, dout))
    assert_both_norms_match_torch(x, weight, bias, dout)


def test_no_rows_give_zero_weight_gradients():
    *inputs, dout = draw(0, 64)
    out, dx, dweight, dbias = results(norms.layer_norm, inputs, dout)
    assert out.shape == dx.shape == (0, 64)
    assert dweight.tolist() == dbias.tolist() == [0.0] * 64


def test_width_one_gives_the_bias_and_no_gradient():
    x, weight, bias, dout = draw(9, 1)
    out, dx, dweight, _ = results(norms.layer_norm, (x, weight, bias), dout)
    assert torch.equal(out, bias.expand(9, 1))
    assert not dx.any()
    assert not dweight.any()


def test_a_large_mean_leaves_the_variance_accurate():
    x, weight, bias, _ = draw(4, 1024)
    x += 10_000
    _, _, rstd = norms.layer_norm_fwd(x, weight, bias, 0.0)
    torch.testing.assert_close(rstd.double(), x.double().var(-1, correction=0).rsqrt(), rtol=1e-5, atol=0)


@pytest.mark.parametrize("dtype", [F32, BF16], ids=str)
@pytest.mark.parametrize("cols", [768, 20480])
def test_bits_do_not_depend_on_alignment(cols, dtype):
    *inputs, dout = draw(3, cols, dtype)
    shifted = results(norms.layer_norm, map(misaligned, inputs), misaligned(dout))
    assert all(map(same_bits, results(norms.layer_norm, inputs, dout), shifted))


@pytest.mark.parametrize("dtype", [F32, BF16], ids=str)
@pytest.mark.parametrize("cols", [3, 96, 101, 1027])
def test_a_rows_bits_do_not_depend_on_the_other_rows_or_its_place(cols, dtype):
    x, weight, bias, dout = draw(17, cols, dtype)
    x[::2] = dout[::2] = torch.nan  # the packs at a row's ends hold its neighbours' elements too
    out, dx, *_ = results(norms.layer_norm, (x, weight, bias), dout)
    apart = results(norms.layer_norm, (x[1::2], weight, bias), dout[1::2])
    assert same_bits(out[1::2], apart[0])
    assert same_bits(dx[1::2], apart[1])
    assert apart[1].isfinite().all()


@pytest.mark.parametrize(("rows", "cols"), [(150, 101), (30, 1027), (20, 6001), (20, 8196)])
def test_blocks_that_take_many_rows_match_torch(rows, cols, monkeypatch):
    monkeypatch.setattr(norms, "BWD_SPREAD", 8)
    monkeypatch.setattr(norms, "SKEWED_SPREAD", 1 if cols < 2000 else 5)
    monkeypatch.setattr(norms, "BWD_BLOCK", 32)
    inputs = draw(rows, cols)
    (blocks, _), (_, height) = norms._backward_launch(inputs[0], rows)
    assert blocks * height < rows
    assert_both_norms_match_torch(*inputs)


@pytest.mark.parametrize("cols", [16392, 16393])
def test_wide_rows_have_the_same_bits_without_clusters(cols, monkeypatch):
    *inputs, dout = draw(3, cols)
    usual = results(norms.layer_norm, inputs, dout)
    monkeypatch.setattr(kerncheck, "has_clusters", lambda device: False)
    assert all(map(same_bits, usual, results(norms.layer_norm, inputs, dout)))


@pytest.mark.gpu
def test_offsets_pass_two_to_the_31():
    x, weight, bias, dout = draw(2, 4096, BF16)
    repeats = 2**18 + 1
    many = results(norms.layer_norm, (x.repeat(repeats, 1), weight, bias), dout.repeat(repeats, 1))
    few = results(norms.layer_norm, (x, weight, bias), dout)
    assert same_bits(many[0][-2:], few[0])
    assert same_bits(many[1][-2:], few[1])


@pytest.mark.parametrize(
    ("x", "weight", "bias", "error", "message"),
    [
        (torch.ones(2, 8).half(), torch.ones(8), torch.ones(8), TypeError, "supported pairs"),
        (torch.ones(2, 0), torch.ones(0), torch.ones(0), ValueError, "at least 1"),
        (torch.ones(65_537), torch.ones(65_537), torch.ones(65_537), ValueError, "from 1 to 65536"),
        (torch.ones(2, 8), torch.ones(7), torch.ones(8), ValueError, r"weight is torch.float32\[7\]"),
        (torch.ones(2, 8), torch.ones(8), torch.ones(8).half(), ValueError, "bias is torch.float16"),
    ],
)
def test_bad_arguments_are_refused(x, weight, bias, error, message):
    with pytest.raises(error, match=message):
        norms.layer_norm(x, weight, bias)


@pytest.mark.parametrize("size", [2, 4])
def test_the_backward_launch_is_sound_at_every_width(size):
    pack = norms.PACK_BYTES // size
    for cols in range(1, norms.MAX_WIDTH + 1):
        x = SimpleNamespace(shape=(cols,), element_size=lambda: size)
        (blocks, tiles), (lanes, height) = norms._backward_launch(x, 10**6)
        skewed = cols % pack != 0
        owners = lanes - skewed * norms.cdiv(lanes, 32)
        assert tiles * owners * norms.BWD_HELD * pack >= cols + skewed * (pack - 1), cols
        assert lanes * height * norms._shared_bytes(x) <= norms.BWD_SHARED, cols
        assert (blocks > 0, lanes * height % 32, skewed * blocks * height % pack) == (True, 0, 0), cols
        assert tiles == 1 or (height == 1 and lanes > 32), cols
