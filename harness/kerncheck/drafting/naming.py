"""What an argument's name usually means."""

import re
from collections.abc import Sequence

_OUTPUTS = {"out", "output", "outputs", "dst", "dest", "result", "results", "y", "z", "o", "dx", "dy", "partials"}
_INPUTS = {"x", "in", "inp", "input", "inputs", "src", "source", "weight", "bias", "gamma", "beta"}
_BY_COLUMN = {"weight", "bias", "gamma", "beta", "dgamma", "dbeta", "dweight", "dbias"}
_BY_ROW = {"mean", "rstd", "invvar", "lse", "loss", "losses", "label", "labels", "target", "targets"}
_INDICES = {"index", "indices", "idx", "ids", "label", "labels", "target", "targets", "positions"}
_ROWS = {"rows", "row", "m", "b", "batch", "tokens", "outer"}
_SIZES = _ROWS | {"n", "k", "c", "d", "h", "t", "w", "num", "numel", "count", "size", "len", "length", "cols", "dim"}
_SIZES |= {"columns", "width", "height", "hidden", "heads", "channels", "elements", "features", "seqlen", "vocab"}
_SIZES |= {"total", "elems", "groups", "seq", "samples"}
_FLOATS = {"eps": "1.0e-5", "epsilon": "1.0e-5", "lr": "1.0e-3", "beta1": "0.9", "beta2": "0.999", "momentum": "0.9"}
_FLOATS |= dict.fromkeys(("p", "prob", "dropout", "decay"), "0.1")
_FLOATS |= dict.fromkeys(("scale", "alpha", "temperature", "limit", "threshold"), "0.5")


def words(name: str) -> set[str]:
    """The parts of `numRows` or `num_rows`, in lower case."""
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+\d*|[A-Z]+(?![a-z])\d*", name)}


def is_output(name: str, *, is_doubtful: bool = False) -> bool:
    """`is_doubtful` where its type or place suggests an input, so that only the plainest names count."""
    if is_doubtful:
        return bool(words(name) & {"out", "output", "dst", "result"}) and not words(name) & {"grad", "d"}
    return bool(words(name) & _OUTPUTS)


def is_input(name: str) -> bool:
    return bool(words(name) & _INPUTS)


def is_index(name: str) -> bool:
    return bool(words(name) & _INDICES)


def is_stride(name: str) -> bool:
    return any(re.fullmatch(r"strides?|pitch|ld[a-z]?", word) for word in words(name))


def is_size(name: str) -> bool:
    return bool(_counted(name) & _SIZES) and not is_stride(name) and "bits" not in words(name)


def counts_all(name: str) -> bool:
    return _counted(name) <= {"n", "num", "numel", "count", "size", "len", "length", "total", "elements", "elems"}


def _counted(name: str) -> set[str]:
    """Its words, with `rows` for `nrows`."""
    return {word[1:] if word[0] == "n" and word[2:] and word[1:] in _SIZES else word for word in words(name)}


def counts_rows(name: str) -> bool:
    return bool(_counted(name) & _ROWS) and not is_stride(name)


def usual_float(name: str) -> str | None:
    return next((_FLOATS[word] for word in sorted(words(name)) if word in _FLOATS), None)


def usual_shape(name: str, full: Sequence[str]) -> list[str]:
    """The part of the `full` shape that a tensor of this name tends to have."""
    if words(name) & _BY_COLUMN:
        return list(full[-1:])
    return list(full[:-1] if words(name) & _BY_ROW and full[1:] else full)
