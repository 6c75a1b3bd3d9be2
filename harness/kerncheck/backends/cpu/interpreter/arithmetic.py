"""A GPU's arithmetic and libdevice's functions, where the interpreter has other ones or none.

NumPy has no bfloat16 or float8, so the interpreter keeps their bits in integers. It then adds those integers, and
truncates where a GPU rounds. It also multiplies float32 matrices in full precision where tensor cores take tf32.
"""

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import numpy.typing as npt
import torch
import triton.language as tl
from triton._C.libtriton import ir
from triton.language.extra import libdevice as portable
from triton.language.extra.cuda import libdevice as nvidia
from triton.runtime import interpreter

Array = npt.NDArray[Any]
Handle = Any  # the interpreter's TensorHandle: an array and its Triton type

_AS_BITS = {"bf16": torch.bfloat16, "fp8e4nv": torch.float8_e4m3fn, "fp8e5": torch.float8_e5m2}
_TF32 = np.uint32(0xFFFFE000)

_builder = interpreter.interpreter_builder
_Handle, _numpy_type = interpreter.TensorHandle, interpreter._get_np_dtype
_stock = interpreter.InterpreterBuilder

_AS_IN_TORCH = """
    abs acos acosh asin asinh atan atan2 atanh ceil copysign cos cosh erf erfc erfinv exp exp2 expm1 floor fmod hypot
    isinf isnan ldexp lgamma log log10 log1p log2 pow rsqrt signbit sin sinh sqrt tan tanh trunc
"""
_FUNCTIONS: dict[str, Callable[..., torch.Tensor]] = {name: getattr(torch, name) for name in _AS_IN_TORCH.split()} | {
    "add": torch.add,
    "cbrt": lambda x: x.sign() * x.abs() ** (1 / 3),
    "cospi": lambda x: torch.cos(math.pi * x),
    "cyl_bessel_i0": torch.special.i0,
    "cyl_bessel_i1": torch.special.i1,
    "div": torch.div,
    "divide": torch.div,
    "erfcx": torch.special.erfcx,
    "exp10": lambda x: 10**x,
    "finite": torch.isfinite,
    "fma": lambda x, y, z: x * y + z,
    "isfinited": torch.isfinite,
    "llrint": lambda x: x.round().long(),
    "mul": torch.mul,
    "nearbyint": torch.round,
    "normcdf": torch.special.ndtr,
    "normcdfinv": torch.special.ndtri,
    "rcp": torch.reciprocal,
    "rint": torch.round,
    "round": lambda x: torch.where((x - x.trunc()).abs() == 0.5, x.trunc() + x.sign(), x.round()),
    "saturate": lambda x: x.nan_to_num(0).clamp(0, 1),
    "sinpi": lambda x: torch.sin(math.pi * x),
    "sub": torch.sub,
}


class OperandError(TypeError):
    """An operation has no form for these types, on a GPU either."""


def values_of(handle: Handle) -> Array:
    narrow = _narrow(handle.dtype.scalar)
    if narrow is None or handle.data.dtype.kind == "b":
        return np.asarray(handle.data)
    return torch.from_numpy(np.array(handle.data)).view(narrow).float().numpy()


def holding(values: Array, dtype: Any) -> Handle:
    """The values, rounded to nearest. As in hardware, float8 saturates."""
    narrow = _narrow(dtype)
    if narrow is None:
        return _Handle(np.asarray(values).astype(_numpy_type(dtype), copy=False), dtype)
    wide = torch.from_numpy(np.array(values, np.float32))
    if narrow.itemsize == 1:
        wide = wide.clamp(torch.finfo(narrow).min, torch.finfo(narrow).max)
    return _Handle(wide.to(narrow).view(torch.uint8 if narrow.itemsize == 1 else torch.uint16).numpy(), dtype)


def install() -> None:
    _builder.cast_impl = _cast
    _builder.create_fp_to_fp = _cast
    _builder.binary_op = _binary
    _builder.unary_op = lambda operand, op: holding(op(values_of(operand)), operand.dtype.scalar)
    _builder.create_minnumf = lambda left, right: _binary(left, right, np.fmin)
    _builder.create_maxnumf = lambda left, right: _binary(left, right, np.fmax)
    _builder.create_clampf = _clamp
    _builder.create_fma = _fma
    _builder.create_dot = _dot
    _builder.create_atomic_rmw = _atomic
    _builder.create_masked_load = _load
    if hasattr(_stock, "create_atomic_store"):
        _builder.create_atomic_store = lambda pointer, value, mask, order, scope: _atomic(
            ir.ATOMIC_OP.XCHG, pointer, value, mask, order, scope
        )
    for name in _AS_BITS:
        setattr(_builder, f"get_{name}", lambda value, name=name: holding(np.array([value]), tl.dtype(name)))
    interpreter.ReduceOps.sum = _sum


def _narrow(dtype: Any) -> torch.dtype | None:
    if dtype.name.startswith("fp8") and dtype.name not in _AS_BITS:
        raise NotImplementedError(f"the type {dtype.name}")
    return _AS_BITS.get(dtype.name)


