"""Breaks the instructions that do several things into ops that each make one access, or one wait."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from kerncheck.emulator.isa.bulk import REDUCED
from kerncheck.emulator.isa.fragments import ELEMENT_BITS
from kerncheck.emulator.native.memory import fields
from kerncheck.emulator.program.ops import Leaf, Register, Several, Special, Unrunnable
from kerncheck.emulator.runtime.state import ALL_LANES, FACTOR_ROW, TENSOR_ELEMENTS, TensorMap

# The emulator makes these up for its own use, so real PTX may not contain them.
OWN_OPCODES = ("argument", "poison", "fetch", "host", "end", "bulk", "factor", "product", "watch", "until", "probe")
OWN_MODIFIERS = {"copied", "minus_product", "minus_addend"}

Operands = list[Leaf | Several]


class Part(NamedTuple):
    """An op. One named `until` is repeated until it sets the predicate that `flatten` puts before its operands."""

    opcode: str
    operands: Operands


class _Instruction(NamedTuple):
    opcode: str
    match: re.Match[str]
    operands: Operands
    register: Callable[[int], Register]  # makes a new one, of so many bits


_Lowering = Callable[[_Instruction], Iterator[Part]]
_LOWERINGS: dict[re.Pattern[str], _Lowering] = {}
_SPACES = r"(?P<to>global|shared::cta|shared::cluster)\.(?P<from>global|shared::cta)"


def lower(opcode: str, operands: Operands, register: Callable[[int], Register]) -> list[Part] | None:
    """None if the instruction is an op as it stands."""
    for pattern, lowering in _LOWERINGS.items():
        if match := pattern.fullmatch(opcode):
            try:
                return list(lowering(_Instruction(opcode, match, operands, register)))
            except ValueError:  # too many operands, or too few
                raise Unrunnable from None
    return None


def _lowers(pattern: str) -> Callable[[_Lowering], _Lowering]:
    return lambda lowering: _LOWERINGS.setdefault(re.compile(pattern), lowering)


def _items(operand: Leaf | Several) -> tuple[Leaf, ...]:
    if not isinstance(operand, Several):
        raise Unrunnable
    return operand.items


@_lowers(r"cp\.async\.c[ag]\..*")
def _copy(it: _Instruction) -> Iterator[Part]:
    to, source, size, *rest = it.operands[: -1 if "cache_hint" in it.opcode else None]
    yield Part(f"fetch.global.{size}", [source, rest[0] if rest else size])
    yield Part(f"{it.opcode}.{size}", [to])


@_lowers(r"cp\.async\.bulk\.(commit_group|wait_group.*)")
def _bulk_group(it: _Instruction) -> Iterator[Part]:
    yield Part(f"bulk.{it.match[1]}", it.operands)


@_lowers(r"cp\.async\.bulk\.prefetch\..*|prefetch(\.const|\.param)?\.tensormap|fence\.proxy\.tensormap::generic\..*")
def _no_effect(_: _Instruction) -> Iterator[Part]:
    yield from ()


@_lowers(rf"cp(?P<reduce>\.reduce)?\.async\.bulk(\.tensor\.(?P<rank>[1-5])d)?(\.tile)?\.{_SPACES}\.(?P<rest>.*)")
def _bulk_copy(it: _Instruction) -> Iterator[Part]:
    words = set(it.match["rest"].split(".")) - {"tile", "noftz", "L2::cache_hint", "cta_group::1", "bulk_group"}
    signals, multicasts = "mbarrier::complete_tx::bytes" in words, "multicast::cluster" in words
    words -= {"mbarrier::complete_tx::bytes", "multicast::cluster"}
    reduction = "".join(f".{word}" for word in words & REDUCED.keys())
    element = "".join(word.replace("b", "u") if word in ("b32", "b64") else word for word in words - REDUCED.keys())
    if bool(reduction) != bool(it.match["reduce"]) or (element and element not in REDUCED.get(reduction[1:], ())):
        raise Unrunnable
    to, source, *rest = it.operands[: -1 if "cache_hint" in it.opcode else None]
    ends = {"SOURCE": (it.match["from"], source), f"DESTINATION{reduction}": (it.match["to"], to)}
    last = Part("bulk.box", []) if it.match["rank"] else Part("bulk.bytes", [*rest[:1], _element_index(element)])
    for name, (space, address) in ends.items():
        if it.match["rank"] and space == "global":
            base, offset, *coordinates = _items(address)
            last.operands.append(Several("vector", tuple(coordinates)))
            yield Part("end.MAP", [Several("address", (base, offset))])
            yield Part(f"end.{name}", [])
        else:
            yield Part(f"end.{name}.{space}", [address])
    rest = rest if it.match["rank"] else rest[1:]
    if len(rest) != signals + multicasts:
        raise Unrunnable
    if signals:
        yield Part(f"end.SIGNAL.{it.match['to']}", rest[:1])
    yield Part(last.opcode, last.operands + rest[1:])


def _element_index(element: str) -> int:
    return TENSOR_ELEMENTS.index(element) if element else 0


@_lowers(r"((st|red)\.async\..*)\.mbarrier::complete_tx::bytes(\..*)")
def _store_and_signal(it: _Instruction) -> Iterator[Part]:
    *operands, barrier = it.operands
    yield Part("end.SIGNAL.shared::cluster" if "shared" in it.opcode else "end.SIGNAL", [barrier])
    yield Part(it.match[1] + it.match[3], operands)


@_lowers(r"tensormap\.replace\.tile\.(\w+)(\.global|\.shared::cta)?\.b1024\.(b32|b64)")
def _replace_in_map(it: _Instruction) -> Iterator[Part]:
    address, *index, value = it.operands
    base, offset = _items(address)
    axis = index[0] if index else 0
    if it.match[1] not in fields(TensorMap) or not isinstance(axis, int) or not isinstance(offset, int):
        raise Unrunnable
    offset += fields(TensorMap)[it.match[1]].offset + axis * int(it.match[3][1:]) // 8
    yield Part(f"st{it.match[2] or ''}.{it.match[3]}", [Several("address", (base, offset)), value])


@_lowers(r"tensormap\.cp_fenceproxy\.global\.shared::cta\..*")
def _copy_map(it: _Instruction) -> Iterator[Part]:
    """Each lane copies a word, once the warp has met."""
    to, source, _ = it.operands
    lane, word, places = it.register(32), it.register(32), []
    yield Part("bar.warp.sync", [ALL_LANES])
    yield Part("mov.u32", [lane, Special("%laneid")])
    for base, offset in (_items(to), _items(source)):
        place = it.register(base.bits if isinstance(base, Register) else 64)
        places.append(Several("address", (place, offset)))
        yield Part("mad.wide.u32" if place.bits == 64 else "mad.lo.u32", [place, lane, 4, base])
    yield Part("ld.shared.b32", [word, places[1]])
    yield Part("st.global.b32", [places[0], word])
    yield Part("bar.warp.sync", [ALL_LANES])


@_lowers(r"wgmma\.mma_async\.sync\.aligned\.m64n(?P<n>\d+)k(?P<k>\d+)(?P<types>(\.\w+){3,4})")
def _product(it: _Instruction) -> Iterator[Part]:
    n, k, types = int(it.match["n"]), int(it.match["k"]), it.match["types"]
    d, element, *_ = [word for word in types.split(".") if word in ELEMENT_BITS]
    accumulators, a, b, adds, *options = it.operands
    signs = options[:2] or [1, 1]
    transposed = [0, 0, *options[2:]][-2:]
    registers, each = _items(accumulators), ELEMENT_BITS[d] // 8
    if k * ELEMENT_BITS[element] != 8 * FACTOR_ROW or n % 8 or not 0 < n <= 256 or len(registers) != n // 8 * each:
        raise Unrunnable
    if isinstance(a, Several):
        yield Part(f"factor.sync.{element}", [a])
    else:
        yield Part("factor.sync", [a, 0, transposed[0]])
    yield Part("factor.sync", [b, n, transposed[1]])
    for column in range(0, n, 8):
        own = Several("vector", registers[column // 8 * each :][:each])
        yield Part(f"product{types}", [own, column, adds, *signs, n << 8 | k])


@_lowers(r"wgmma\.commit_group\..*")
def _commit_products(it: _Instruction) -> Iterator[Part]:
    yield Part(it.opcode, it.operands)
    yield Part("until.committed", [])


@_lowers(r"barrier\.cluster\.wait(\.acquire)?(\.aligned)?")
def _await_cluster(_: _Instruction) -> Iterator[Part]:
    yield Part("until.cluster", [])


@_lowers(r"setmaxnreg\.(inc|dec)\.sync\.aligned\.u32")
def _set_registers(it: _Instruction) -> Iterator[Part]:
    yield Part("until.registers", it.operands)
