"""Puts probes around each floating-point op, to learn where infinities and NaNs begin. See `runtime.probes`."""

from collections.abc import Iterator

from kerncheck.emulator.isa.probes import PROBED
from kerncheck.emulator.program.ops import BasicBlock, Leaf, Op, Register, Uses
from kerncheck.emulator.ptx.syntax import TYPE_BITS, FloatLiteral

_MATRICES = ("mma", "wmma", "product")
_MOVES = ("mov", "selp", "slct")
_TESTS = ("setp", "set", "testp")


def _fits(leaf: Leaf, name: str) -> bool:
    return isinstance(leaf, FloatLiteral) or (isinstance(leaf, Register) and leaf.bits >= TYPE_BITS[name])


def _probes(op: Op) -> Iterator[tuple[list[Op], Op]]:
    """For each value that the op computes: the ops that go before it, and the one that goes after."""
    types = [word for word in op.opcode.split(".") if word in TYPE_BITS]
    if op.name in _MOVES:  # what one of these drops goes no further
        types = [{"b32": "f32", "b64": "f64"}.get(word, word) for word in types[:1]] * (
            len(op.operands) == len(op.leaves)
        )
    if not types or types[0] not in PROBED or op.traits.access or op.name in (*_TESTS, "argument", "factor"):
        return
    result, source = types[0], types[-1] if op.name == "cvt" else types[0]
    for register in op.writes:
        for half in range(2 if result.endswith("x2") else 1):
            if op.name in _MOVES:
                yield [], Op(f"probe.carry.{result}", (register, half), op.source, op.guard)
                continue
            given = [] if op.name in _MATRICES or source not in PROBED else op.leaves[1:4]
            operands = [(leaf, half, place) for place, leaf in enumerate(each for each in given if _fits(each, source))]
            before = [Op(f"probe.operand.{source}", each, op.source, op.guard) for each in operands]
            if op.name == "cvt" and len(before) == 2:  # it packs two values, the first in the upper half
                before = [Op(before[0].opcode, (operands[1 - half][0], half, 0), op.source, op.guard)]
            yield before, Op(f"probe.result.{result}", (register, half, len(before)), op.source, op.guard)


def probe(blocks: list[BasicBlock]) -> None:
    for block in blocks:
        ops, block.ops = block.ops, []
        for op in ops:
            probes = list(_probes(op))
            block.ops += [*(each for before, _ in probes for each in before), op, *(after for _, after in probes)]


def reaches_memory(start: Op, uses: Uses, has_carried: set[Op]) -> bool:
    """Whether the value that a probe follows may be stored, by way of ops whose probes all saw an infinity or a NaN."""
    pending = [register.number for register in start.reads[:1]]
    seen = set(pending)
    while pending:
        for op in uses.readers.get(pending.pop(), ()):
            if op.traits.access or op.name == "factor":
                return True
            for register in op.writes:
                probes = [each for each in uses.readers.get(register.number, ()) if _follows(each, op)]
                if register.bits > 1 and register.number not in seen and (not probes or has_carried & set(probes)):
                    seen.add(register.number)
                    pending.append(register.number)
    return False


def _follows(probe: Op, op: Op) -> bool:
    return probe.opcode.startswith(("probe.result", "probe.carry")) and probe.source is op.source
