"""What a compiler hands back, and how to read its PTX and its log."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from kerncheck.compile.kernel import Dim3, Kernel, Parameter, Resources
from kerncheck.compile.names import demangle, variable_name
from kerncheck.dtypes import DType
from kerncheck.errors import CompileError, SetupError, UnsupportedError

_COMMENT = re.compile(r'//[^\n]*|/\*.*?\*/|"[^"\n]*"', re.DOTALL)
_ENTRY = re.compile(r"\.entry\s+([\w$%]+)\s*(?:\(([^()]*)\))?([^{};]*)\{")
_TYPE = re.compile(r"\.([busf])(8|16|32|64|128)\b")
_FLOATS = {2: DType.FLOAT16, 4: DType.FLOAT32, 8: DType.FLOAT64}
_LACKING = re.compile(
    r"^ptxas.*(?:error|fatal).*(?:not supported on \.target|requires \.target|cannot be compiled for architecture"
    r"|Unresolved extern function '\w*_(?:not|only)_supported_(?:before|on)_SM)",  # the last is libcu++'s way to say it
    re.MULTILINE,
)
_UNKNOWN_ARCH = re.compile(
    r"Unsupported gpu architecture|is not defined for option '(?:gpu-name|gpu-architecture)'"
    r"|invalid value for --gpu-architecture"
)
_TOO_MUCH_SHARED = re.compile(r"'([^']+)' uses too much shared data \((0x[0-9a-f]+) bytes, (0x[0-9a-f]+) max\)")

_FUNCTION = re.compile(r"^(?:\.\w+ +)*\.(?:entry|func)\s+(?:\([^()]*\)\s*)?([\w$]+)[^;{]*\{", re.M)
_UNSET_CONSTANT = re.compile(r"^(?:\.\w+ +)*\.const +\.align \d+ \.\w+ ([\w$]+)(?:\[\d*\])*;", re.M)
_CONSTANT = re.compile(r"^(?:\.\w+ +)*\.const +\.align \d+ \.\w+ ([\w$]+)", re.M)
# A variable whose initial value, if it has one, holds no address.
_PLAIN_VARIABLE = re.compile(
    r"^(?:\.visible |\.weak )?\.global \.align \d+ \.\w+ (\w+)(?:\[\d+\])?(?: = [\d{][^;(_]*)?;", re.M
)
_INITIALIZER = re.compile(r"^(?:\.\w+ +)*\.(?:global|const) [^=;\n]*? ([\w$]+)(?:\[\d*\])* *=([^;]*);", re.M)
_WORD = re.compile(r"[\w$%]+")


@dataclass(frozen=True)
class CompilerOutput:
    """A file's PTX, with a symbol and the probe's `kinds` for each kernel that was asked for.

    `stamps` are those of the installed files that the compiler read, and `computed` has the digests of the user's
    headers that a macro names. There is a `cubin` only if the compiler has assembled it too.
    """

    ptx: str
    symbols: list[str]
    kinds: list[list[int]]
    compiler: str
    stamps: dict[str, str] = field(default_factory=dict)
    computed: dict[str, str] = field(default_factory=dict)
    cubin: bytes = b""
    log: str = ""


@dataclass(frozen=True)
class HostObject:
    """A whole file, compiled with its host code. `imports` are the symbols that it uses and does not define."""

    binary: bytes
    ptx: str
    log: str
    imports: list[str]
    stamps: dict[str, str]


class RejectedError(Exception):
    """A compiler refused its input. The message is its log."""


class SharedMemoryError(CompileError):
    """A kernel declares more static shared memory than the architecture allows."""


class LackingInstructionError(CompileError):
    """A kernel uses an instruction that the architecture does not have."""


class OtherArchError(UnsupportedError):
    """A file, or its options, were made for architectures whose code cannot run on this one."""


class UnknownArchError(SetupError):
    """The installed compiler does not know the architecture."""


@dataclass(frozen=True)
class PtxEntry:
    """What the PTX declares about a kernel."""

    parameters: tuple[Parameter, ...]
    max_threads: int | None
    required_block: Dim3 | None


def entries(ptx: str) -> dict[str, PtxEntry]:
    """The kernels in `ptx`, by symbol."""
    found = {}
    for symbol, parameters, directives in _ENTRY.findall(_COMMENT.sub(" ", ptx)):
        most, required = _extent("maxntid", directives), _extent("reqntid", directives)
        bound = most or required
        declared = tuple(_parameter(text) for text in parameters.split(",") if text.strip())
        found[symbol] = PtxEntry(declared, math.prod(bound) if bound else None, required)
    return found


def resources(log: str, symbol: str, entry: PtxEntry) -> Resources:
    """What ptxas's verbose `log` says that the kernel needs."""
    name = re.escape(symbol)
    section = re.search(rf"Compiling entry function '{name}'(.*?)(?=Compiling entry function|\Z)", log, re.DOTALL)
    used = section and re.search(r"Used (\d+) registers(.*)", section[1])
    if not section or not used:
        raise SetupError(f"the compiler gave no register count for {symbol}. Its log:\n{log}")
    shared = re.search(r"(\d+) bytes smem", used[2])
    spilled = sum(map(int, re.findall(r"(\d+) bytes spill stores", section[1])))
    return Resources(int(used[1]), int(shared[1]) if shared else 0, spilled, entry.max_threads, entry.required_block)


