"""`kerncheck.Module`: launches CUDA source on torch tensors."""

import operator
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import torch

from kerncheck.backends.base import Backend, Request
from kerncheck.backends.select import backend_for
from kerncheck.backends.tensor_maps import map_in
from kerncheck.case.project import build_options, rebase_options, sets_compile_commands
from kerncheck.compile import clusters, overlay
from kerncheck.compile.arguments import Pointer, plain_layout
from kerncheck.compile.build import build
from kerncheck.compile.kernel import Compiler, Dim3, Geometry, Source
from kerncheck.dtypes import DType
from kerncheck.errors import ArgumentError

if TYPE_CHECKING:
    from kerncheck.backends.cuda.program import Shortcut

_FORMS: dict[str, Literal["ptx", "cubin"]] = {".ptx": "ptx", ".cubin": "cubin"}

# The last of these, if any, gets each launch: its module, kernel, arguments and options, and a function that makes it.
interceptors: list[Callable[["Module", str, tuple[object, ...], dict[str, object], Callable[[], None]], None]] = []

# By source, kernel, shared memory and the arguments' types. None where such a launch has no shortcut.
_shortcuts: dict[tuple[object, ...], "Shortcut | None"] = {}
overlay.on_change(_shortcuts.clear)


class Module:
    """A file of CUDA kernels, compiled as each is first launched. Those named in `kernels` are compiled together.

    Inside a run its launches get every check. Outside one they go straight to the tensors' device, on torch's
    current stream. A relative `path` starts at the working directory or, if it is not there, beside the calling file.
    The file gets its options from the `compile_commands` of the calling file's project, and then `options`.
    """

    count = 0  # of those that this process has made

    def __init__(
        self,
        path: str | os.PathLike[str],
        options: Sequence[str] = (),
        compiler: Compiler = "auto",
        *,
        kernels: Iterable[str] = (),
        compile_commands: bool = True,
    ) -> None:
        Module.count += 1
        caller = Path(sys._getframe(1).f_code.co_filename)
        beside = caller.parent / path
        file = (beside if not os.path.exists(path) and os.path.exists(beside) else Path(path)).resolve()  # noqa: PTH110
        options = options.split() if isinstance(options, str) else options
        form: Literal["cuda", "ptx", "cubin"] = _FORMS.get(file.suffix, "cuda")
        built_with = _build_options(file, caller.absolute().parent) if compile_commands and form == "cuda" else ()
        names = (kernels,) if isinstance(kernels, str) else tuple(dict.fromkeys(kernels))
        self.source = Source(file, (*built_with, *options), compiler, form, kernels=names)

    def launch(
        self,
        kernel: str,
        grid: int | Sequence[int],
        block: int | Sequence[int],
        *args: object,
        shared: int = 0,
        cooperative: bool = False,
        cluster: int | Sequence[int] | None = None,
    ) -> None:
        """Launches `kernel`, such as `"softmax<float>"`. A tensor is a pointer, and None a null one.

        Scalars take the types of the kernel's parameters. A launch that fails raises a RuntimeError.
        """
        sizes = as_dim3(grid), as_dim3(block), operator.index(shared)
        key = None
        if Backend.watching is None and not interceptors and not cooperative and cluster is None:
            key = (self.source, kernel, sizes[2], *map(type, args))
            if (shortcut := _shortcuts.get(key)) and shortcut.launch(*sizes, args):
                return

        tensors = [arg for arg in args if isinstance(arg, torch.Tensor)]
        tensors += [each.tensor for each in map(map_in, args) if each]
        values = [Pointer(arg.data_ptr()) if isinstance(arg, torch.Tensor) else arg for arg in args]
        backend = _backend_of(kernel, tensors)
        geometry = Geometry(*sizes, cooperative, None if cluster is None else as_dim3(cluster))
        request = Request(self.source, kernel, geometry, values, tensors)
        if last := interceptors[-1:]:
            options: dict[str, object] = {"shared": shared, "cooperative": cooperative}
            options |= {} if cluster is None else {"cluster": geometry.cluster}
            last[0](self, kernel, (grid, block, *args), options, partial(backend.launch, request))
        else:
            backend.launch(request)
        if key and backend.name == "cuda" and key not in _shortcuts:
            _shortcuts[key] = _shortcut(backend, request, args)


def cuda_type(dtype: torch.dtype) -> str:
    """The CUDA name of a torch dtype, for a template argument: `__half` for `torch.float16`."""
    known = DType.parse(dtype)
    if known is None:
        raise ArgumentError(f"{dtype} has no CUDA type here")
    return known.cuda


def has_clusters(device: torch.device) -> bool:
    """Whether a `Module` can launch in clusters on tensors of `device`: on its GPU, or on the one that is played."""
    backend = Backend.watching or (Backend.played.backend if Backend.played else backend_for(device))
    backend.was_asked_for_clusters = True
    return clusters.has_clusters(backend.arch)


def as_dim3(size: int | Sequence[int]) -> Dim3:
    """One to three sizes, padded with ones."""
    if type(size) is int:
        return size, 1, 1
    if type(size) is tuple and 2 <= len(size) <= 3 and type(size[0]) is type(size[1]) is type(size[-1]) is int:
        return size[0], size[1], size[2] if len(size) == 3 else 1
    sizes: list[Any] = list(size) if isinstance(size, Iterable) and not hasattr(size, "__index__") else [size]
    if not 1 <= len(sizes) <= 3 or not all(hasattr(each, "__index__") for each in sizes):
        raise ArgumentError(f"a grid, block or cluster is one to three integers, not {size!r}")
    x, y, z, *_ = *map(operator.index, sizes), 1, 1
    return x, y, z


def _build_options(file: Path, caller: Path) -> tuple[str, ...]:
    """Those from `compile_commands`. An installed package is no part of the project whose folder it lies in."""
    if {"site-packages", "dist-packages"} & set(caller.parts) or not sets_compile_commands(caller):
        return ()
    options = build_options(file, caller, "give the Module `compile_commands=False` and the `options` that it needs")
    return rebase_options(options, caller, file.parent)


def _shortcut(backend: Backend, request: Request, args: Sequence[object]) -> "Shortcut | None":
    """For launches like this one, which the GPU has just accepted."""
    from kerncheck.backends.cuda.program import Program, Shortcut

    kernel, device = build(request.source, request.name, backend.arch), backend.device.index
    layout = plain_layout(kernel, request.arguments)
    if layout is None or not request.tensors or device != torch.cuda.current_device():
        return None
    # CuPy loads a file once, so this is the back end's function, with its shared memory limit.
    program = Program(kernel)
    return None if program.variables else Shortcut(program, device, layout, args)


def _backend_of(kernel: str, tensors: Sequence[torch.Tensor]) -> Backend:
    watching = Backend.watching
    if watching is not None and watching.device.type == "meta":  # nothing runs, so no tensor can be in the wrong place
        return watching
    if Backend.played is not None:  # all memory is the host's
        return Backend.played.backend
    devices = {tensor.device for tensor in tensors}
    if watching is not None:
        devices.add(watching.device)
    if len(devices) > 1:  # a GPU can read pinned host memory
        devices -= {tensor.device for tensor in tensors if tensor.is_cpu and tensor.is_pinned()}
    if len(devices) > 1:
        raise ArgumentError(f"{kernel} is launched across devices: {', '.join(sorted(map(str, devices)))}")
    if watching is not None:
        return watching
    return backend_for(devices.pop() if devices else torch.device("cuda" if torch.cuda.is_available() else "cpu"))
