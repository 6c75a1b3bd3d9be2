"""What the cases of the fused blocks do not show. On the GPU if there is one, and on the CPU back end if not."""

import block_steps as steps
import pytest
import torch
from block_steps import Dropout, bias_activation_fwd
from blocks_ref import attention_ref, dropout, feed_forward_ref, splitmix64
from fused_blocks import fused_attention, fused_feed_forward

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
VECTORS = dict.fromkeys(("out_bias", "ln1_weight", "ln1_bias", "ln2_weight", "ln2_bias"), (12,))
SHAPES = {
    fused_attention: {"x": (2, 7, 12), "qkv_weight": (3, 2, 5, 12), "qkv_bias": (3, 2, 5), "out_weight": (10, 12)},
    fused_feed_forward: {"x": (2, 7, 12), "in_weight": (12, 40), "in_bias": (40,), "out_weight": (40, 12)},
}
DROPOUT = {"inner_dropout": 0.25, "outer_dropout": 0.25}


def draw(block):
    return draw_shapes(SHAPES[block] | VECTORS)


def draw_shapes(shapes, scale=0.5):
    generator = torch.Generator().manual_seed(0)
    return {
        name: (torch.randn(shape, generator=generator) * scale).to(DEVICE).requires_grad_()
        for name, shape in shapes.items()
    }


def results(block, tensors, **options):
    out = block(**tensors, **options)
    return out, *torch.autograd.grad(out.sin().sum(), list(tensors.values()), allow_unused=True)


@pytest.mark.parametrize("pre_norm", [True, False])
@pytest.mark.parametrize(("block", "plain"), [(fused_attention, attention_ref), (fused_feed_forward, feed_forward_ref)])
def test_the_unused_norm_has_no_gradient_and_may_be_left_out(block, plain, pre_norm):
    tensors, options = draw(block), {"pre_norm": pre_norm, "seed": -3, **DROPOUT}
    out, *gradients = results(block, tensors, **options)
    torch.testing.assert_close((out, *gradients), results(plain, tensors, **options), atol=1e-3, rtol=1e-4)
    unused = [name for name, gradient in zip(tensors, gradients, strict=True) if gradient is None]
    assert unused == (["ln2_weight", "ln2_bias"] if pre_norm else ["ln1_weight", "ln1_bias"])
    assert torch.equal(out, block(**tensors | dict.fromkeys(unused), **options))


def test_the_reference_generator_is_splitmix64():
    published = [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]  # from the state 0
    assert [word % 2**64 for word in splitmix64(0, 3, "cpu").tolist()] == published


@pytest.mark.parametrize("p", [0.1, 0.5, 1.0])
def test_dropout_drops_its_share_and_neighbouring_keys_are_independent(p):
    ones = torch.ones(256, 256, device=DEVICE)
    one, other = (bias_activation_fwd(ones, ones[0], False, Dropout(p, key)) == 0 for key in (0, 1))
    assert one.float().mean().item() == pytest.approx(p, abs=0.01)
    assert (one & other).float().mean().item() == pytest.approx(p * p, abs=0.01)


@pytest.mark.parametrize("cols", [1, 6, 35, 64])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_mask_follows_the_flat_index_wherever_rows_start(dtype, cols):
    ones = torch.ones(19, cols, dtype=dtype, device=DEVICE)
    assert torch.equal(bias_activation_fwd(ones, 0 * ones[0], False, Dropout(0.5, 3)), dropout(ones, 0.5, 3))


def test_the_four_draws_of_one_output_are_independent():
    ones = torch.ones(2**14, 4, device=DEVICE)
    kept = bias_activation_fwd(ones, ones[0], False, Dropout(0.5, 0)).sign()
    torch.testing.assert_close(kept.T.corrcoef().cpu(), torch.eye(4), atol=0.03, rtol=0)


