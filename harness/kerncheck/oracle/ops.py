"""What each of torch's ops does to rounding errors, and the steps of the fused ones."""

from collections.abc import Callable
from enum import Enum, auto
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch._decomp import core_aten_decompositions, decomposition_table
from torch._ops import OpOverload

Steps = Callable[..., Any]

# Beyond torch's core set.
_ALSO = frozenset(
    """
    _adaptive_avg_pool2d_backward _batch_norm_no_update _batch_norm_with_update _fused_rms_norm _fused_rms_norm_backward
    _log_softmax _native_batch_norm_legit _native_batch_norm_legit_no_training _softmax addmm addmv elu gelu glu
    grid_sampler_2d native_batch_norm native_batch_norm_backward native_group_norm native_layer_norm nll_loss2d_forward
    nll_loss_forward upsample_bicubic2d upsample_bilinear2d upsample_linear1d upsample_trilinear3d""".split()  # noqa: SIM905
)


class Role(Enum):
    EXACT = auto()  # moves, selects or fills: no rounding
    STEP = auto()  # exact, but jumps where its operands tie
    CHOICE = auto()  # a step whose result is an index
    SCALING = auto()  # the error is relative to the result
    ADDITION = auto()  # the error is relative to the operands
    FUNCTION = auto()  # the argument is rounded too, as range reduction does
    INTRINSIC = auto()  # a function whose fast forms have an absolute error near zero
    SUM = auto()
    CONTRACTION = auto()  # a sum whose terms never stand in a tensor
    AVERAGE = auto()  # a contraction divided by its length
    PRODUCT = auto()
    UNKNOWN = auto()


_NAMES = {
    Role.EXACT: """
        _local_scalar_dense _to_copy _unsafe_index _unsafe_view _unsafe_index_put abs alias amax amin aminmax block_diag
        cat channel_shuffle clamp clamp_max clamp_min clone complex conj_physical constant_pad_nd copy detach diag_embed
        diagonal_backward diagonal_scatter embedding empty empty_like empty_strided eye fill flip fmax fmin full
        full_like gather hardtanh im2col index index_copy index_fill index_put _index_put_impl index_select masked_fill
        masked_scatter masked_select maximum minimum nan_to_num neg new_empty new_empty_strided new_full new_ones
        new_zeros ones ones_like pixel_shuffle pixel_unshuffle put reflection_pad1d reflection_pad2d reflection_pad3d
        relu repeat repeat_interleave replication_pad1d replication_pad2d replication_pad3d resize roll rot90
        scalar_tensor scatter select_backward select_scatter set slice_backward slice_scatter split_with_sizes_copy
        stack take tril triu unsafe_split unsafe_split_with_sizes upsample_nearest1d upsample_nearest2d
        upsample_nearest3d _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d where zero
        zeros zeros_like as_strided_scatter max_unpool2d max_unpool3d isnan isinf isposinf isneginf""",
    Role.STEP: """
        bucketize ceil copysign eq floor floor_divide fmod frac frexp ge gt hardshrink hardshrink_backward
        hardtanh_backward heaviside histc le lt ne nonzero remainder round searchsorted sgn sign signbit threshold
        threshold_backward trunc""",
    Role.CHOICE: """
        adaptive_max_pool2d adaptive_max_pool3d argmax argmin cummax cummin kthvalue max max_pool2d_with_indices
        max_pool3d_with_indices median min mode nanmedian sort topk""",
    Role.SCALING: "arange div leaky_relu lift_fresh linspace mul reciprocal rsqrt sqrt",
    Role.ADDITION: "add rsub sub",
    Role.INTRINSIC: "cos erf sin tanh",
    Role.SUM: "mean nansum sum",
    Role.CONTRACTION: """
        _trilinear bincount bmm col2im convolution convolution_backward cumsum dot embedding_dense_backward index_add
        mm mv scatter_add trace unfold_backward vdot""",
    Role.AVERAGE: "_adaptive_avg_pool2d _adaptive_avg_pool3d avg_pool2d avg_pool3d",
    Role.PRODUCT: "cumprod prod",
}
_ALONG_A_DIMENSION = ("gather", "index_select", "index_add", "index_copy", "scatter", "scatter_add", "scatter_reduce")
_ROLES = {name: role for role, names in _NAMES.items() for name in names.split()}


@cache
def name_of(op: OpOverload) -> str:
    """The op's name, which its in-place form shares."""
    name: str = op.overloadpacket.__name__
    return name if name.endswith("__") else name.removesuffix("_")


@cache
def _listed_role(op: OpOverload) -> Role:
    if op.namespace == "aten" and name_of(op) in _ROLES:
        return _ROLES[name_of(op)]
    if op.is_view or torch.Tag.inplace_view in op.tags or is_random(op):
        return Role.EXACT
    return Role.FUNCTION if torch.Tag.pointwise in op.tags else Role.UNKNOWN


def argument(op: OpOverload, args: tuple[object, ...], kwargs: dict[str, object], name: str) -> object:
    """The value that a call gives the named parameter, or its default, or None if the op has no such parameter."""
    for position, parameter in enumerate(op._schema.arguments):
        if parameter.name == name:
            return args[position] if position < len(args) else kwargs.get(name, parameter.default_value)
    return None


