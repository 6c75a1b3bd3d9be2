"""Sorts a user's compiler options, which are usually copied from an nvcc command line."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from kerncheck.compile.kernel import Source
from kerncheck.compile.output import OtherArchError
from kerncheck.errors import CompileError

_SHORT = {
    "--include-path": "-I",
    "--system-include": "-I",
    "-isystem": "-I",
    "--pre-include": "-include",
    "--define-macro": "-D",
    "--undefine-macro": "-U",
    "--gpu-architecture": "-arch",
    "--gpu-code": "-code",
    "--generate-code": "-gencode",
    "--std": "-std",
    "--ptxas-options": "-Xptxas",
    "--compiler-options": "-Xcompiler",
    "--compiler-bindir": "-ccbin",
    "--maxrregcount": "-maxrregcount",
    "--optimize": "-O",
    "--threads": "-t",
}
_TAKES_VALUE = re.compile(
    "|".join([*_SHORT, *_SHORT.values()])
    + r"|--?(ftz|fmad|prec-div|prec-sqrt|diag-suppress|default-stream|Werror)|-Xcudafe|-Xfatbin"
)
# These shape host code or the build's output files, or are always on, or leave code that must still be linked.
_DROPPED = re.compile(
    r"-O=?\d|-[cgw]|-t=?\d+|--?(compile|shared|ptx|cubin|fatbin|lineinfo|generate-line-info|m64)|-X(cudafe|fatbin)=.*"
    r"|--?(expt-relaxed-constexpr|(expt-)?extended-lambda|forward-unknown-to-host-compiler)|--?Werror=.*"
    r"|-d[cw]|--device-[cw]|(-rdc|--relocatable-device-code)=.*|-dlto|--dlink-time-opt"
)
_FOR_HOST_COMPILER = re.compile(r"-Xcompiler=.*|-ccbin=.*|--?default-stream=.*|--?allow-unsupported-compiler")
_ARCH = re.compile(r"(?:sm|compute)_(\d+)([af]?)")


@dataclass(frozen=True)
class CompilerOptions:
    """Options by who needs them. `flags` suit both compilers."""

    folders: tuple[Path, ...]
    pre_includes: tuple[str, ...]
    flags: tuple[str, ...]
    host_flags: tuple[str, ...]
    archs: tuple[tuple[int, str], ...]  # (90, "a")
    standard: int | None

    @property
    def assembler_flags(self) -> tuple[str, ...]:
        """Those of `flags` that are for ptxas, as it spells them."""
        own = [flag.removeprefix("-Xptxas=") for flag in self.flags if flag.startswith(("-Xptxas=", "-maxrregcount="))]
        return (*own, *(f"--{flag.lstrip('-')}" for flag in self.flags if re.match("--?fmad=", flag)))

    def target(self, arch: str) -> str:
        """The architecture to compile for, to run on `arch`. An older one means: through its PTX, as a driver would."""
        number, _ = split_arch(arch)
        usable = [built for built in self.archs if runs_on(built, number)]
        if usable:
            return "sm_{}{}".format(*max(usable))
        if self.archs:
            named_archs = ", ".join(f"sm_{named}{suffix}" for named, suffix in self.archs)
            raise OtherArchError(f"the options build for {named_archs}, which cannot run on {arch}")
        return arch


def split_arch(arch: str) -> tuple[int, str]:
    """`sm_90a` as (90, "a")."""
    match = _ARCH.fullmatch(arch)
    if not match or not arch.startswith("sm_"):
        raise CompileError(f"{arch!r} is not an architecture: write it like sm_90")
    return int(match[1]), match[2]


def runs_on(built: tuple[int, str], number: int) -> bool:
    """Whether PTX for `built` serves a GPU. The suffix `a` means that GPU alone, and `f` its generation."""
    named, suffix = built
    return named == number or (named < number and (not suffix or (suffix == "f" and named // 10 == number // 10)))


def parse_options(source: Source) -> CompilerOptions:
    """Sorts `source.options`, and makes their paths absolute."""
    base = (source.folder or source.path.parent).absolute()
    folders, pre_includes, flags, host_flags, archs, standard = [], [], [], [], set(), None
    for option in _joined(source.options):
        key, _, value = option.partition("=")
        if option.startswith("-I"):
            folders.append(base / Path(option[2:].removeprefix("=")).expanduser())
        elif key == "-include":
            pre_includes.append(str(base / value) if (base / value).is_file() else value)
        elif key in ("-arch", "-code", "-gencode"):
            archs |= {(int(number), suffix) for number, suffix in _ARCH.findall(value)}
        elif match := re.fullmatch(r"-std=(?:c|gnu)\+\+(\d\d)", option):
            standard = max(int(match[1]), 17)
        elif key == "-Xptxas":
            flags += [f"{key}={word}" for word in value.replace(",", " ").split()]  # NVRTC splits at neither
        elif _FOR_HOST_COMPILER.fullmatch(option):
            host_flags.append(option)
        elif not _DROPPED.fullmatch(option):
            flags.append(re.sub(r"^(-[DU])=", r"\1", option))
    return CompilerOptions(
        tuple(folders), tuple(pre_includes), tuple(flags), tuple(host_flags), tuple(sorted(archs)), standard
    )


def _joined(options: tuple[str, ...]) -> Iterator[str]:
    """Each option as one word in its short spelling: `--include-path`, `x` and `-I x` both become `-I=x`."""
    words = (word for option in options for word in _words(option.strip()))
    for word in words:
        if _TAKES_VALUE.fullmatch(word):
            value = next(words, None)
            if value is None:
                raise CompileError(f"the option {word} needs a value")
            word = f"{word}={value}"
        key, equals, rest = word.partition("=")
        yield _SHORT.get(key, key) + equals + rest


def _words(option: str) -> Iterator[str]:
    """Splits `-O3 -I my headers` before each option and its value, and leaves `-DT=unsigned int` whole."""
    for piece in filter(None, re.split(r"\s+(?=--?[A-Za-z])", option)):
        key, *value = piece.split(maxsplit=1)
        yield from (key, *value) if _TAKES_VALUE.fullmatch(key) else (piece,)