def excess_shared(log: str) -> tuple[str, int, int] | None:
    """The symbol, its static shared memory and the limit, if that is why ptxas failed."""
    match = _TOO_MUCH_SHARED.search(log)
    return (match[1], int(match[2], 16), int(match[3], 16)) if match else None


def lacks_instruction(log: str) -> bool:
    """Whether ptxas failed because the architecture lacks something that the code uses."""
    return _LACKING.search(log) is not None


def compile_error(subject: str, arch: str, log: str) -> CompileError:
    """The error for a compiler's `log`."""
    if excess := excess_shared(log):
        symbol, size, limit = excess
        cure = "declare it `extern __shared__` and give its size in the launch's `shared`"
        sizes = f"{size:,} bytes of static shared memory > {limit:,} on {arch}"
        return SharedMemoryError(f"{demangle(symbol)[0]}: {sizes}; {cure}")
    kind = LackingInstructionError if lacks_instruction(log) else CompileError
    return kind(f"{subject} does not compile for {arch}.\n{log}")


def require_known_arch(log: str, tool: str, arch: str, known: Sequence[str] = ()) -> None:
    """Raises if `tool` failed because it does not know `arch`."""
    if _UNKNOWN_ARCH.search(log):
        choices = f". It knows {', '.join(known)}" if known else ""
        raise UnknownArchError(f"the installed {tool} does not know the architecture {arch}{choices}")


def release(ptx: str) -> str:
    """The version of the compiler that wrote `ptx`."""
    match = re.search(r"Cuda compilation tools, release [\d.]+, V([\d.]+)", ptx)
    return match[1] if match else "of unknown version"


def _extent(directive: str, text: str) -> Dim3 | None:
    match = re.search(rf"\.{directive}\s+(\d+)(?:\s*,\s*(\d+))?(?:\s*,\s*(\d+))?", text)
    return (int(match[1]), int(match[2] or 1), int(match[3] or 1)) if match else None


def _parameter(text: str) -> Parameter:
    declared = _TYPE.search(text)
    if not declared:
        raise CompileError(f"cannot read the PTX parameter {text.strip()!r}")
    letter, size = declared[1], int(declared[2]) // 8
    if count := re.search(r"\[\s*(\d+)\s*\]", text):
        align = re.search(r"\.align\s+(\d+)", text)
        return Parameter("opaque", size * int(count[1]), align=int(align[1]) if align else size)
    if ".ptr" in text:
        return Parameter("pointer", size)
    if letter == "f":
        return Parameter("scalar", size, _FLOATS.get(size))
    return Parameter("opaque", size, None if letter == "b" else DType.parse(f"int{8 * size}"))


@lru_cache(maxsize=256)
def unset_constants(kernel: Kernel) -> tuple[str, ...]:
    """The `__constant__` variables that the kernel uses and that have no initializer, or one of zeros."""
    declared = _UNSET_CONSTANT.findall(kernel.ptx or "")
    used = _words_reached(kernel) if declared else set()
    return tuple(variable_name(symbol) for symbol in declared if symbol in used)


def variables_used(kernel: Kernel) -> list[str]:
    """The `__device__` variables that the kernel uses and that can be copied to another module."""
    declared = _PLAIN_VARIABLE.findall(kernel.ptx or "")
    used = _words_reached(kernel) if declared else set()
    return [name for name in declared if name in used]


@lru_cache(maxsize=256)
def constants_used(kernel: Kernel) -> tuple[str, ...]:
    """The symbols of the `__constant__` variables that the kernel uses."""
    declared = _CONSTANT.findall(kernel.ptx or "")
    used = _words_reached(kernel) if declared else set()
    return tuple(symbol for symbol in declared if symbol in used)


def uses_grid_workspace(kernel: Kernel) -> bool:
    """Whether the kernel reads the pointer that a grid synchronizes through, which only a cooperative launch sets."""
    return "%envreg1" in _words_reached(kernel)


def reached_code(kernel: Kernel) -> str:
    """The PTX of the kernel and of all that it reaches, by calls or by addresses in variables' initializers."""
    ptx = re.sub(r"//.*", "", kernel.ptx or "")
    _, *parts = _FUNCTION.split(ptx)
    bodies = dict(_INITIALIZER.findall(ptx))
    bodies |= {name: rest[: closing_brace(rest)] for name, rest in zip(parts[::2], parts[1::2], strict=True)}
    words = {kernel.symbol}
    reached: list[str] = []
    while called := sorted(words & bodies.keys()):
        reached += map(bodies.pop, called)
        words.update(_WORD.findall("\n".join(reached[-len(called) :])))
    return "\n".join(reached)


def _words_reached(kernel: Kernel) -> set[str]:
    return {kernel.symbol, *_WORD.findall(reached_code(kernel))}


def closing_brace(ptx: str, start: int = 0) -> int:
    """The position of the brace that closes the one before `start`."""
    depth = 1
    for brace in re.compile(r"[{}]").finditer(ptx, start):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return brace.start()
    return len(ptx)
