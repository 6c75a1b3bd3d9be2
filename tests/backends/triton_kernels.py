"""Triton kernels that double a vector, each in its own way. `twice` chooses a way and its fault by name."""

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice
from triton.runtime.errors import OutOfResources
from triton.tools.tensor_descriptor import TensorDescriptor


def twice(x, how):
    name, _, bug = how.partition("/")
    return globals()[name](x, bug)


@triton.jit
def _plain(x, y, factor, n, BUG: tl.constexpr):
    i = tl.program_id(0) * 256 + tl.arange(0, 256)
    value = tl.load(x + i) if BUG == "unmasked" else tl.load(x + i, i < n)
    tl.store(y + i, libdevice.fmod(factor, 3.0) * value, i < n + (BUG == "overrun") - (BUG == "early"))


def plain(x, bug):
    y = torch.empty(x.shape, device=x.device)
    _plain[lambda named: (triton.cdiv(named["n"], 256),)](x, y, 5.0, len(x), bug, num_warps=2)
    return y


def along_y(x, _):
    _plain[(1, 65536)](x, x, 5.0, len(x), "", num_warps=2)


def guarded(x, _):
    if not (x.is_cuda and torch.cuda.is_available() and triton.backends.backends["nvidia"].driver.is_active()):
        return 3 * x
    assert x.device == torch.device("cuda", torch.cuda.current_device())
    with torch.cuda.device(x.device):
        return plain(x.cuda(), "") + torch.zeros(1, device="cuda").to("cuda:0")


def streaming(x, _):
    with torch.cuda.stream(torch.cuda.Stream()):
        return plain(x, "")


def idle(x, _):
    return 2 * x


@triton.jit
def _in_place(y, BUG: tl.constexpr):
    i = tl.program_id(0) * 64 + tl.arange(0, 64)  # half the threads hold copies
    tl.store(y + i, 2 * tl.load(y + (i ^ 32 if BUG == "swapped" else i)))


