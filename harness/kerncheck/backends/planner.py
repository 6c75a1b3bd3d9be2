"""A back end that runs nothing: it lists the launches that a target makes on meta tensors."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

import torch

from kerncheck.backends.base import Backend, Request, Trial
from kerncheck.compile.limits import limits_of
from kerncheck.launch import Launch


class Planner(Backend):
    name = "planner"
    sees_races = False

    def __init__(self, arch: str) -> None:
        self.device = torch.device("meta")
        self.arch = arch
        self.sm_count = limits_of(arch).sm_count
        self.requests: list[Request] = []

    def launch(self, *requests: Request) -> None:
        self.requests += requests

    def allocate(self, name: str, size: int, fill: int) -> torch.UntypedStorage:
        return torch.UntypedStorage(size, device=self.device)

    def describe(self) -> dict[str, str]:
        return {"arch": self.arch}

    def _launch(self, launch: Launch, tensors: Sequence[torch.Tensor], trial: Trial | None) -> None:
        raise AssertionError("a planner compiles nothing")

    def _watch(self, trial: Trial) -> AbstractContextManager[None]:
        return nullcontext()
