"""The bundled kernels' results on any device, from inputs that are the same on all."""

import hashlib
import json

import block_steps as steps
import layer_norm as norms
import torch
from adamw import AdamW
from gamma_beta import gamma_beta_grad
from general_norm import general_norm_bwd, general_norm_fwd
from launching import SOURCE

SHAPES = ((37, 8), (5, 1001), (9, 4096), (3, 20_000))
DTYPES = ("float32", "float16", "bfloat16")
DROPOUT = steps.Dropout(0.25, 7)


def source_digest():
    files = sorted(path for path in SOURCE.parent.iterdir() if path.suffix in (".cu", ".cuh", ".py"))
    return hashlib.sha256("".join(path.read_text() for path in files).encode()).hexdigest()[:16]


def digests(tensors):
    return {
        name: hashlib.sha256(tensor.contiguous().view(torch.uint8).numpy()).hexdigest()[:16]
        for name, tensor in tensors.items()
    }


def save(path, device):
    answers = {dtype: digests(results(dtype, "cuda")) for dtype in DTYPES}
    answers["approximate"] = {name: json.dumps(each.tolist()) for name, each in approximate_results("cuda").items()}
    path.write_text(json.dumps({"device": device, "source": source_digest(), **answers}, indent=1) + "\n")


def results(dtype, device):
    """Of the kernels whose instructions are all exact."""
    draw, found = drawing(getattr(torch, dtype), device), {}
    for rows, cols in SHAPES:
        x, dout, weight, bias = draw(rows, cols), draw(rows, cols), draw(cols), draw(cols)
        _, mean, rstd = forward = norms.layer_norm_fwd(x, weight, bias)
        _, rms_rstd = rms_forward = norms.rms_norm_fwd(x, weight)
        by_kernel = {
            "layer_norm_fwd": forward,
            "layer_norm_bwd": norms.layer_norm_bwd(dout, x, weight, mean, rstd),
            "rms_norm_fwd": rms_forward,
            "rms_norm_bwd": norms.rms_norm_bwd(dout, x, weight, rms_rstd),
            "general_norm_fwd": general_norm_fwd(x, weight, bias),
            "general_norm_bwd": general_norm_bwd(dout, x, weight, mean, rstd),
            "gamma_beta_grad": gamma_beta_grad(dout, x, mean, rstd),
            "residual_norm": residual_norm_both_ways(x, dout, weight, bias),
            "relu_bwd": activation_bwd(dout, x, bias, gelu=False),
        }
        for kernel, tensors in by_kernel.items():
            found[f"{kernel} {rows}x{cols}"] = torch.cat([each.cpu().flatten().view(torch.uint8) for each in tensors])
    return found


def residual_norm_both_ways(x, y, weight, bias):
    sequences, partials = steps.Sequences(1, len(x)), steps.new_partials(x, 3 * len(bias))
    s, out, statistics = steps.residual_norm_fwd(x, sequences, branch=(y, bias, DROPOUT), norm=(weight, bias, 1e-5))
    gradients = steps.residual_norm_bwd(y, partials, sequences, norm=(s, weight, statistics), dropout=DROPOUT)
    return s, out, statistics, *gradients, steps.column_sums(partials, x.dtype)


def activation_bwd(dout, y, bias, gelu):
    partials = steps.new_partials(y, len(bias))
    dy = steps.bias_activation_bwd_(dout.clone(), y, bias, partials, gelu, DROPOUT)
    return dy, steps.column_sums(partials, y.dtype)


def approximate_results(device):
    """Of the kernels that take an exponential, in float32."""
    draw = drawing(torch.float32, device)
    x, dout, bias = draw(3, 35), draw(3, 35), draw(35)
    probs = draw(1, 3, 35)
    dropped = steps.masked_softmax_fwd_(probs, draw(1, 1, 3, 35), 1, 0.5, DROPOUT)
    found = {
        "softmax_fwd": dropped,
        "softmax_bwd": steps.masked_softmax_bwd_(dout[None].clone(), probs, 0.5, DROPOUT),
        "gelu_fwd": steps.bias_activation_fwd(x, bias, True, DROPOUT),
        "gelu_bwd": activation_bwd(dout, x, bias, gelu=True)[0],
    }
    for moments in (torch.float32, torch.float16):
        p = found[f"adamw {moments}"] = x.clone()
        p.grad = dout
        AdamW([p], lr=1.0, moment_dtype=moments).step()
    return {name: tensor.cpu().flatten() for name, tensor in found.items()}


def drawing(dtype, device):
    generator = torch.Generator().manual_seed(0)
    return lambda *shape: (torch.randint(-(2**20), 2**20, shape, generator=generator) / 3e5).to(dtype).to(device)
