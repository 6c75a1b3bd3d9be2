"""Turns a kernel into basic blocks of ops. Every call is inlined, so a thread needs no stack."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from kerncheck.emulator.program.lowering import OWN_MODIFIERS, OWN_OPCODES, lower
from kerncheck.emulator.program.names import Linker, Names, VariableAddress, plain_name
from kerncheck.emulator.program.ops import BasicBlock, Leaf, Op, Register, Several, Special, Unrunnable
from kerncheck.emulator.ptx.syntax import (
    Group,
    Instruction,
    Label,
    Name,
    PtxFunction,
    PtxScope,
    PtxVariable,
    SourcePosition,
)
from kerncheck.emulator.runtime.state import GENERIC, MAX_STEPS, AddressSpace

_MAX_ARRAYS = 32  # with more local arrays, only their common bounds are checked, since windows are few
_MAX_CALL_DEPTH = 32
_RECURSION_BUDGET = 4000  # ops that one outermost call of a recursive function may be unrolled to
_HOST_CALLS = {"vprintf": ("u64", "u64"), "__assertfail": ("u64", "u64", "u32", "u64")}


def flatten(kernel: PtxFunction, linker: Linker, arch: str) -> BasicBlock:
    """Flattens the kernel, and returns its entry block."""
    return _Flattener(linker, arch).kernel(kernel)


@dataclass(frozen=True)
class _Call:
    """The function that is being inlined."""

    stack: tuple[str, ...]
    after: BasicBlock
    site: SourcePosition | None = None
    budget: int = _RECURSION_BUDGET


class _Flattener:
    def __init__(self, linker: Linker, arch: str) -> None:
        self.linker = linker
        self.arch = arch.rstrip("af")
        self.block = BasicBlock()
        self.source = Instruction("ret", (), None, 1, None)
        self.count = 0
        self.arrays: dict[Instruction, _LocalArray] = {}

    def kernel(self, function: PtxFunction) -> BasicBlock:
        assert function.body
        entry, names, self.exit = self.block, Names(self.linker, self.linker.names), BasicBlock()
        for parameter in function.parameters:
            address = self.linker.layout.place(parameter, AddressSpace.PARAM)
            names.known[parameter.name] = VariableAddress(address, AddressSpace.PARAM)
        self.scope(function.body, names, _Call((), self.exit))
        self.jump(self.exit, self.exit)
        self.emit("exit")
        return entry

    def emit(self, opcode: str, *operands: Leaf | Several, guard: Register | None = None, note: str = "") -> None:
        self.count += 1
        if self.count > MAX_STEPS // 2:
            raise Unrunnable(f"a kernel of more than {MAX_STEPS // 2:,} instructions", self.source)
        self.block.ops.append(Op(opcode, operands, self.source, guard, note))

    def jump(self, target: BasicBlock, then: BasicBlock | None = None, guard: Register | None = None) -> None:
        """Ends the block, and goes on writing in `then`."""
        then = then or BasicBlock()
        self.emit("bra", guard=guard)
        self.block.successors = [target, then] if guard else [target]
        self.block = then

    def scope(self, scope: PtxScope, outer: Names, call: _Call) -> None:
        names = Names(self.linker, outer, len(call.stack))
        self.arrays |= _local_arrays(scope)
        for statement in scope.statements:
            if isinstance(statement, Label):
                names.known[statement.name] = statement if statement.targets else BasicBlock()
        for statement in scope.statements:
            if isinstance(statement, Instruction):
                self.source = _called_from(statement, call.site) if call.site else statement
                try:
                    self.instruction(statement, names, call)
                except Unrunnable as error:
                    raise Unrunnable(error.what or statement.opcode, error.source or self.source) from None
            elif isinstance(statement, PtxVariable):
                names.declare(statement)
            elif isinstance(statement, PtxScope):
                self.scope(statement, names, call)
            elif isinstance(block := names.known[statement.name], BasicBlock):
                self.jump(block, block)

    def instruction(self, statement: Instruction, names: Names, call: _Call) -> None:
        guard = names.leaf(statement.guard) if statement.guard else None
        if guard is not None and not (isinstance(guard, Register) and guard.bits == 1):
            raise Unrunnable
        match statement.opcode.removesuffix(".uni"), statement.operands:
            case "bra", [Name(label)]:
                self.jump(self.label(label, names), guard=guard)
            case "ret" | "exit" as opcode, []:
                self.jump(call.after if opcode == "ret" else self.exit, guard=guard)
            case "brx.idx" | "call" as opcode, _:
                after = BasicBlock()
                if guard:
                    self.jump(after, guard=guard._replace(negated=not guard.negated))
                if opcode == "call":
                    self.call(statement, names, replace(call, after=after))
                else:
                    self.switch(statement, names)
                self.jump(after, after)
            case "bra", _:
                raise Unrunnable
            case "add.u64", [result, *_] if array := self.arrays.get(statement):
                depot = names.find(array.depot)
                if not isinstance(depot, VariableAddress) or depot.space != AddressSpace.LOCAL:
                    raise Unrunnable
                address = self.linker.layout.part(depot.address, array.start, array.end) + GENERIC * array.generic
                self.emit("mov.u64", names.leaf(result), address, guard=guard)
            case _:
                self.plain(statement.opcode, [names.operand(operand) for operand in statement.operands], guard)

    def label(self, name: str, names: Names) -> BasicBlock:
        if isinstance(block := names.find(name), BasicBlock):
            return block
        raise Unrunnable(f"a branch to {name}, which is no label")

    def plain(self, opcode: str, operands: list[Leaf | Several], guard: Register | None) -> None:
        name, *modifiers = opcode.split(".")
        if name in OWN_OPCODES or OWN_MODIFIERS & set(modifiers):
            raise Unrunnable
        for index, operand in enumerate(operands):
            if isinstance(operand, Special) and operand.name != "_" and name != "mov":
                operands[index] = self.linker.register(64)
                self.emit("mov.u64", operands[index], operand)
        parts = lower(opcode, operands, self.linker.register)
        if parts is None:
            self.part(opcode, operands, guard)
            return
        after = None
        if guard and any(part.opcode.startswith(("until.", "product.")) for part in parts):  # these take no guard
            after = BasicBlock()
            self.jump(after, guard=guard._replace(negated=not guard.negated))
        for part in parts:
            self.part(*part, None if after else guard)
        if after:
            self.jump(after, after)

    def part(self, opcode: str, operands: list[Leaf | Several], guard: Register | None) -> None:
        if opcode.startswith("until."):
            loop, over = BasicBlock(), self.linker.register(1)
            self.jump(loop, loop)
            self.emit(opcode, over, *operands)
            self.jump(loop, guard=over._replace(negated=True))
            return
        for index, operand in enumerate(operands):
            if isinstance(operand, Several) and operand.kind == "address" and isinstance(operand.items[0], int):
                self.known_address(opcode, operands, index, guard)
                return
        self.finish(opcode, operands, guard)

    def known_address(self, opcode: str, operands: list[Leaf | Several], index: int, guard: Register | None) -> None:
        operand = operands[index]
        assert isinstance(operand, Several)
        address = sum(part for part in operand.items if isinstance(part, int))
        name, *modifiers = opcode.split(".")
        others = [word for word in modifiers if word.partition("::")[0] not in ("param", "local", "shared", "const")]
        if found := self.linker.layout.window_at(GENERIC + address):
            placed, offset = found
            if placed.space == AddressSpace.PARAM and name == "ld":
                self.emit(".".join(["argument", *others]), operands[0], placed.offset + offset, guard=guard)
                if not 0 <= offset < placed.size:
                    raise Unrunnable(f"{opcode} outside its parameter")
                return
            if others == modifiers or placed.space == AddressSpace.LOCAL:  # a generic access, or a call's parameter
                opcode = ".".join([name, *others])
                operands[index] = Several("address", (GENERIC + address, 0))
        self.finish(opcode, operands, guard)

    def finish(self, opcode: str, operands: list[Leaf | Several], guard: Register | None) -> None:
        if opcode.startswith(("mma.", "wmma.mma.")):  # the sums differ between architectures
            self.emit(f"{opcode}.{self.arch}", *operands, guard=guard)
        else:
            self.emit(opcode.replace("cp.async.mbarrier.arrive", "mbarrier.copied"), *operands, guard=guard)

    def branch_if_equal(self, value: Leaf, number: int, target: BasicBlock) -> None:
        equal = self.linker.register(1)
        self.emit("setp.eq.u32", equal, value, number)
        self.jump(target, guard=equal)

    def switch(self, statement: Instruction, names: Names) -> None:
        match statement.operands:
            case [index, Name(text)] if isinstance(table := names.find(text), Label):
                for number, label in enumerate(table.targets):
                    self.branch_if_equal(names.leaf(index), number, self.label(label, names))
                self.emit("trap")
            case _:
                raise Unrunnable

    def call(self, statement: Instruction, names: Names, call: _Call) -> None:
        operands = list(statement.operands)
        results = first.items if operands and isinstance(first := operands[0], Group) and operands.pop(0) else ()
        if not operands or not isinstance(callee := operands[0], Name):
            raise Unrunnable
        arguments = given.items if len(operands) > 1 and isinstance(given := operands[1], Group) else ()
        actual = [names.find(item.text) if isinstance(item, Name) else None for item in (*results, *arguments)]
        memory = [meaning for meaning in actual if isinstance(meaning, VariableAddress)]
        if len(memory) != len(actual):
            raise Unrunnable("a call that passes registers")
        functions, source = self.linker.module.functions, self.source
        if callee.text in functions:
            self.inline(functions[callee.text], memory, call)
            return
        pointer, sizes = names.leaf(callee), [self.size_of(meaning) for meaning in memory]
        for function in functions.values():  # a pointer may be to any function that takes such parameters
            fits = [variable.size for variable in (*function.results, *function.parameters)] == sizes
            if fits and function.body and not function.is_kernel and len(function.results) == len(results):
                self.source, body = source, BasicBlock()
                self.branch_if_equal(pointer, self.linker.address_of(Name(function.name)), body)
                otherwise, self.block = self.block, body
                self.inline(function, memory, call)
                self.jump(call.after, otherwise)
        self.source = source
        self.emit("trap", note="calls through a pointer that is no function's")

    def size_of(self, memory: VariableAddress) -> int:
        found = self.linker.layout.window_at(GENERIC + memory.address)
        return found[0].size if found else 0

    def inline(self, function: PtxFunction, actual: list[VariableAddress], call: _Call) -> None:
        formal = (*function.results, *function.parameters)
        if len(formal) != len(actual):
            raise Unrunnable
        if not function.body:
            self.call_host(function.name, actual[len(function.results) :])
            return
        budget = call.budget
        if function.name in call.stack:  # a recursive call: the calls inside it share the rest of the budget
            size, calls = _measure(function.body)
            budget = (budget - size) // max(calls, 1)
        if budget < 0 or len(call.stack) == _MAX_CALL_DEPTH:
            what = f"calls of {plain_name(function.name)} that nest more than {len(call.stack)} deep"
            self.emit("host.refuse", 0, 0, 0, 0, note=what)
            return
        names = Names(self.linker, self.linker.names)
        names.known.update(zip((variable.name for variable in formal), actual, strict=True))
        source = self.source
        self.scope(function.body, names, _Call((*call.stack, function.name), call.after, source.place, budget))
        self.source = source

    def call_host(self, name: str, arguments: list[VariableAddress]) -> None:
        if name not in _HOST_CALLS:
            raise Unrunnable(f"a call of {name}")
        values: list[Leaf] = [0, 0, 0, 0]
        for index, (kind, memory) in enumerate(zip(_HOST_CALLS[name], arguments, strict=False)):
            values[index] = self.linker.register(64)
            self.emit(f"ld.local.{kind}", values[index], Several("address", (memory.address, 0)))
        self.emit(f"host.{name}", *values)


def _measure(scope: PtxScope) -> tuple[int, int]:
    """The number of statements, and of calls among them."""
    inner = [_measure(statement) for statement in scope.statements if isinstance(statement, PtxScope)]
    calls = sum(isinstance(each, Instruction) and each.opcode.startswith("call") for each in scope.statements)
    return len(scope.statements) + sum(size for size, _ in inner), calls + sum(count for _, count in inner)


class _LocalArray(NamedTuple):
    depot: str
    start: int
    end: int | None
    generic: bool


def _starts(scope: PtxScope) -> Iterator[tuple[Instruction, str, int]]:
    for statement in scope.statements:
        match statement:
            case PtxScope():
                yield from _starts(statement)
            case Instruction("add.u64", (_, Name("%SP" | "%SPL" as base), int(start))):
                yield statement, base, start


def _local_arrays(body: PtxScope) -> dict[Instruction, _LocalArray]:
    """Finds the bounds of a function's local arrays, by the instructions that take their addresses.

    The compiler merges the arrays into one variable, the depot. It takes each one's address with an `add.u64` to
    `%SPL`, or to `%SP` for a generic address. All other arithmetic on addresses is `add.s64`.
    """
    variables = [each for each in body.statements if isinstance(each, PtxVariable)]
    depots = [each for each in variables if each.name.startswith("__local_depot")]
    found = list(_starts(body)) if len(depots) == 1 else []
    starts = sorted({start for _, _, start in found})
    if not 1 < len(starts) <= _MAX_ARRAYS or starts[0] < 0 or starts[-1] >= depots[0].size:
        return {}
    ends = dict(zip(starts, [*starts[1:], None], strict=True))
    return {each: _LocalArray(depots[0].name, start, ends[start], base == "%SP") for each, base, start in found}


def _called_from(instruction: Instruction, site: SourcePosition) -> Instruction:
    chain, place = [], instruction.place
    while place:
        chain.append(place)
        place = place.caller
    for link in reversed(chain):
        site = link._replace(caller=site)
    return replace(instruction, place=site)
