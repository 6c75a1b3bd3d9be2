"""Answers what launchers ask `torch.cuda` about their tensors' device, as the GPU that the CPU stands in for."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NoReturn

import torch

from kerncheck.backends.base import Backend
from kerncheck.compile.limits import limits_of


class UnknownPropertyError(AttributeError):
    """A launcher asks for a property of the device that only a real one has."""


class _Properties(SimpleNamespace):
    def __getattr__(self, name: str) -> NoReturn:
        raise UnknownPropertyError(f"a device's {name} is known only on a GPU")


def answer_device_queries(arch: str) -> None:
    """For the rest of this process, and only where torch would raise. `is_available` keeps telling the truth."""
    limits = limits_of(arch)
    properties = _Properties(
        name="kerncheck's CPU back end",
        major=int(arch[3:-1]),
        minor=int(arch[-1]),
        multi_processor_count=limits.sm_count,
        max_threads_per_multi_processor=limits.threads_per_sm,
        regs_per_multiprocessor=limits.registers_per_block,
        shared_memory_per_block_optin=limits.shared_per_block,
        warp_size=32,
    )
    _answer("get_device_properties", properties)  # which `get_device_capability` and `get_device_name` call
    _answer("synchronize", None)
    index_of = torch.cuda._get_device_index  # type: ignore[attr-defined]

    def index_or_none(device: Any, *args: Any, **kwargs: Any) -> int:
        index = None if _is_cpu(device) else index_of(device, *args, **kwargs)
        return -1 if index is None else int(index)  # `torch.cuda.device(-1)` does nothing

    vars(torch.cuda)["_get_device_index"] = index_or_none


def _answer(name: str, answer: object) -> None:
    ask: Callable[[Any], object] = getattr(torch.cuda, name)

    def ask_or_answer(device: Any = None) -> object:
        is_planning = Backend.watching is not None and Backend.watching.device.type == "meta"  # for any architecture
        return answer if not is_planning and (_is_cpu(device) or not torch.cuda.is_available()) else ask(device)

    setattr(torch.cuda, name, ask_or_answer)


def _is_cpu(device: object) -> bool:
    return isinstance(device, torch.device) and device.type == "cpu"