def _cast(source: Handle, dtype: Any, rounding: object = None) -> Handle:
    values = values_of(source)
    result = holding(values, dtype.scalar)
    if rounding == ir.ROUNDING_MODE.RTZ:
        bits = result.data.view(f"u{result.data.itemsize}")
        result.data = (bits - (np.abs(values_of(result)) > np.abs(values))).view(result.data.dtype)
    return result


def _binary(left: Handle, right: Handle, op: Callable[[Array, Array], Array]) -> Handle:
    if left.dtype.scalar.name not in _AS_BITS:
        return _stock.binary_op(_builder, left, right, op)
    result = op(values_of(left), values_of(right))
    return holding(result, tl.int1 if result.dtype.kind == "b" else left.dtype.scalar)


def _clamp(operand: Handle, low: Handle, high: Handle, nan: object) -> Handle:
    above, below = (np.fmax, np.fmin) if nan == ir.PROPAGATE_NAN.NONE else (np.maximum, np.minimum)
    return _binary(_binary(operand, low, above), high, below)


def _fma(x: Handle, y: Handle, z: Handle) -> Handle:
    if not z.dtype.scalar.is_floating():
        return _stock.create_fma(_builder, x, y, z)
    return holding(values_of(x).astype(np.longdouble) * values_of(y) + values_of(z), z.dtype.scalar)


def _dot(left: Handle, right: Handle, total: Handle, precision: object, _imprecise_steps: int) -> Handle:
    operands = [values_of(left), values_of(right)]
    if precision == ir.INPUT_PRECISION.TF32 and left.dtype.scalar == tl.float32:
        operands = [(each.view(np.uint32) & _TF32).view(np.float32) for each in operands]
    start = values_of(total)
    wide = np.float32 if start.dtype == np.float16 else start.dtype
    return holding(np.matmul(operands[0].astype(wide), operands[1].astype(wide)) + start, total.dtype.scalar)


def _sum(reduction: Any, operand: Any) -> Any:
    """Pairwise, and rounded to the operand's own type at each step, as threads sum."""
    handle, axis = operand.handle, reduction.axis
    if not handle.dtype.scalar.is_floating():
        return reduction.to_tensor(handle.data.sum(axis, keepdims=reduction.keep_dims), operand.dtype)
    data = handle.data.reshape(-1) if axis is None else np.moveaxis(handle.data, axis, 0)
    while len(data) > 1:  # every size is a power of two
        data = _binary(_Handle(data[::2], handle.dtype), _Handle(data[1::2], handle.dtype), np.add).data
    total = data[0]
    if reduction.keep_dims:
        total = np.expand_dims(total, tuple(range(handle.data.ndim)) if axis is None else axis)
    return reduction.to_tensor(total, operand.dtype)


def _load(*args: Any, **kwargs: Any) -> Handle:
    interpreter._interpreter.is_volatile = bool(kwargs.get("is_volatile", args[-1] is True))
    return _stock.create_masked_load(_builder, *args, **kwargs)


def _atomic(op: object, pointer: Handle, value: Handle, mask: Handle, order: object, scope: object) -> Handle:
    dtype = value.dtype.scalar
    if op != ir.ATOMIC_OP.FADD or dtype.primitive_bitwidth > 16:
        return _stock.create_atomic_rmw(_builder, op, pointer, value, mask, order, scope)

    def add(old: Array, new: Array) -> Array:
        total: Array = _binary(_Handle(old, dtype), _Handle(new, dtype), np.add).data
        return total

    return _Handle(interpreter._interpreter.atomic_with(add, pointer.data, value.data, mask.data), dtype)


def install_libdevice() -> None:
    for module in (portable, nvidia):
        for name, member in list(vars(module).items()):
            if inspect.isfunction(member) and not name.startswith("_"):
                setattr(module, name, _stand_in(name))


def _stand_in(name: str) -> Callable[..., Any]:
    plain = name.removeprefix("fast_").removesuffix("_rn")
    function = _FUNCTIONS.get(plain) or _FUNCTIONS.get(plain.removesuffix("f"))

    def apply(*operands: Any) -> Any:
        tensors = [interpreter.interpreter_semantic.to_tensor(each) for each in operands]
        dtype = tensors[0].dtype
        if function is None or not dtype.is_floating():
            raise NotImplementedError(f"libdevice's {name}")
        if dtype not in (tl.float32, tl.float64):
            raise OperandError(f"libdevice's {name} takes float32 or float64, and not {dtype}")
        result = function(*(torch.from_numpy(np.array(each.handle.data, np.float64)) for each in tensors))
        dtype = {torch.bool: tl.int1, torch.int64: tl.int64}.get(result.dtype, dtype)
        is_block = any(each.type.is_block() for each in tensors)
        return tl.tensor(
            holding(result.numpy(), dtype), tl.block_type(dtype, list(result.shape)) if is_block else dtype
        )

    return apply
