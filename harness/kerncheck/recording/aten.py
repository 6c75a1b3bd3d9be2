"""What recording must know about torch's own operators, beyond their schemas."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import torch
from torch._ops import OpOverload

from kerncheck.execution.op_schemas import schema_of
from kerncheck.oracle.ops import argument, is_random, name_of
from kerncheck.recording.calls import Call, Callee, Sort

Arguments = tuple[Sequence[Any], Mapping[str, Any]]

ATTENTION = torch.nn.functional.scaled_dot_product_attention

_ONLY_COPIES = {"clone", "lift_fresh_copy", "_local_scalar_dense", "fill", "zero", "_foreach_zero", "detach_copy"}
_CASTS = ("to", "_to_copy", "copy", "type_as")
_OF_PLACEMENT = ("device", "pin_memory", "layout", "non_blocking")
_OF_LISTS = re.compile(r"_foreach_|^_fused_(adam|sgd|adagrad)|^(cat|stack)$")
_LONGEST_LIST = 3
_COUNTS = re.compile(r"(?<!kernel_)(size|shape)s?(_\d+)?$|^(N|C|HxW|n|length)$")
_VALUES = re.compile(r"(self|other|input|src|source|value|values|tensors?|condition|mask|min|max)\d?(_\d*)?")
_ATOMIC = re.compile(r"scatter|index_(add|put|reduce)|^put$|bincount|histc|cumsum")
_STEADY_GRADIENTS = re.compile(r"norm|softmax")
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_ALONG_DIM = ("gather", "index_select", "index_add", "scatter_add")


@cache
def callee_of(op: OpOverload) -> Callee:
    names = tuple(each.name for each in op._schema.arguments)
    if _is_attention(op):
        return Callee(str(op.overloadpacket), Sort.ATEN, ATTENTION, ("query", "key", "value"))
    return Callee(str(op.overloadpacket), Sort.ATEN, op, names)


def _is_attention(op: OpOverload) -> bool:
    return "scaled_dot_product" in op.name() and "backward" not in op.name()


@cache
def computes(op: OpOverload) -> bool:
    """False for views, copies, and what fills a tensor without reading one."""
    schema, name = schema_of(op), name_of(op)
    is_factory = name.endswith("_like") or name.startswith("new_")
    return schema.computes and not (schema.allocates or schema.communicates or is_factory or name in _ONLY_COPIES)


def only_moves(op: OpOverload, args: Sequence[Any], result: Any) -> bool:
    """Whether it was a cast to the same type."""
    return name_of(op) in _CASTS and (args[1] if name_of(op) == "copy" else args[0]).dtype == result.dtype


@cache
def needs_its_forward(op: OpOverload) -> bool:
    """Whether it is a gradient whose inputs make sense only as the forward op leaves them."""
    return "backward" in op.name() and torch.Tag.pointwise not in op.tags


def simplified(op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
    """The arguments that the case passes. The public attention pads them for its kernels, and picks the same one."""
    if _is_attention(op):
        names = ("attn_mask", "attn_bias", "dropout_p", "is_causal", "scale")
        given = {name.replace("bias", "mask"): each for name in names if _is_set(each := _at(op, args, kwargs, name))}
        return args[:3], given | ({"enable_gqa": True} if args[0].shape[:-2] != args[1].shape[:-2] else {})
    kwargs = {key: each for key, each in kwargs.items() if key not in _OF_PLACEMENT}
    if _OF_LISTS.search(name_of(op)) and isinstance(args[0], list | tuple):
        count = len(args[0])
        args = [
            each[:_LONGEST_LIST] if isinstance(each, list | tuple) and len(each) == count else each for each in args
        ]
    return args, kwargs


def _at(op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any], name: str) -> object:
    return argument(op, tuple(args), dict(kwargs), name)


def _is_set(value: object) -> bool:
    return isinstance(value, torch.Tensor) or bool(value)


def updates_statistics(op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[object]:
    """What a batch norm writes, although its schema does not say so."""
    is_training = "batch_norm" in op.name() and _at(op, args, kwargs, "training")
    return [_at(op, args, kwargs, name) for name in ("running_mean", "running_var")] if is_training else []


def _name(call: Call) -> str:
    return call.callee.name.removeprefix("aten.").removesuffix("_") if call.callee.sort is Sort.ATEN else ""


def draws_numbers(call: Call) -> bool:
    return "dropout_p" in call.numbers if call.callee.function is ATTENTION else is_random(call.callee.function)


def has_private_results(call: Call) -> bool:
    """Whether all results but the first are for the backward pass, in a form that is the kernel's own."""
    op = call.callee.function
    return op is not ATTENTION and ("batch_norm" in _name(call) or schema_of(op).judged_results == 1)


def needs_a_gpu(call: Call) -> bool:
    op = call.callee.function
    return op is not ATTENTION and not torch._C._dispatch_has_computed_kernel_for_dispatch_key(op.name(), "CPU")


def is_count(name: str) -> bool:
    """Whether an integer argument of this name repeats a tensor's size."""
    return bool(_COUNTS.search(name))


def holds_values(name: str) -> bool:
    """Whether an integer tensor of this name is only computed with, and addresses nothing."""
    return bool(_VALUES.fullmatch(name))


def indexed_by(call: Call, name: str) -> tuple[str, int] | None:
    """The tensor and axis that an input indexes, if any values in range will do."""
    op, source = _name(call), "weight" if _name(call) == "embedding" else "self"
    if source not in call.tensors or not (rank := len(call.tensors[source].shape)):
        return None
    if (op, name) == ("embedding", "indices"):
        return source, 0
    if op in _ALONG_DIM and name == "index":
        return source, int(call.numbers["dim"]) % rank
    if op.startswith(("nll_loss", "cross_entropy")) and name == "target":
        return source, min(1, rank - 1)
    has_masks = any(each.dtype.size == 1 for key, each in call.tensors.items() if key != source)
    return (source, int(name.removeprefix("indices_"))) if op == "index" and name != source and not has_masks else None


def telling_values(call: Call) -> dict[str, object]:
    """The keys with which a test's input makes it both true and false, whatever the program gave it."""
    op, other = _name(call), call.numbers.get("other")
    is_floating = not next(iter(call.tensors.values())).is_integer
    if is_floating and (op.startswith("is") or (op in _COMPARISONS and other is None)):
        return {"values": ["normal", "sparse", "special"]}
    if op in _COMPARISONS:
        return {"range": [(other or 0) - (0 if op == "eq" else 2), (other or 0) + 2]}
    return {}


def erratic_results(call: Call, gradients: Sequence[str]) -> bool | list[str]:
    """The results that a GPU sums with atomics, or True for all."""
    if _ATOMIC.search(_name(call)):
        return True
    return [] if _STEADY_GRADIENTS.search(_name(call)) else [f"grad_{name}" for name in gradients]
