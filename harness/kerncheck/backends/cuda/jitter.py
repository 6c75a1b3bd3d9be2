"""Rewrites a kernel's PTX so that its threads fall out of step, and its shared memory starts poisoned.

At the start and after each barrier, every warp draws 32 random bits. Each memory access owns one of them, and sleeps
first if it is set. Sleeping clears the bit, so a long loop is delayed once, not in every round. The settings are read
at run time: ptxas may fuse arithmetic differently around the sleeps, so delayed runs must be compared with this same
build, not with the kernel as it ships.
"""

import re
import struct
from collections.abc import Iterator
from functools import cache

from kerncheck.compile.kernel import Kernel

SETTINGS = "kerncheck_settings"
_SLEEP_NS = 2000

_COMMENT = re.compile(r'("(?:[^"\\\n]|\\.)*")|//[^\n]*|/\*.*?\*/', re.S)
_HEADER = re.compile(r"\.(entry|func)\b[^{;]*\{")
_STATEMENT = r"(?:^|(?<=[;{}]))[ \t]*(?:[$\w]+:[ \t]*)?(?P<statement>(?:@!?[%\w]+\s+)?"
_SITE = re.compile(
    _STATEMENT + r"(?P<op>ldu?|st|atom|red|ldmatrix|stmatrix|cp\.async\.c[ag]|bar|barrier)(?P<mods>\.[\w.:]+)\s[^;]*;)",
    re.M,
)
_FIRST_INSTRUCTION = re.compile(r"^[ \t]*[^.\s]", re.M)
_SHARED = re.compile(r"\.shared\s+(?:\.align\s+\d+\s+)?(?:\.v(\d)\s+)?\.[a-z]+(\d+)\s+([\w$]+)((?:\[\d*\])*)\s*;")
_BOUNDS = re.compile(r"\.(?:maxntid|minnctapersm|maxnreg)\s+\d+(?:\s*,\s*\d+)*")
_ORDER_DEPENDENT = re.compile(r"(?:^|[\s;{])(?:atom|red|cp\.reduce)\.|%(?:clock|globaltimer|smid|warpid)")


def settings(schedule: int, shared_poison: int) -> bytes:
    """The value for the SETTINGS variable. Schedule 0 never sleeps; even ones part the lanes of a warp too."""
    seed = schedule * 0x9E3779B1 & 0xFFFFFFFF
    return struct.pack("<4I", seed, 0xFFFFFFFF if schedule else 0, 5 if schedule % 2 else 0, shared_poison)


@cache
def depends_on_order(kernel: Kernel) -> bool:
    """Whether the kernel has an honest way to see its schedule: atomics, a clock, or the place where it runs."""
    return kernel.ptx is None or _ORDER_DEPENDENT.search(_own_code(kernel)) is not None


@cache
def depends_on_lanes(kernel: Kernel) -> bool:
    """Code that asks which lanes are active may rightly give other bits when they are parted."""
    return "activemask" in _own_code(kernel)


def _own_code(kernel: Kernel) -> str:
    """The kernel's body and the device functions, without the file's other kernels."""
    text = _uncommented(kernel.ptx or "")
    return "\n".join(text[header.end() : end] for header, end in _functions(text) if _is_own(header, kernel.symbol))


def _uncommented(ptx: str) -> str:
    return _COMMENT.sub(lambda match: match[1] or "", ptx)


def _is_own(header: re.Match[str], symbol: str) -> bool:
    return header[1] == "func" or re.match(rf"\.entry\s+{re.escape(symbol)}(?![\w$])", header[0]) is not None


def instrument(ptx: str, symbol: str, registers: int) -> str:
    """The module with sleeps in `symbol` and in every device function. It is held to about its old `registers`."""
    text = _uncommented(ptx)
    pieces, done = [], 0
    for header, end in _functions(text):
        head, body = header[0][:-1], text[header.end() : end]
        if not _is_own(header, symbol):
            continue
        prologue = _SEED + _DRAW
        if header[1] == "entry":  # the same occupancy: the launch must fit, and blocks that wait for others must meet
            head = f"{_BOUNDS.sub('', head)}.maxnreg {min(255, max(32, -(-registers // 8) * 8))}\n"
            prologue = _SEED + _poison_shared(text[: header.start()], body) + _DELAY_BLOCK + _DRAW
        first = _FIRST_INSTRUCTION.search(body)
        start = first.start() if first else len(body)
        pieces += [text[done : header.start()], head, "{", body[:start], prologue, _add_sleeps(body[start:])]
        done = end
    declaration = f"\n.const .align 4 .b32 {SETTINGS}[4];\n"
    return re.sub(
        r"\.address_size\s+64", lambda match: match[0] + declaration, "".join([*pieces, text[done:]]), count=1
    )


def _functions(text: str) -> Iterator[tuple[re.Match[str], int]]:
    """Each function's header, and the position of the brace that ends its body."""
    braces = re.compile(r"[{}]")
    position = 0
    while header := _HEADER.search(text, position):
        depth = 1
        for brace in braces.finditer(text, header.end()):
            depth += 1 if brace[0] == "{" else -1
            position = brace.end()
            if depth == 0:
                break
        else:
            return
        yield header, position - 1