@pytest.mark.parametrize("pre_norm", [True, False])
def test_rows_longer_than_their_threads_hold_are_read_again(pre_norm):
    sizes = {"x": (2, 133, 520), "qkv_weight": (3, 2, 4, 520), "qkv_bias": (3, 2, 4), "out_weight": (8, 520)}
    tensors = draw_shapes(sizes | dict.fromkeys(VECTORS, (520,)), scale=0.1)
    options = {"pre_norm": pre_norm, "seed": 1, "mask": torch.ones(133, 133, device=DEVICE).triu(), **DROPOUT}
    ours, plain = (results(block, tensors, **options) for block in (fused_attention, attention_ref))
    torch.testing.assert_close(ours, plain, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("shape", [(), (7,), (7, 1), (2, 1, 7, 7)])
def test_a_mask_may_have_any_strides(shape):
    tensors = draw(fused_attention)
    mask = draw_shapes({"mask": (*shape, 2)})["mask"].detach()[..., 0]
    ours, plain = (block(**tensors, pre_norm=True, mask=mask) for block in (fused_attention, attention_ref))
    torch.testing.assert_close(ours, plain, atol=1e-4, rtol=1e-4)


def test_alignment_changes_no_bit_of_a_step():
    def run(offset):
        y, bias, grad = (
            torch.cat([each.new_zeros(offset), each.flatten()])[offset:].view_as(each)
            for each in draw_shapes({"y": (19, 64), "bias": (64,), "grad": (19, 64)}).values()
        )
        sequences, partials, drop = steps.Sequences(1, 19), steps.new_partials(y, 4 * 64), Dropout(0.25, 1)
        s, out, statistics = steps.residual_norm_fwd(grad, sequences, branch=(y, bias, drop), norm=(bias, bias, 1e-5))
        gradients = steps.residual_norm_bwd(grad, partials, sequences, norm=(s, bias, statistics), dropout=drop)
        return out, *gradients, steps.bias_activation_bwd_(grad, y, bias, partials, True, drop), partials

    torch.testing.assert_close(run(0), run(1), atol=0, rtol=0)


def test_gradients_accumulate_and_may_be_changed_one_by_one():
    tensors = draw(fused_feed_forward)
    out = fused_feed_forward(**tensors, pre_norm=False)
    out.sin().sum().backward(retain_graph=True)
    first = {name: each.grad.clone() for name, each in tensors.items() if each.grad is not None}
    tensors["out_bias"].grad.zero_()
    out.sin().sum().backward()
    for name, gradient in first.items():
        assert torch.equal(tensors[name].grad, gradient if name == "out_bias" else 2 * gradient), name


@pytest.mark.parametrize("block", SHAPES)
def test_autocast_changes_nothing(block):
    with torch.autocast(DEVICE, torch.bfloat16):
        inside = results(block, draw(block), pre_norm=False)
    torch.testing.assert_close(inside, results(block, draw(block), pre_norm=False), atol=0, rtol=0)


def test_with_no_seed_the_masks_follow_torchs_generator():
    def run():
        return fused_feed_forward(**draw(fused_feed_forward), pre_norm=True, **DROPOUT)

    torch.manual_seed(0)
    first, second = run(), run()
    torch.manual_seed(0)
    assert torch.equal(first, run())
    assert not torch.equal(first, second)


def test_a_query_with_every_key_masked_gives_nan_as_softmax_does():
    mask = torch.zeros(7, 1, device=DEVICE)
    mask[3] = -torch.inf
    out = fused_attention(**draw(fused_attention), pre_norm=True, mask=mask)
    assert torch.equal(out.isnan(), mask.isinf().expand_as(out))


@pytest.mark.parametrize(
    ("block", "change", "message"),
    [
        (fused_attention, {"x": torch.ones(7, 12)}, r"must be \[batch, tokens, width\]"),
        (fused_attention, {"qkv_bias": torch.ones(30)}, r"qkv_bias is torch.float32\[30\]"),
        (fused_attention, {"mask": torch.ones(7, 7, dtype=torch.bool)}, "mask is torch.bool"),
        (fused_attention, {"mask": torch.ones(7, 7, requires_grad=True)}, "mask requires a gradient"),
        (fused_feed_forward, {"activation": "silu"}, "activation is 'silu'"),
        (fused_feed_forward, {"inner_dropout": 1.5}, "from 0 to 1"),
        (fused_feed_forward, {"ln1_bias": None}, "needs ln1_weight and ln1_bias"),
        (fused_feed_forward, {"out_bias": torch.ones(12).half()}, "out_bias is torch.float16"),
    ],
)
def test_bad_arguments_are_refused(block, change, message):
    with pytest.raises(ValueError, match=message):
        block(**draw(block) | change, pre_norm=True)
