"""Finds tensors that a kernel gets only as addresses: in a table of pointers, a struct or an integer."""

import gc
from collections.abc import Sequence

import numpy as np
import numpy.typing as npt
import torch

from kerncheck.launch import Launch, Region

_LARGEST_TABLE = 1 << 20  # bytes
_TABLE_TYPES = (torch.int64, torch.uint64, torch.uint8)
_LOWEST, _HIGHEST = 1 << 22, 1 << 48  # the addresses that a heap can have


def pointed_to(launch: Launch, tensors: Sequence[torch.Tensor], known: Sequence[Region]) -> list[torch.UntypedStorage]:
    """The live storages, beyond `known`, into which a word of the arguments or of a small integer tensor points."""
    tables = [tensor for tensor in tensors if tensor.dtype in _TABLE_TYPES and 0 < tensor.nbytes <= _LARGEST_TABLE]
    chunks = [
        *launch.arguments,
        *(table.flatten().contiguous().view(torch.uint8).numpy().tobytes() for table in tables),
    ]
    words = np.frombuffer(b"".join(chunk[: len(chunk) // 8 * 8] for chunk in chunks), np.uint64)
    words = words[(words >= _LOWEST) & (words < _HIGHEST)]
    for region in known:
        words = words[~_inside(words, region.address, region.size)]
    return storages_holding(words) if words.size else []


def storages_holding(words: npt.NDArray[np.uint64]) -> list[torch.UntypedStorage]:
    live = [each for each in gc.get_objects() if type(each) in (torch.Tensor, torch.nn.Parameter)]
    storages = [tensor.untyped_storage() for tensor in live if tensor.is_cpu and tensor.layout == torch.strided]
    return [storage for storage in storages if _inside(words, storage.data_ptr(), storage.nbytes()).any()]


def _inside(words: npt.NDArray[np.uint64], address: int, size: int) -> npt.NDArray[np.bool_]:
    return (words >= address) & (words <= address + size)
