"""Tells an endless loop from a long one."""

import ctypes
import hashlib
import time

from kerncheck.emulator.machine import Run
from kerncheck.emulator.messages import Messages
from kerncheck.emulator.native.memory import sizeof, view
from kerncheck.emulator.runtime.scheduler import PATIENCE
from kerncheck.emulator.runtime.state import Path, Warp
from kerncheck.errors import UnsupportedError

SLICE = 1 << 22  # steps between two looks
BUDGET = 1 << 30  # steps that may pass with no block finishing,
BUDGET_A_BYTE = 256  # and this many more for each byte of the buffers
_PROOF_ATTEMPTS = 64


def _memory(address: int, size: int) -> memoryview:
    return memoryview((ctypes.c_char * size).from_address(address))


class Watchdog:
    def __init__(self, run: Run, messages: Messages, seconds: float | None) -> None:
        self.run, self.messages, self.seconds = run, messages, seconds
        self.start = time.monotonic()
        self.budget = BUDGET + BUDGET_A_BYTE * sum(region.size for region in run.regions)
        self.finished = -1
        self.slices = 0
        self.states: dict[bytes, int] = {}

    def look(self) -> None:
        """Call it after each slice. Raises if the launch should not go on."""
        machine = self.run.machine
        if self.seconds is not None and time.monotonic() - self.start > self.seconds:
            raise self.messages.hang(f"it passed the time limit of {self.seconds:g} s")
        if machine.finished != self.finished:
            self.finished, self.slices = machine.finished, 0
            self.states.clear()
            return
        self.slices += 1
        if self.slices < _PROOF_ATTEMPTS and self._repeats():
            raise self._stuck("a loop has come back to the same state")
        if self.slices * SLICE > self.budget * min(machine.resident, 4):
            raise self._stuck(f"no block has finished in {self.slices * SLICE:,} warp instructions")

    def _stuck(self, why: str) -> Exception:
        machine = self.run.machine
        if machine.resident > 1 and machine.started < machine.block_count:
            line = self.messages.line(machine.events[0].step)
            cause = f"blocks that wait for each other, in a grid of more than the {machine.resident:,} that fit at once"
            return UnsupportedError(f"{line}: the CPU back end cannot run {cause}")
        return self.messages.hang(why)

    def _repeats(self) -> bool:
        program, passes = self.run.program, self.run.machine.passes
        state = self._registers()
        if state in self.states and program.steering_end is None:  # memory is slow to digest, so only now
            state += self._contents()
        seen, since = state in self.states, passes - self.states.setdefault(state, passes)
        # A loop that waits is stuck only once every other thread, and every block that can start, has had its turn.
        return seen and (not program.may_wait or since > PATIENCE)

    def _warps(self) -> list[Warp]:
        count = self.run.machine.warp_count
        return [view(Warp, block.warps[index]) for block in self.run.resident_blocks() for index in range(count)]

    def _registers(self) -> bytes:
        digest, end = hashlib.sha256(), self.run.program.steering_end or self.run.program.warp_size
        for warp in self._warps():
            digest.update(_memory(warp.paths.at, warp.path_count * sizeof(Path)))
            digest.update(_memory(warp.at + sizeof(Warp), end - sizeof(Warp)))
            digest.update(warp.clock.to_bytes(8, "little"))
        return digest.digest()

    def _contents(self) -> bytes:
        machine, digest = self.run.machine, hashlib.sha256()
        spans = [(region.address, region.size) for region in self.run.written]
        spans += [(block.shared, machine.shared_size) for block in self.run.resident_blocks()]
        for span in spans + [(warp.frames, 32 * machine.frame_size) for warp in self._warps()]:
            digest.update(_memory(*span))
        return digest.digest()
