"""Ends Triton's compilation at PTX, and describes the result as a `Kernel`."""

import functools
import os
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import triton
from triton.backends.nvidia import compiler as nvidia
from triton.compiler import ASTSource, CompiledKernel
from triton.runtime import cache

from kerncheck.compile import output, toolkit
from kerncheck.compile.kernel import Kernel, Resources, Source
from kerncheck.phases import Phase, during

_TRITON = Path(triton.__file__).parent
_FILE = re.compile(r'^\s*\.file\s+(\d+)\s+"([^"]*)"', re.MULTILINE)
_PLACE = re.compile(r"^[ \t]*\.loc\s+(\d+)\s+(\d+).*", re.MULTILINE)
_ASSEMBLY = re.compile(r"// begin inline asm.*?// end inline asm", re.DOTALL)
_CALLER = re.compile(r"([^\s/]+):(\d+)(?::\d+)?(?= |$)")


def end_at_ptx() -> None:
    """From now on a kernel's "cubin" is its PTX, under other keys in Triton's cache than a GPU's."""
    backend = nvidia.CUDABackend
    add_stages, hash_backend, hash_source = backend.add_stages, backend.hash, ASTSource.hash

    def add_stages_up_to_ptx(self: object, stages: dict[str, Any], options: Any, *args: object) -> None:
        add_stages(self, stages, options, *args)
        _leave_out_ptxas(stages, options)

    backend.add_stages = add_stages_up_to_ptx
    backend.hash = lambda self: f"{hash_backend(self)}-ptx"
    # Triton's key leaves out the file's name, so a copy of a kernel would get the lines of the first.
    ASTSource.hash = lambda self: f"{hash_source(self)}-{_file_of(self).name}"
    cache.triton_key = _installation
    CompiledKernel.n_regs = property(lambda self: _assembled(self).registers, lambda *_: None)
    CompiledKernel.n_spills = property(lambda self: _assembled(self).spilled // 4, lambda *_: None)


def _leave_out_ptxas(stages: dict[str, Callable[[Any, Any], Any]], options: Any) -> None:
    """It takes nearly half the time. It still runs where it has the user's own assembly or options to judge."""
    lower, assemble = stages["llir"], stages["cubin"]
    is_needed = bool(options.maxnreg or options.ptx_options or getattr(options, "ir_override", None))

    def look_and_lower(module: object, metadata: object) -> object:
        nonlocal is_needed
        is_needed |= "inline_asm" in str(module)
        return lower(module, metadata)

    def keep_ptx(ptx: str, metadata: object) -> bytes:
        if is_needed:
            assemble(ptx, metadata)
        return ptx.encode()

    stages["llir"], stages["cubin"] = look_and_lower, keep_ptx


@functools.cache
def _installation() -> str:
    """Changes whenever Triton does. Its own key reads the whole compiler, which costs each worker a second."""
    files = [file for folder in ("_C", "backends", "compiler", "language") for file in (_TRITON / folder).rglob("*")]
    stamps = [toolkit.file_stamp(file) for file in sorted(files) if file.suffix in (".py", ".so")]
    return " ".join([triton.__version__, *stamps])


@functools.cache
@during(Phase.COMPILE)
def _assembled(compiled: Any) -> Resources:
    """For a launcher that sizes its grid by the kernel's registers."""
    ptx, number = compiled.kernel.decode(), compiled.metadata.target.arch
    with tempfile.TemporaryDirectory(prefix="kerncheck-") as scratch:
        Path(scratch, "PTX").write_text(ptx)
        arguments = ["PTX", "-v", f"-arch={nvidia.sm_arch_from_capability(number)}"]
        log = toolkit.run(Path(nvidia.get_ptxas(number).path), arguments, Path(scratch))
    return output.resources(log, compiled.name, output.entries(ptx)[compiled.name])


def kernel_of(source: Any, metadata: Any, ptx: str, arch: str) -> Kernel:
    """Its registers are not counted: ptxas fits them to the block, whose size Triton declares."""
    files = {number: Path(path) for number, path in _FILE.findall(ptx)}
    own = {number: path for number, path in files.items() if not path.is_relative_to(_TRITON)}
    entry, path = output.entries(ptx)[metadata.name], _file_of(source)
    return Kernel(
        source=Source(path, (metadata.hash,)),
        name=metadata.name,
        symbol=metadata.name,
        arch=arch,
        ptx=_with_own_lines(ptx, own),
        binary=path,
        parameters=entry.parameters,
        resources=Resources(0, 0, 0, entry.max_threads, entry.required_block),
        compiler=f"Triton {triton.__version__}",
        files=_as_they_lie_here([*own.values()], path),
    )


def _as_they_lie_here(files: list[Path], main: Path) -> frozenset[Path]:
    """Triton's cache may hold the kernel from another checkout, whose paths its PTX then has."""
    there = next((file.parent for file in files if file.name == main.name), None)
    if there is None or main in files:
        return frozenset(files)
    moved = {file: Path(os.path.normpath(main.parent / os.path.relpath(file, there))) for file in files}
    return frozenset(here if here.exists() else file for file, here in moved.items())


def _file_of(source: Any) -> Path:
    return Path(source.fn.fn.__code__.co_filename if isinstance(source, ASTSource) else source.path)


def _with_own_lines(ptx: str, own: dict[str, Path]) -> str:
    """Puts the code of Triton's library, such as `tl.sum`, at the line that calls it, which a comment gives."""
    numbers = {path.name: number for number, path in own.items()}

    def moved(place: re.Match[str]) -> str:
        if "inlined_at" in place[0] or (place[1] in own and int(place[2])):
            return place[0]
        callers = _CALLER.findall(place[0].partition("//")[2])
        calls = (f".loc {numbers[name]} {line} 0" for name, line in callers if name in numbers and int(line))
        return next(calls, f".loc {place[1]} 0 0")

    # Triton 3.9 counts the lines of an access's assembly as further lines of the source.
    return _PLACE.sub(moved, _ASSEMBLY.sub(lambda text: _PLACE.sub("", text[0]), ptx))
