"""The ops that `program.probing` puts in. None is PTX."""

from kerncheck.emulator.isa.builder import STEP, WARP, Builder, defines
from kerncheck.emulator.isa.lanes import F32, F64, U32, Lanes
from kerncheck.emulator.isa.rounding import FORMATS, widened
from kerncheck.emulator.ptx.syntax import TYPE_BITS
from kerncheck.emulator.runtime import probes
from kerncheck.emulator.runtime.state import LaunchState

PROBED = ("f32", "f64", "tf32", "f16", "bf16", "f16x2", "bf16x2", "e4m3x2", "e5m2x2", "f32x2")


def _value(b: Builder, name: str, half: Lanes) -> Lanes:
    single = name.removesuffix("x2").replace("tf32", "f32")
    if name in ("f32", "f64"):
        return b.read(0, name).to(F64)
    bits = b.read(0, f"b{TYPE_BITS[name]}")
    if name.endswith("x2"):
        low, high = bits.split(2)
        bits = half.eq(0).spread().choose(low, high)
    return (bits.view(F32) if single == "f32" else widened(bits, FORMATS[single])).to(F64)


@defines("probe")
def probe(b: Builder) -> None:
    """It takes a value and which half of it to look at. An operand then takes its place, and a result their number."""
    kind, half = b.need("operand", "result", "carry"), b.literal(1)
    value = _value(b, b.need(*PROBED), half)
    place = b.literal(2) if kind == "operand" else half.like(probes.RESULT)
    b.store((b.get(b.machine(), LaunchState, "probed") + (half * probes.PLACES + place) * 256).scalar(), value)
    if kind != "operand":
        count = b.literal(2).scalar() if kind == "result" else -1
        lanes = (~(abs(value) < float("inf"))).view(U32) & b.mask
        b.call(probes.inspect, WARP, STEP, lanes.scalar(), half.scalar(), count)
