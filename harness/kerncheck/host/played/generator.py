"""The played GPU's default generator."""

import struct
import zlib
from typing import Self

import torch

_REMEMBERED = 1024  # states
_STEP = 4  # a GPU's offsets are multiples of it


class DefaultGenerator(torch.Generator):
    """Torch's ops draw from the CPU's generator. To code that seeds a kernel, this shows a seed and an offset."""

    def __init__(self) -> None:
        self._offset = 0
        self._seen = self._of_cpu()
        self._states: dict[bytes, torch.Tensor] = {}  # the CPU's, by those that `get_state` gave

    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return torch.device("cuda", 0)

    def rewind(self) -> None:
        """After the CPU's generator was seeded."""
        self._offset, self._seen = 0, self._of_cpu()

    def manual_seed(self, seed: int) -> Self:
        super().manual_seed(seed)  # for an op that is given this generator
        torch.default_generator.manual_seed(seed)
        self.rewind()
        return self

    def seed(self) -> int:
        return self.manual_seed(super().seed()).initial_seed()

    def initial_seed(self) -> int:
        return torch.default_generator.initial_seed()

    def get_offset(self) -> int:
        if not torch.equal(now := self._of_cpu(), self._seen):  # an op has drawn; other draws must give other offsets
            self._offset, self._seen = self._offset + _STEP * (1 + zlib.crc32(now.numpy().tobytes()) % 2**16), now
        return self._offset

    def set_offset(self, offset: int) -> Self:
        self._offset, self._seen = offset, self._of_cpu()
        return self

    def get_state(self) -> torch.Tensor:
        state = struct.pack("<QQ", self.initial_seed(), self.get_offset())
        self._states.pop(state, None)
        self._states[state] = self._seen
        if len(self._states) > _REMEMBERED:
            del self._states[next(iter(self._states))]
        return torch.tensor(list(state), dtype=torch.uint8, device="cpu")

    def set_state(self, state: torch.Tensor) -> Self:
        given = bytes(state.view(torch.uint8).tolist())
        seed, offset = struct.unpack("<QQ", given)
        if given in self._states:
            torch.default_generator.set_state(self._states[given])
        elif seed != self.initial_seed():
            self.manual_seed(seed)
        return self.set_offset(offset)

    @staticmethod
    def _of_cpu() -> torch.Tensor:
        return torch.default_generator.get_state()