def role_of(op: OpOverload, args: tuple[object, ...], kwargs: dict[str, object]) -> Role:
    name = name_of(op)
    if name == "div" and kwargs.get("rounding_mode"):
        return Role.STEP
    if "put" in name and argument(op, args, kwargs, "accumulate"):
        return Role.CONTRACTION
    if name in ("scatter", "scatter_reduce", "index_reduce", "segment_reduce"):
        match argument(op, args, kwargs, "reduce"):
            case "sum" | "add":
                return Role.CONTRACTION
            case "mean":
                return Role.AVERAGE
            case "prod" | "multiply":
                return Role.PRODUCT
        return Role.EXACT
    if name == "pow" and isinstance(args[1], int | float) and args[1] in (2, 3, 0.5, -0.5, -1, -2):
        return Role.SCALING
    return _listed_role(op)


def is_matrix_product(op: OpOverload) -> bool:
    """Whether tensor cores may compute it."""
    return name_of(op) in ("mm", "bmm", "mv", "dot", "vdot", "convolution", "convolution_backward", "_trilinear")


def is_sampler(op: OpOverload) -> bool:
    """Whether it reads an image at the coordinates in its `grid`. Its gradient jumps from pixel to pixel."""
    return "grid_sampler" in name_of(op)


def is_resampler(op: OpOverload) -> bool:
    """Whether its results are weighted pixels of an image, or it is the gradient of such an op."""
    return "upsample" in name_of(op) or is_sampler(op)


@cache
def is_random(op: OpOverload) -> bool:
    return torch.Tag.nondeterministic_seeded in op.tags


@cache
def is_composite(op: OpOverload) -> bool:
    """Whether torch itself defines the op by other ops."""
    return bool(torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), "CompositeImplicitAutograd"))


@cache
def out_of_place(op: OpOverload) -> OpOverload | None:
    """`add` for `add_` and for `add(out=)`: the op with the same operands that returns a new tensor."""

    def operands(overload: OpOverload) -> list[tuple[str, str]]:
        return [(each.name, str(each.type)) for each in overload._schema.arguments if not each.is_out]

    packet = getattr(torch.ops.aten, name_of(op), None) if op.namespace == "aten" else None
    overloads = [getattr(packet, name) for name in packet.overloads()] if packet else []
    return next((each for each in overloads if not each._schema.is_mutable and operands(each) == operands(op)), None)


def indices_in_range(op: OpOverload, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """The arguments, with an indexing op's indices clamped to what it indexes."""

    def clamped(index: Any, extent: int, lowest: int = 0) -> Any:
        is_index = isinstance(index, torch.Tensor) and index.dtype in (torch.int64, torch.int32)
        return index.clamp(lowest, extent - 1) if is_index and extent else index

    name = name_of(op).removeprefix("_unsafe_").removeprefix("_").removesuffix("_impl")
    if name in ("index", "index_put") and all(each is None or each.dtype != torch.bool for each in args[1]):
        return (args[0], [clamped(each, n, -n) for each, n in zip(args[1], args[0].shape, strict=False)], *args[2:])
    if name in _ALONG_A_DIMENSION and args[0].dim():
        return (*args[:2], clamped(args[2], args[0].shape[args[1]]), *args[3:])
    if name in ("embedding", "take"):
        extent = len(args[0]) if name == "embedding" else args[0].numel()
        return (args[0], clamped(args[1], extent, 0 if name == "embedding" else -extent), *args[2:])
    return args


def written(op: OpOverload, args: tuple[object, ...], kwargs: dict[str, object]) -> list[torch.Tensor]:
    """The tensors that a call changes."""
    names = [each.name for each in op._schema.arguments if each.alias_info and each.alias_info.is_write]
    values = [argument(op, args, kwargs, name) for name in names]
    flat = [each for value in values for each in (value if isinstance(value, list | tuple) else [value])]
    return [each for each in flat if isinstance(each, torch.Tensor)]


def is_norm(op: OpOverload) -> bool:
    return any(kind in name_of(op) for kind in ("layer_norm", "group_norm", "batch_norm"))


def _var_mean(x: Tensor, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    mean = x.mean(dim or None, keepdim=True)
    squares = (x - mean).abs().square().sum(dim or None, keepdim=keepdim)
    count = x.numel() // max(1, squares.numel())
    return squares / max(0, count - (1 if correction is None else correction)), mean.reshape(squares.shape)


def _std_mean(*args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
    variance, mean = _var_mean(*args, **kwargs)
    return variance.sqrt(), mean


def _vector_norm(x: Tensor, order: float = 2, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    if order == 0 or abs(order) == torch.inf:
        return NotImplemented
    return x.abs().pow(order).sum(dim, keepdim=keepdim).pow(1 / order)


_OWN: dict[str, Steps] = {
    "var_mean": _var_mean,
    "std_mean": _std_mean,
    "var": lambda *args, **kwargs: _var_mean(*args, **kwargs)[0],
    "std": lambda *args, **kwargs: _std_mean(*args, **kwargs)[0],
    "linalg_vector_norm": _vector_norm,
}


@cache
def _core() -> frozenset[Any]:
    return frozenset(core_aten_decompositions().keys())


@cache
def steps_of(op: OpOverload) -> Steps | None:
    if op.namespace != "aten":
        return None
    if name_of(op) in _OWN:
        return _OWN[name_of(op)]
    return decomposition_table.get(op) if name_of(op) in _ALSO or op in _core() else None
