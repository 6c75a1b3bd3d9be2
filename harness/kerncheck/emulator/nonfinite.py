"""Says where a probed launch's infinities and NaNs began."""

import struct

from kerncheck.emulator.messages import Messages
from kerncheck.emulator.program.probing import reaches_memory
from kerncheck.emulator.runtime.probes import RESULT


def first_nonfinite(messages: Messages) -> tuple[str, ...]:
    """The first infinity and the first NaN that may have been stored, as a line each. After a NaN, no more matters."""
    program, origins = messages.run.program, messages.run.machine.origins
    steps = [step for step, op in enumerate(messages.ops) if op.name == "probe" and origins[2 * step].has_carried]
    has_carried = {messages.ops[step] for step in steps}
    begun = sorted((origins[2 * step + is_nan].order, step, is_nan) for step in steps for is_nan in (0, 1))
    lines: dict[int, str] = {}
    for order, step, is_nan in begun:
        if order and is_nan not in lines and reaches_memory(messages.ops[step], program.uses, has_carried):
            lines[is_nan] = _describe(messages, step, is_nan)
            if is_nan:
                break
    return tuple(lines.values())


def _describe(messages: Messages, step: int, is_nan: int) -> str:
    op, origin = messages.ops[step], messages.run.machine.origins[2 * step + is_nan]
    values = [f"{struct.unpack('<d', struct.pack('<q', origin.values[place]))[0]:.7g}" for place in range(RESULT + 1)]
    count = op.leaves[2]
    assert isinstance(count, int)
    *others, last = values[:count] or [""]
    operands = f" of {', '.join(others)} and {last}" if others else f" of {last}" * bool(last)
    who = messages.thread(origin.thread, origin.block)
    is_fused = count == 3 and op.source.opcode.startswith(("add", "sub"))
    opcode = f"a product fused into {op.source.opcode}," if is_fused else op.source.opcode
    return f"{messages.line(step)}  {who} first makes {values[RESULT]}, in {opcode}{operands}"
