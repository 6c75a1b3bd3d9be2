"""Compiles with nvcc, for files that hold host code or include host headers."""

import os
import re
import shlex
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from kerncheck.compile import includes, probe, toolkit, wheels
from kerncheck.compile.includes import Unit, line_directive
from kerncheck.compile.options import split_arch
from kerncheck.compile.output import CompilerOutput, HostObject, RejectedError, release, require_known_arch
from kerncheck.errors import SetupError

_MISSING = re.compile(r"fatal error: '?([^:'\n]+)'?(?:: No such file| file not found)")
_FLAGS = ("-lineinfo", "--expt-relaxed-constexpr", "--extended-lambda", "-w", "-Wno-deprecated-gpu-targets")
_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN", "CPATH", "CPLUS_INCLUDE_PATH")
_BY_NAME = "by-name/a/b/c"  # deep, so that a name may start with "../"


def _handles(library: str, *handles: str) -> str:
    types = "".join(f"typedef struct {handle}Context* {handle}Handle_t;\n" for handle in handles)
    status = f"typedef enum {{ {library.upper()}_STATUS_SUCCESS }} {library}Status_t;\n"
    return (
        f"#ifndef KERNCHECK_{library}\n#define KERNCHECK_{library}\n#include <library_types.h>\n{types}{status}#endif\n"
    )


# nvcc reads these only if the real header is nowhere. They declare no function, so they cannot change a kernel.
_STAND_INS = {
    **dict.fromkeys(("cublas_v2.h", "cublasLt.h"), _handles("cublas", "cublas", "cublasLt")),
    **dict.fromkeys(("cusolverDn.h", "cusolver_common.h"), _handles("cusolver", "cusolverDn")),
    "cusparse.h": _handles("cusparse", "cusparse"),
}
_LACKING = re.compile(
    r"""error: (?:identifier "|')?(cublas|cufft|curand|cusolver|cusparse)\w*(?:" is undefined|\.h)""", re.I
)


def _advice(log: str) -> str:
    """A line on what to install, if nvcc's `log` shows that the file needs more than the stand-ins."""
    suffix = "-cu12" if wheels.release()[0] == 12 else ""
    names = " ".join(dict.fromkeys(f"nvidia-{name.lower()}{suffix}" for name in _LACKING.findall(log)))
    return f"\nIf this library's headers are not installed: pip install {names}" if names else ""


def stamp(unit: Unit) -> str:
    """Changes with the choice of nvcc, and with what it takes from its environment."""
    nvcc = toolkit.find_nvcc()
    torch_flags = includes.torch_flags(unit.external)
    return repr((nvcc, nvcc and toolkit.file_stamp(nvcc), torch_flags, list(map(os.environ.get, _VARIABLES))))


def compile_kernels(unit: Unit, names: Sequence[str], arch: str) -> CompilerOutput:
    """The PTX of these instantiations."""
    with tempfile.TemporaryDirectory(prefix="kerncheck-") as scratch:
        stage, flags = Path(scratch), ["-ptx", "-o", "unit.ptx", *_device_flags(unit, arch)]
        _compile(unit, probe.probe(names, with_symbols=True), flags, arch, stage)
        ptx = (stage / "unit.ptx").read_text(encoding="utf-8", errors="replace")
        stamps = {str(path): toolkit.file_stamp(path) for path in _dependencies(stage)}
        return CompilerOutput(*probe.answers(ptx, len(names)), f"nvcc {release(ptx)}", stamps)


def assemble(unit: Unit, ptx: str, arch: str) -> tuple[bytes, str]:
    """The cubin that the same toolkit makes of its PTX, and the log."""
    with tempfile.TemporaryDirectory(prefix="kerncheck-") as scratch:
        stage, flags = Path(scratch), ["-cubin", "unit.ptx", "-o", "unit.cubin", "-Xptxas=-v"]
        (stage / "unit.ptx").write_text(ptx, encoding="utf-8")
        log = toolkit.run(program(), [*flags, *_device_flags(unit, arch)], stage)
        return (stage / "unit.cubin").read_bytes(), log


def _device_flags(unit: Unit, arch: str) -> list[str]:
    return [f"-arch={arch}", *_FLAGS, *unit.options.flags, *unit.options.host_flags]


def compile_object(unit: Unit, appended: str, arch: str, *, is_cuda: bool) -> HostObject:
    """The whole file, host code included, with machine code for `arch`."""
    target = unit.options.target(arch)
    machine = target if split_arch(target)[0] == split_arch(arch)[0] else f"sm_{split_arch(arch)[0]}"
    flags = ["-c", "-o", "unit.o", "-x", "cu" if is_cuda else "c++", "-Xcompiler=-fPIC,-ffunction-sections"]
    flags += [f"-gencode=arch={target.replace('sm', 'compute')},code={machine}", "--keep", "-Xptxas=-v", *_FLAGS]
    with tempfile.TemporaryDirectory(prefix="kerncheck-") as scratch:
        stage = Path(scratch)
        log = _compile(unit, appended, [*flags, *unit.options.flags, *unit.options.host_flags], arch, stage)
        ptx = (stage / "unit.ptx").read_text(encoding="utf-8", errors="replace") if is_cuda else ""
        imports = toolkit.run(Path("nm"), ["--undefined-only", "--portability", "unit.o"], stage)
        stamps = {str(path): toolkit.file_stamp(path) for path in _dependencies(stage)}
        symbols = [line.split()[0] for line in imports.splitlines()]
        return HostObject((stage / "unit.o").read_bytes(), ptx, log, symbols, stamps)


