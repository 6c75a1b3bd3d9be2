"""Fuses multiplies into the additions that use them, as ptxas does after PTX.

A `mul` with no rounding modifier is fused if each of its uses is an `add` or `sub` with none either, in the same basic
block. Moves and negations between the two do not matter. Where two products meet in one sum, a product with no other
use wins, and then the left one.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from kerncheck.emulator.program.ops import BasicBlock, Leaf, Op, Register
from kerncheck.emulator.program.registers import live_in
from kerncheck.emulator.ptx.syntax import TYPE_BITS

_MULTIPLY = re.compile(r"mul(\.ftz)?\.(f32|f64|b?f16(?:x2)?)")
_SUM = re.compile(r"(?:add|sub)(\.ftz)?(?:\.sat)?\.(f32|f64|b?f16(?:x2)?)")


@dataclass(eq=False)
class _Product:
    op: Op
    kind: tuple[str | None, ...]
    sums: dict[Op, tuple[int, bool]] = field(default_factory=dict)  # which operand it is, and whether negated
    fusable: bool = True


def _products(block: BasicBlock, live_out: set[int]) -> list[_Product]:
    """The products that only sums use, in the order in which they are first used."""
    held: dict[int, tuple[_Product, bool]] = {}
    used: dict[_Product, None] = {}
    for op in block.ops:
        result = None
        for position, leaf in enumerate(op.leaves if held else ()):
            if not (isinstance(leaf, Register) and leaf.number in held and (position in op.traits.reads or op.guard)):
                continue
            product, negated = held[leaf.number]
            total = _SUM.fullmatch(op.opcode)
            copies = op.name == "mov" or op.opcode == f"neg{product.op.opcode[3:]}"
            if total and position and total.groups() == product.kind and op not in product.sums:
                product.sums[op], used[product] = (position, negated), None
            elif copies and len(op.leaves) == 2 and not op.guard:
                result = product, negated != (op.name == "neg")
            else:
                product.fusable = False
        if not op.guard and (kind := _MULTIPLY.fullmatch(op.opcode)):
            result = _Product(op, kind.groups()), False
        for register in op.writes:
            held.pop(register.number, None)
            if result:
                held[register.number] = result
    for number in held.keys() & live_out:
        held[number][0].fusable = False
    return [product for product in used if product.fusable]


def _fused(product: _Product, new_register: Callable[[int], Register]) -> dict[Op, list[Op]]:
    """The ops that replace a product and its sums. The factors are copied, as they may change before a sum."""
    op, bits = product.op, TYPE_BITS[product.op.opcode.rpartition(".")[2]]
    factors: list[Leaf] = [new_register(bits) if isinstance(factor, Register) else factor for factor in op.leaves[1:]]
    pairs = zip(factors, op.leaves[1:], strict=True)
    changes = {op: [*(Op(f"mov.b{bits}", pair, op.source) for pair in pairs if pair[0] != pair[1]), op]}
    for total, (position, negated) in product.sums.items():
        subtracts = total.name == "sub"
        signs = ".minus_product" * (negated != (subtracts and position == 2))
        signs += ".minus_addend" * (subtracts and position == 1)
        operands = (total.leaves[0], *factors, total.leaves[3 - position])
        changes[total] = [Op(f"fma.rn{signs}{total.opcode[3:]}", operands, total.source, total.guard)]
    return changes


def fuse(blocks: list[BasicBlock], new_register: Callable[[int], Register]) -> None:
    live = live_in(blocks)
    for block in blocks:
        changes: dict[Op, list[Op]] = {}
        live_out = set().union(*(live[successor] for successor in block.successors))
        for product in sorted(_products(block, live_out), key=lambda product: len(product.sums) > 1):
            if not changes.keys() & product.sums:
                changes |= _fused(product, new_register)
        block.ops = [new for op in block.ops for new in changes.get(op, [op])]
