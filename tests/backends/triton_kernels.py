"""Triton kernels, each right unless `bug` names a fault."""

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice


@triton.jit
def _gate(x, y, scale, n, BUG: tl.constexpr):
    i = tl.program_id(0) * 64 + tl.arange(0, 64)
    value = tl.load(x + i) if BUG == "unmasked" else tl.load(x + i, i < n)
    tanh = libdevice.tanh(value.to(tl.float32) * scale.to(tl.float32))
    tl.store(y + i, tanh, i < n + (BUG == "overrun") - (BUG == "early"))


def gate(x, scale, bug):
    y = torch.empty(x.shape, dtype=x.dtype, device=x.device)
    _gate[lambda named: (triton.cdiv(named["n"], 64),)](x.contiguous(), y, scale, x.numel(), bug, num_warps=2)
    return y


@triton.jit
def _own_type(x, w, product, less, moved, n):
    i = tl.arange(0, 256)
    a, b = tl.load(x + i, i < n), tl.load(w + i, i < n)
    tl.store(product + i, a * b, i < n)
    tl.store(less + i, a < b, i < n)
    tl.store(moved + i, (a.to(tl.float32) * 0.3).to(tl.float8e4nv), i < n)


def own_type(x, w):
    results = torch.empty_like(x), torch.empty_like(x, dtype=torch.bool), torch.empty_like(x, dtype=torch.float8_e4m3fn)
    _own_type[(1,)](x, w, *results, len(x))
    return results


def own_type_in_torch(x, w):
    return x * w, x < w, (x.float() * 0.3).clamp(-448, 448).to(torch.float8_e4m3fn)


@triton.jit
def _total(x, out, lock, n, HOW: tl.constexpr):
    i = tl.program_id(0) * 16 + tl.arange(0, 16)
    part = tl.load(x + i, i < n, 0).sum()
    if HOW == "atomic":
        tl.atomic_add(out, part)
    elif HOW == "waiting":
        tl.atomic_add(lock, 1)
        while tl.atomic_add(lock, 0) < tl.num_programs(0):
            pass
    else:
        if HOW == "locked":
            while tl.atomic_cas(lock, 0, 1) == 1:
                pass
        tl.store(out, tl.load(out) + part)
        if HOW == "locked":
            tl.atomic_xchg(lock, 0)


def total(x, how):
    out, lock = x.new_zeros(()), x.new_zeros((), dtype=torch.int32)
    _total[(triton.cdiv(len(x), 16),)](x.contiguous(), out, lock, len(x), how)
    return out


@triton.autotune([triton.Config({"STEP": step}) for step in (8, 16, 32)], key=["k"])
@triton.jit
def _product(a, b, c, k, PRECISION: tl.constexpr, BUG: tl.constexpr, STEP: tl.constexpr):
    tl.static_assert(STEP >= 16)
    side, sums = tl.arange(0, 16), tl.zeros((16, 16), tl.float32)
    for start in range(0, k, 16 if BUG == "fixed_step" else STEP):
        j = start + tl.arange(0, STEP)
        left = tl.load(a + side[:, None] * k + j[None, :], j[None, :] < k, 0)
        right = tl.load(b + j[:, None] * 16 + side[None, :], j[:, None] < k, 0)
        sums = tl.dot(left, right, sums, input_precision=PRECISION)
    tl.store(c + side[:, None] * 16 + side[None, :], sums)


def product(a, b, cores, bug):
    c = a.new_empty(16, 16)
    _product[(1,)](a.contiguous(), b.contiguous(), c, len(b), cores, bug)
    return c


@triton.jit
def _copy(x, y, stride, HOW: tl.constexpr):
    row = tl.program_id(0) + tl.program_id(1)
    value = tl.load(x + row * stride + tl.arange(0, 3 if HOW == "odd_range" else 4))
    if HOW == "assembly":
        value = tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [value], tl.float32, True, 1)
    tl.store(y + row * 4 + tl.arange(0, 4), value)


def copy(x, how):
    if how == "insisting":
        assert x.is_cuda
    x = x if how == "dense" or x.stride(1) == 1 else x.contiguous()
    y = torch.empty(x.shape, device=x.device)
    _copy[(1, len(x)) if how == "along_y" else (len(x),)](x, y, 4 if how == "dense" else x.stride(0), how)
    return y


@triton.jit
def _add_to(x, y, calls, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, tl.load(y + i, i < n) + tl.load(x + i, i < n), i < n)
    tl.atomic_add(calls, 1)


_BLOCKS = [triton.Config({"BLOCK": block}) for block in (64, 128)]
_TUNED = {
    "unrestored": triton.autotune(_BLOCKS, ["n"])(_add_to),
    "restored": triton.autotune(_BLOCKS, ["n"], restore_value=["y", "calls"])(_add_to),
    "zeroed": triton.autotune(_BLOCKS, ["n"], reset_to_zero=["y", "calls"])(_add_to),
    "counting": triton.autotune(_BLOCKS, ["n"], restore_value=["y"])(_add_to),
    "alone": triton.autotune(_BLOCKS[:1], ["n"])(_add_to),
}


def accumulate(x, how):
    y, calls = x.new_zeros(x.shape), x.new_zeros((), dtype=torch.int32)
    _TUNED[how][lambda named: (triton.cdiv(len(x), named["BLOCK"]),)](x.contiguous(), y, calls, len(x))
    return y