def in_place(x, bug):
    y = x.view(-1, 2, 32).flip(1).flatten() if bug else x.clone()
    _in_place[(len(x) // 64,)](y, bug)
    return y


@triton.jit
def _hinted(x, y, start):
    i = tl.multiple_of(start + tl.arange(0, 128), 4)
    tl.store(y + tl.arange(0, 128), 2 * tl.load(x + i))


def hinted(x, bug):
    y, start = torch.empty_like(x), 6 if bug else 4
    _hinted[(1,)](torch.cat((x[:start], x)), y, start, num_warps=1)
    return y


@triton.jit
def _adding(x, y, lock, HOW: tl.constexpr):
    if HOW == "atomic":
        tl.atomic_add(y + tl.arange(0, 128), tl.load(x + tl.arange(0, 128)) * (tl.program_id(0) + 1) / 14)
    elif HOW == "waiting":
        tl.atomic_add(lock, 1)
        while tl.atomic_add(lock, 0) < tl.num_programs(0):
            pass
        tl.store(y + tl.program_id(0), 2 * tl.load(x + tl.program_id(0)))
    else:
        if HOW == "locked":
            while tl.atomic_cas(lock + tl.program_id(0), 0, 1) == 1:
                pass
        tl.store(y + tl.program_id(0), tl.load(y + tl.program_id(0)) + tl.load(x + tl.program_id(0)))
        if HOW == "locked":
            tl.atomic_xchg(lock + tl.program_id(0), 0)


def adding(x, how):
    y, locks = torch.zeros_like(x), torch.zeros_like(x, dtype=torch.int32)
    _adding[{"atomic": (7,), "waiting": (len(x),)}.get(how, (len(x), 2))](x, y, locks, how)
    return y


@triton.jit
def _indirect(table, results, half: tl.float16, wide, is_on):
    i = tl.arange(0, 128)
    x = tl.load(table).to(tl.pointer_type(tl.float32))
    tl.store(results[1] + i, tl.load(x + i) * (half + (wide >> 40) * is_on))


def indirect(x, _):
    own, y = x.clone(), torch.empty_like(x)
    table = torch.tensor([own.data_ptr()], device=x.device)
    _indirect[(1,)](table, (None, triton.reinterpret(y, tl.float32)), 3.0, -1 << 40, True)
    return y


@triton.jit
def _described(source, y, rows):
    result = tl.make_tensor_descriptor(y, [rows, 8], [8, 1], [4, 8])
    result.store([4 * tl.program_id(0), 0], 2 * source.load([4 * tl.program_id(0), 0]))


def described(x, bug):
    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))
    y, rows = torch.empty_like(x), len(x) // 8
    _described[(rows // 4 + 1,)](TensorDescriptor(x, [rows + bool(bug), 8], [8, 1], [4, 8]), y, rows)
    return y


@triton.jit
def _overtaken(result, y, x):
    i = tl.arange(0, 128)
    tl.store(y + i, tl.load(x + i))
    result.store([0, 0], 2 * tl.load(x + i).reshape(16, 8))


def overtaken(x, _):
    y = torch.empty_like(x)
    _overtaken[(1,)](TensorDescriptor(y, [16, 8], [8, 1], [16, 8]), y, x)
    return y


@triton.jit
def _product(a, b, c, k, STEP: tl.constexpr):
    rows, columns, sums = tl.arange(0, 64)[:, None], tl.arange(0, 16)[None, :], tl.zeros((64, 16), tl.float32)
    for start in range(0, k, STEP):
        j = start + tl.arange(0, STEP)
        sums = tl.dot(tl.load(a + rows * k + j[None, :]), tl.load(b + j[:, None] * 16 + columns), sums)
    tl.store(c + rows * 16 + columns, sums)


def product(x, how):
    """Takes the 2 from a pipelined product of matrices, all of whose elements must be right."""
    a, b = (torch.arange(size, device=x.device).remainder(7).half() for size in (64 * 128, 128 * 16))
    c = torch.empty(64, 16, device=x.device)
    try:
        _product[(1,)](a, b, c, 128, 64, num_stages={"": 3, "deep": 12}.get(how, 26))
    except OutOfResources:
        if how != "retried":
            raise
        return product(x, "")
    return x * (2 + (c - a.view(64, 128).float() @ b.view(128, 16).float()).abs().max())


@triton.jit
def _odd(x, y, HOW: tl.constexpr):
    i = tl.arange(0, 127 if HOW == "range" else 128)
    code: tl.constexpr = "add.f32 $0, $1, $1;" if HOW == "" else "add.f33 $0, $1, $1;"
    tl.store(y + i, tl.inline_asm_elementwise(code, "=r,r", [tl.load(x + i)], tl.float32, True, 1))


def odd(x, how):
    y = torch.empty_like(x)
    assert 0 < _odd[(1,)](x, y, how).n_regs < 64
    return y


def falling_back(x, how):
    try:
        return odd(x, how)
    except triton.CompilationError:
        return 2 * x


@triton.jit
def _add_to(x, y, calls, BUG: tl.constexpr, BLOCK: tl.constexpr):
    tl.static_assert(BLOCK <= 128)
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, tl.load(y + i) + tl.load(x + i) * (3 if BUG and BLOCK == 32 else 2))
    tl.atomic_add(calls, 1)


class Storing(triton.runtime.Autotuner):
    """A library's own autotuner, which would store what it timed."""

    def run(self, *args, **kwargs):
        self.nargs = dict(zip(self.arg_names, args, strict=False))
        if len(self.configs) > 1 or self.keys:
            raise AssertionError(f"stored {self._bench(*args, config=self.configs[0], **kwargs)}")
        self.best_config = self.configs[0]
        return self.fn.run(*args, **kwargs, **self.best_config.all_kwargs())


class Keeping(triton.KernelInterface):
    """A library's wrapper, which asks the autotuner only once."""

    def __init__(self, fn):
        self.fn, self.kept = fn, ({},)

    def run(self, *args, **kwargs):
        if self.kept[0]:
            return self.fn.fn.run(*args, **kwargs, **self.kept[0])
        kernel = self.fn.run(*args, **kwargs)
        self.kept[0].update(self.fn.best_config.all_kwargs())
        return kernel


_BLOCKS = [triton.Config({"BLOCK": block}) for block in (128, 256, 64, 32)]
_TUNED = {
    "unrestored": triton.autotune(_BLOCKS, [])(_add_to),
    "restored": triton.autotune(_BLOCKS, [], restore_value=["y", "calls"])(_add_to),
    "zeroed": triton.autotune(_BLOCKS, [], reset_to_zero=["y", "calls"])(_add_to),
    "counting": triton.autotune(_BLOCKS, [], restore_value=["y"])(_add_to),
    "cleared": triton.autotune(_BLOCKS, [], reset_to_zero=["y", "calls"])(_add_to),
    "own": Keeping(Storing(_add_to, _add_to.arg_names, _BLOCKS, [], None, ["y", "calls"])),
    "timing": Storing(_add_to, _add_to.arg_names, _BLOCKS, ["always"], None, ["y", "calls"]),
    "alone": triton.autotune(_BLOCKS[:1], [])(_add_to),
}


def tuned(x, how):
    y, calls = torch.zeros_like(x), x.new_zeros((), dtype=torch.int32)
    y += (start := float(how == "cleared"))
    _TUNED.get(how, _TUNED["own"])[lambda named: (len(x) // named["BLOCK"],)](x, y, calls, how == "wrong_at_32")
    return y - start


@triton.jit
def _sum_parts(x, parts, calls, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(parts + tl.program_id(0), tl.sum((tl.load(x + i, i < n, 0.0) < 1e38).to(tl.int32)))
    tl.atomic_add(calls, 1)


@triton.jit
def _sum_again(parts, total, n, BLOCK: tl.constexpr):
    i = tl.arange(0, 32)
    tl.store(total, tl.sum(tl.load(parts + i, i < tl.cdiv(n, BLOCK), 0)))


_TWO = [triton.Config({"BLOCK": block}) for block in (128, 64)]
_PARTS = {
    "leftover": triton.autotune(_TWO, [])(_sum_parts),
    "reset": triton.autotune(_TWO, [], reset_to_zero=["parts", "calls"])(_sum_parts),
}
_AGAIN = triton.autotune(_TWO, [])(_sum_again)


def staged(x, how):
    """Counts the elements in two stages. Under `apart`, those must take one block size, and nothing makes them."""
    parts, total, n = x.new_zeros(32, dtype=torch.int32), x.new_zeros((), dtype=torch.int32), len(x)
    _PARTS.get(how, _PARTS["reset"])[lambda named: (n // named["BLOCK"],)](x, parts, torch.zeros_like(total), n)
    if how == "apart":
        _AGAIN[(1,)](parts, total, n)
    return 2 * x + ((total if how == "apart" else parts.sum()) - n)


@torch.library.triton_op("kerncheck_tests::twice", mutates_args=())
def _op(x: torch.Tensor) -> torch.Tensor:
    y = torch.empty_like(x)
    torch.library.wrap_triton(_plain)[(1,)](x, y, 5.0, len(x), "", num_warps=2)
    return y


def compiled(x, how):
    if how == "whole":
        return torch.compile(plain, backend="eager", fullgraph=True)(x, "")
    if how == "refused":
        return torch.compile(lambda x: plain(x + 0, ""), backend=lambda *_: 1 / 0)(x)
    function = _op if how == "op" else lambda x: plain(x, "")
    return torch.compile(lambda x: function(x) + torch.zeros_like(x), backend="aot_eager", fullgraph=how == "op")(x)