def _add_sleeps(body: str) -> str:
    pieces, done, sites = [], 0, 0
    previous: tuple[bool, bool] | None = None
    for site in _SITE.finditer(body):
        op, modifiers = site["op"], site["mods"]
        if re.search(r"\.(param|local|const)\b", modifiers):
            continue
        between = body[done : site.start("statement")]
        sleep = _SLEEP.format(bit=1 << sites % 32)
        if op in ("bar", "barrier"):
            if ".warp" not in modifiers:
                pieces += [between, site["statement"], _DRAW, sleep]
                done, sites = site.end(), sites + 1
            previous = None
            continue
        access = (op.startswith("ld"), ".shared" in modifiers)
        # Within a straight run of like accesses one sleep does, and the build stays small.
        if access != previous or re.search(r"[$\w]:\s", between):
            pieces += [between, sleep, site["statement"]]
            sites += 1
        else:
            pieces += [between, site["statement"]]
        done, previous = site.end(), access
    return "".join([*pieces, body[done:]])


def _poison_shared(module: str, body: str) -> str:
    """Fills the shared variables that the entry names, then waits for the whole block."""
    module_level = re.sub(
        r"\{.*\}", lambda match: "\n".join(re.findall(r"^\.[^\n]*", match[0], re.M)), module, flags=re.S
    )
    fills = []
    for index, (lanes, bits, name, dimensions) in enumerate(_SHARED.findall(module_level + body)):
        if not re.search(rf"(?<![\w$]){re.escape(name)}(?![\w$])", body):
            continue
        size = int(lanes or 1) * int(bits) // 8
        for extent in re.findall(r"\d+", dimensions):
            size *= int(extent)
        fills.append(_FILL.format(name=name, size="%dynamic_smem_size" if "[]" in dimensions else size, n=index))
    return "".join([_BEFORE_FILLS, *fills, "bar.sync 0;\n"]) if fills else ""


def _mix(register: str) -> str:
    return "".join(
        f"mul.lo.u32 {register}, {register}, {factor}; shr.u32 %kc_t, {register}, 15; "
        f"xor.b32 {register}, {register}, %kc_t;\n"
        for factor in (0x2C1B3C6D, 0x297A2D39)
    )


def _linear_index(into: str, index: str, size: str) -> str:
    return f"mov.u32 {into}, {index}.z;\n" + "".join(
        f"mov.u32 %kc_t, {size}.{axis}; mov.u32 %kc_u, {index}.{axis}; mad.lo.u32 {into}, {into}, %kc_t, %kc_u;\n"
        for axis in "yx"
    )


_SEED = f"""
.reg .b32 %kc_state, %kc_bits, %kc_block, %kc_thread, %kc_threads, %kc_t, %kc_u, %kc_v, %kc_w;
.reg .pred %kc_p;
{_linear_index("%kc_block", "%ctaid", "%nctaid")}{_linear_index("%kc_thread", "%tid", "%ntid")}
ld.const.u32 %kc_u, [{SETTINGS}]; add.u32 %kc_block, %kc_block, %kc_u;
{_mix("%kc_block")}
ld.const.u32 %kc_u, [{SETTINGS}+8]; shr.u32 %kc_u, %kc_thread, %kc_u; add.u32 %kc_state, %kc_block, %kc_u;
{_mix("%kc_state")}"""

# Half of the blocks start up to 16 microseconds late, for races between blocks.
_DELAY_BLOCK = f"""
ld.const.u32 %kc_u, [{SETTINGS}+4]; and.b32 %kc_u, %kc_u, %kc_block; setp.lt.s32 %kc_p, %kc_u, 0;
and.b32 %kc_u, %kc_u, 16383; @%kc_p nanosleep.u32 %kc_u;
"""

# Each bit is set with odds of one in four.
_DRAW = f"""
add.u32 %kc_state, %kc_state, 0x9E3779B9; mov.u32 %kc_bits, %kc_state;
{_mix("%kc_bits")}shf.l.wrap.b32 %kc_t, %kc_bits, %kc_bits, 11; and.b32 %kc_bits, %kc_bits, %kc_t;
ld.const.u32 %kc_t, [{SETTINGS}+4]; and.b32 %kc_bits, %kc_bits, %kc_t;
"""

_SLEEP = f"""
and.b32 %kc_t, %kc_bits, {{bit}}; xor.b32 %kc_bits, %kc_bits, %kc_t; setp.ne.u32 %kc_p, %kc_t, 0;
@%kc_p nanosleep.u32 {_SLEEP_NS};
"""

_BEFORE_FILLS = f"""
mov.u32 %kc_threads, %ntid.x; mov.u32 %kc_t, %ntid.y; mul.lo.u32 %kc_threads, %kc_threads, %kc_t;
mov.u32 %kc_t, %ntid.z; mul.lo.u32 %kc_threads, %kc_threads, %kc_t; ld.const.u32 %kc_w, [{SETTINGS}+12];
"""

_FILL = """
mov.u32 %kc_u, {name}; mov.u32 %kc_v, {size}; add.u32 %kc_v, %kc_v, %kc_u; add.u32 %kc_u, %kc_u, %kc_thread;
$kc_fill{n}:
setp.lt.u32 %kc_p, %kc_u, %kc_v; @!%kc_p bra $kc_filled{n};
st.shared.u8 [%kc_u], %kc_w; add.u32 %kc_u, %kc_u, %kc_threads; bra $kc_fill{n};
$kc_filled{n}:
"""
