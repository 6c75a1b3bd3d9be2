"""What one of torch's ops does with its arguments and results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache

import torch
from torch._ops import OpOverload

_ALLOCATES = ("empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided")
_MOVES_NO_VALUES = ("_unsafe_view", "set_", "resize_", "resize_as_", "record_stream")
_OVERWRITES = ("copy_", "_foreach_copy_", "fill_", "zero_", "_foreach_zero_")
_CASTS = ("to", "_to_copy", "copy_", "copy", "type_as")
# Their later results are for the backward pass, and hold infinities or padding by design.
_SAVES_STATE = ("attention", "ctc_loss", "rnn")
# The elementwise ops that masks are built with. Any other one rounds, as do the ops with a word of `_MEASURES`.
_EXACT = {"add", "sub", "rsub", "mul", "neg", "abs", "minimum", "maximum", "fmin", "fmax", "where", "masked_fill"}
_EXACT |= {"clamp", "clamp_min", "clamp_max", "clip", "clone", "nan_to_num", *_CASTS}
_MEASURES = {"softmax", "logsumexp", "mean", "nanmean", "var", "std", "cov", "norm", "dist", "cdist", "pdist", "det"}
_MEASURES |= {"distance", "similarity", "loss", "entropy", "attention", "fft"}
_DECIDES = {"bernoulli", "sign", "sgn", "heaviside", "floor", "ceil", "round", "trunc", "fill", "zero"}
_DECIDES |= {"eq", "ne", "lt", "le", "gt", "ge", "logical_and", "logical_or", "logical_xor", "logical_not"}


class Gives(Enum):
    """What a 0 or 1 among an op's results is."""

    FLAGS = auto()  # a decision, whatever the op was given
    DATA = auto()  # a quantity, perhaps rounded to that
    SAME = auto()  # what it was among the operands


@dataclass(frozen=True)
class Schema:
    written: tuple[tuple[int, str], ...]  # arguments, by position and name
    unread: tuple[tuple[int, str], ...]  # arguments whose values do not matter: destinations, and patterns
    allocates: bool  # it returns memory that nothing wrote
    computes: bool  # False for a view
    elementwise: bool
    may_mask: bool  # the -inf of a division by zero is never meant
    gives: Gives
    judged_results: int | None
    communicates: bool  # its results arrive later, and from other processes


@cache
def schema_of(op: OpOverload) -> Schema:
    name, is_aten = op._schema.name.partition("::")[2], op.namespace == "aten"
    own = name if is_aten else ""
    arguments = list(enumerate(op._schema.arguments))
    written = [(index, each) for index, each in arguments if each.alias_info and each.alias_info.is_write]
    overwrites = own in _OVERWRITES or (is_aten and torch.Tag.nondeterministic_seeded in op.tags and "drop" not in own)
    is_view = op.is_view or torch.Tag.inplace_view in op.tags or own in _MOVES_NO_VALUES
    saves_state = any(word in own for word in _SAVES_STATE) and "backward" not in own
    elementwise = own in _CASTS or torch.Tag.pointwise in op.tags
    unread = [(index, each) for index, each in written if overwrites or (is_aten and each.kwarg_only)]
    if own.endswith("_like") or own.startswith("new_"):
        unread.append(arguments[0])
    elif own in ("to", "type_as"):
        unread += [(index, each) for index, each in arguments if each.name == "other"]
    return Schema(
        written=tuple((index, each.name) for index, each in written),
        unread=tuple((index, each.name) for index, each in unread),
        allocates=own in _ALLOCATES,
        computes=own in _CASTS or not is_view,  # in inference mode, `to` arrives whole and may be either
        elementwise=elementwise,
        may_mask=elementwise and "div" not in own,
        gives=_gives(own.removesuffix("_"), elementwise) if is_aten else Gives.DATA,
        judged_results=1 if saves_state else None,
        communicates="c10d" in op.namespace,
    )


def _gives(name: str, elementwise: bool) -> Gives:
    if name in _DECIDES:
        return Gives.FLAGS
    rounds = name not in _EXACT if elementwise else not _MEASURES.isdisjoint(name.split("_"))
    return Gives.DATA if rounds else Gives.SAME


def picked(which: Sequence[tuple[int, str]], args: Sequence[object], kwargs: Mapping[str, object]) -> list[object]:
    return [args[index] if index < len(args) else kwargs.get(name) for index, name in which]