def wheel_flags() -> list[str]:
    """What nvcc needs to find, after the toolkit's own, the headers and libraries in NVIDIA's wheels."""
    flags = [f"-Xcompiler=-idirafter{folder}" for folder in toolkit.header_folders()]
    if homes := [root for root in wheels.roots(13) if program().resolve().is_relative_to(root.resolve())]:
        flags += [toolkit.MIXED_WHEELS, f"-L{homes[0] / 'lib'}"]
    return flags


def _compile(unit: Unit, appended: str, flags: list[str], arch: str, stage: Path) -> str:
    """Runs nvcc on the unit, followed by `appended`. Gives its log."""
    options, torch_flags = unit.options, includes.torch_flags(unit.external)
    standard = options.standard or (20 if torch_flags else 17)
    defined = tuple(f"{flag.partition('=')[0]}=" for flag in options.flags if flag.startswith("-D"))
    torch_flags = [flag for flag in torch_flags if not flag.startswith(defined)]
    flags = [*flags, f"-std=c++{standard}", f"-I{_BY_NAME}", *(f"-I{each}" for each in unit.libraries), *torch_flags]
    flags += [*wheel_flags(), "-Xcompiler=-idirafterstand-ins"]
    half_flags = includes.half_flags(unit.external, options.flags)
    logs = []
    # A file that compiles only without torch's macros is one whose own build turns them off.
    for macros in (half_flags, []) if half_flags else ([],):
        try:
            return _run(unit, appended, [*flags, *macros], stage)
        except RejectedError as error:
            logs.append(str(error))
    log = min(logs, key=lambda each: each.count("error"))  # the wrong choice of macros only adds errors
    require_known_arch(log, "nvcc", arch)
    raise RejectedError(log + _advice(log))


def _run(unit: Unit, appended: str, flags: list[str], stage: Path) -> str:
    while True:
        _write(unit, appended, stage)
        try:
            return toolkit.run(program(), ["unit.cu", "-MD", "-MF", "unit.d", *flags], stage)
        except RejectedError as error:
            missing = _MISSING.search(str(error))
            if not missing or not unit.add_computed(missing[1]):
                raise


def _write(unit: Unit, appended: str, stage: Path) -> None:
    """Copies the unit's texts into `stage`, each marked with its real path."""
    places = {path: f"{index}.cuh" for index, path in enumerate(unit.texts)}
    installed = (*unit.libraries, *includes.torch_folders(unit.external), *_own_folders(program()))
    files = {
        place: line_directive(path) + unit.linked(path, places.__getitem__, installed) for path, place in places.items()
    }
    for spelling, path in (unit.overrides | unit.computed).items():
        place = Path(os.path.normpath(stage / _BY_NAME / spelling))
        if place.is_relative_to(stage):
            files[str(place)] = f'#include "{stage / places[path]}"\n'
    files |= {f"stand-ins/{header}": text for header, text in _STAND_INS.items()}
    files["unit.cu"] = (
        probe.type_headers(" ".join(unit.options.flags))
        + unit.preamble(places.__getitem__)
        + f'#include "{places[unit.main]}"\n'
        + appended
    )
    (stage / _BY_NAME).mkdir(parents=True, exist_ok=True)
    for file, text in files.items():
        (stage / file).parent.mkdir(parents=True, exist_ok=True)
        (stage / file).write_text(text, encoding="utf-8", errors="surrogateescape")


def program() -> Path:
    nvcc = toolkit.find_nvcc()
    if nvcc is None:
        raise SetupError("nvcc is not installed. Install the CUDA toolkit, or name its folder with --cuda-home")
    return nvcc


@cache
def _own_folders(nvcc: Path) -> tuple[Path, ...]:
    """The include path that nvcc adds itself. It is asked, since it may be a script that stands anywhere."""
    with tempfile.TemporaryDirectory(prefix="kerncheck-") as scratch:
        try:
            plan = toolkit.run(nvcc, ["--dryrun", "-E", "unit.cu"], Path(scratch))
        except RejectedError as error:  # it prints the path even if only a case's `-ccbin` names its host compiler
            plan = str(error)
    words = shlex.split(" ".join(re.findall(r"(?m)^#\$ (?:SYSTEM_)?INCLUDES=(.*)", plan)))
    return tuple(Path(word.removeprefix("-I")) for word in words if word != "-isystem")


def _dependencies(stage: Path) -> set[Path]:
    """The installed headers that nvcc read."""
    rule = os.fsdecode((stage / "unit.d").read_bytes()).partition(":")[2].replace("\\\n", " ")
    paths = (Path(word.replace("\\ ", " ")) for word in re.findall(r"(?:\\ |\S)+", rule))
    return {path for path in paths if path.is_absolute() and not path.is_relative_to(stage)}
