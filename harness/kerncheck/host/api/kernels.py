"""Registration, attributes, occupancy and launches."""

import ctypes
import math
import re
import struct
from dataclasses import replace

from kerncheck.backends.cpu.backend import CpuBackend
from kerncheck.compile import clusters
from kerncheck.compile.kernel import Dim3, Geometry, Kernel
from kerncheck.compile.limits import DEFAULT_SHARED, limits_of, max_threads, resident_blocks, violations
from kerncheck.compile.options import parse_options, split_arch
from kerncheck.compile.output import constants_used
from kerncheck.errors import UnsupportedError
from kerncheck.host.api.calling import Int, get, put, serves, text_at
from kerncheck.host.api.driver import REFUSED_MAP
from kerncheck.host.api.memory import region_of
from kerncheck.host.runtime import Configuration, Function, Runtime
from kerncheck.host.statuses import RefusedError, Status
from kerncheck.host.streams import Stream
from kerncheck.kinds import Kind
from kerncheck.launch import Footprint, KernelError, Launch

# Of cudaFuncAttribute.
_MOST_SHARED, _CARVEOUT, _CLUSTER_WIDTH, _LARGE_CLUSTERS, _CLUSTER_POLICY = 8, 9, 11, 14, 15
# Of cudaLaunchAttributeID. The harmless ones are about caches, priorities and scheduling.
_COOPERATIVE, _CLUSTER, _MAY_OVERLAP = 2, 4, 6
_HARMLESS = (0, 1, 3, 5, 8, 9, 10, 11, 14)
_ATTRIBUTE_SIZE = 72
_OVERLAP_NOTE = (
    "{} may start before the kernel ahead of it ends. Here it never does, so its `griddepcontrol.wait` was not checked."
)


class LaunchRefusedError(RefusedError):
    """`why` is a whole sentence."""


@serves("__cudaRegisterFatBinary")
def register_module(runtime: Runtime) -> int:
    waiting = [part for part in runtime.objects.parts if part.ptx and part not in runtime.modules]
    if not waiting:
        raise UnsupportedError("it needs a GPU: a library that it links holds prebuilt kernels. List their sources")
    runtime.modules.append(waiting[0])
    return len(runtime.modules)


@serves("__cudaRegisterFatBinaryEnd", "__cudaUnregisterFatBinary", "__cudaInitModule")
def keep_module(runtime: Runtime) -> None:
    """Its PTX is read as each kernel is first launched."""


@serves("__cudaRegisterFunction")
def register_function(runtime: Runtime, module: int, stub: int, _: int, symbol: int) -> None:
    runtime.functions.setdefault(stub, Function(runtime.modules[module - 1], text_at(symbol)))


@serves("__cudaGetKernel", "cudaGetKernel")
def get_kernel(runtime: Runtime, out: int, stub: int) -> None:
    put(out, "Q", stub)


@serves("cudaFuncSetAttribute")
def set_attribute(runtime: Runtime, stub: int, attribute: Int, value: Int) -> None:
    function, kernel = runtime.kernel(stub)
    if attribute == _MOST_SHARED:
        static, limit = kernel.resources.static_shared, limits_of(kernel.arch).shared_per_block
        if not 0 <= value <= limit - static:
            demand = f"{static:,} static + {value:,} dynamic bytes of shared memory"
            raise RefusedError(Status.InvalidValue, f"{kernel.name} asks for {demand} > {limit:,} on {kernel.arch}")
        function.most_dynamic_shared = value
    elif attribute == _CARVEOUT and -1 <= value <= 100:
        function.carveout = value
    elif 0 <= attribute - _CLUSTER_WIDTH < 3:
        function.cluster[attribute - _CLUSTER_WIDTH] = value
    elif attribute == _LARGE_CLUSTERS:
        function.allows_large_clusters = bool(value)
    elif attribute != _CLUSTER_POLICY:
        raise RefusedError(Status.InvalidValue, f"cudaFuncAttribute {attribute} cannot be set to {value}")


@serves("cudaFuncGetAttributes")
def get_attributes(runtime: Runtime, out: int, stub: int) -> None:
    function, kernel = runtime.kernel(stub)
    runtime.backend.was_asked = True
    needs, own = kernel.resources, clusters.declared(kernel)
    versions = split_arch(parse_options(kernel.source).target(kernel.arch))[0], split_arch(kernel.arch)[0]
    put(
        out,
        "3Q13i",
        *(needs.static_shared, 0, needs.spilled, max_threads(kernel), needs.registers, *versions, 0),
        *(_most_dynamic_shared(function, kernel), function.carveout, own.is_explicit),
        *(*(own.required or function.cluster), 0, function.allows_large_clusters),
    )


@serves("cudaOccupancyMaxActiveBlocksPerMultiprocessor", "cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags")
def count_resident_blocks(runtime: Runtime, out: int, stub: int, threads: Int, shared: int) -> None:
    if threads < 1:
        raise RefusedError(Status.InvalidValue, f"a block has {threads} threads")
    put(out, "i", _resident(runtime, stub, threads, shared))


@serves("cudaOccupancyMaxActiveClusters")
def count_resident_clusters(runtime: Runtime, out: int, stub: int, config: int) -> None:
    """A real device has fewer where its groups of multiprocessors do not divide evenly."""
    geometry = _configured(runtime, config, stub)[0]
    size = math.prod(geometry.cluster or clusters.declared(runtime.kernel(stub)[1]).required or ())
    blocks = _resident(runtime, stub, max(math.prod(geometry.block), 1), geometry.shared) * runtime.backend.sm_count
    put(out, "i", blocks // max(size, 1))


def _resident(runtime: Runtime, stub: int, threads: int, shared: int) -> int:
    function, kernel = runtime.kernel(stub)
    runtime.backend.was_asked = True
    fits = threads <= limits_of(kernel.arch).threads_per_block and shared <= _most_dynamic_shared(function, kernel)
    return resident_blocks(kernel, threads, shared) if fits else 0


def _most_dynamic_shared(function: Function, kernel: Kernel) -> int:
    chosen = function.most_dynamic_shared
    return DEFAULT_SHARED - kernel.resources.static_shared if chosen is None else chosen


@serves("__cudaPushCallConfiguration")
def push_configuration(runtime: Runtime, grid: Dim3, block: Dim3, shared: int, stream: int) -> None:
    runtime.configurations.append(Configuration(grid, block, shared, stream))


@serves("__cudaPopCallConfiguration")
def pop_configuration(runtime: Runtime, grid: int, block: int, shared: int, stream: int) -> None:
    pushed = runtime.configurations.pop()
    put(grid, "3I", *pushed.grid)
    put(block, "3I", *pushed.block)
    put(shared, "Q", pushed.shared)
    put(stream, "Q", pushed.stream)


@serves("__cudaLaunchKernel", "cudaLaunchKernel")
def launch(runtime: Runtime, stub: int, grid: Dim3, block: Dim3, arguments: int, shared: int, stream: int) -> None:
    _launch(runtime, stub, Geometry(grid, block, shared), arguments, stream)


@serves("cudaLaunchCooperativeKernel")
def launch_together(runtime: Runtime, stub: int, grid: Dim3, block: Dim3, arguments: int, shared: int, on: int) -> None:
    _launch(runtime, stub, Geometry(grid, block, shared, cooperative=True), arguments, on)


@serves("cudaLaunchKernelExC")
def launch_configured(runtime: Runtime, config: int, stub: int, arguments: int) -> None:
    geometry, stream = _configured(runtime, config, stub)
    _launch(runtime, stub, geometry, arguments, stream)


def _configured(runtime: Runtime, config: int, stub: int) -> tuple[Geometry, int]:
    geometry, stream, others = read_configuration(config)
    if others.pop(_MAY_OVERLAP, 0):
        runtime.trial.notes.append(_OVERLAP_NOTE.format(runtime.kernel(stub)[1].name))
    for name in sorted(others.keys() - _HARMLESS):
        raise UnsupportedError(f"a launch has cudaLaunchAttributeID {name}, which the CPU back end does not have")
    return geometry, stream


def read_configuration(config: int) -> tuple[Geometry, int, dict[int, int]]:
    """Reads a cudaLaunchConfig_t. Gives the stream too, and the first word of each attribute that is no geometry."""
    others = {}
    words = get(config, "6IQQQI")
    (shared, stream, attributes, count), geometry = words[6:], Geometry(words[:3], words[3:6])
    for index in range(count):
        name, x, y, z = get(attributes + index * _ATTRIBUTE_SIZE, "i4x3I")
        if name == _COOPERATIVE:
            geometry = replace(geometry, cooperative=bool(x))
        elif name == _CLUSTER:
            geometry = replace(geometry, cluster=(x, y, z))
        else:
            others[name] = x
    return replace(geometry, shared=shared), stream, others


def _launch(runtime: Runtime, stub: int, geometry: Geometry, table: int, handle: int) -> None:
    name = "a kernel"
    try:
        function, kernel = runtime.kernel(stub)
        name, sizes = kernel.name, [parameter.size for parameter in kernel.parameters]
        if geometry.cluster is None and all(function.cluster):
            geometry = replace(geometry, cluster=(function.cluster[0], function.cluster[1], function.cluster[2]))
        pointers = get(table, f"{len(sizes)}Q") if sizes else ()
        launch = Launch(kernel, geometry, tuple(map(ctypes.string_at, pointers, sizes)))
        if not (runtime.is_planning and clusters.lacks_clusters(kernel.arch, geometry)):  # the audit may excuse that
            _require_launchable(runtime, function, launch)
        runtime.note_launch(launch)
        stream = runtime.stream(handle)
        runtime.timeline.submit(stream, name, lambda: _run(runtime, function, launch, stream))
    except RefusedError as error:
        raise LaunchRefusedError(error.status, f"{name} cannot launch: {error.why}") from None
    if runtime.last_error is not runtime.failed_launch:  # it has seen that one fail, and this is its other way
        runtime.failed_launch = None


def _require_launchable(runtime: Runtime, function: Function, launch: Launch) -> None:
    kernel, geometry = launch.kernel, launch.geometry
    if problems := violations(kernel, geometry):
        raise RefusedError(_status_of(kernel, geometry, runtime.version), "; ".join(problems))
    if geometry.shared > (most := _most_dynamic_shared(function, kernel)):
        cure = "raise that with cudaFuncSetAttribute and cudaFuncAttributeMaxDynamicSharedMemorySize"
        raise RefusedError(
            Status.InvalidValue, f"{geometry.shared:,} bytes of dynamic shared memory > {most:,}; {cure}"
        )
    size = math.prod(geometry.cluster or clusters.declared(kernel).required or ())
    if size > clusters.PORTABLE and not function.allows_large_clusters:
        cure = "allow it with cudaFuncSetAttribute and cudaFuncAttributeNonPortableClusterSizeAllowed"
        raise RefusedError(Status.InvalidClusterSize, f"a cluster of {size} blocks > {clusters.PORTABLE}; {cure}")
    if found := re.search(re.escape(REFUSED_MAP) + b"(.{8})", b"".join(launch.arguments), re.DOTALL):
        refusal = runtime.refused_maps[struct.unpack("Q", found[1])[0]]
        raise KernelError(Kind.LAUNCH, f"{kernel.name} is launched although {refusal}")


def _status_of(kernel: Kernel, geometry: Geometry, version: int) -> Status:
    """What the runtime returns for a launch that is past some limit."""
    limits, threads = limits_of(kernel.arch), math.prod(geometry.block)
    extents = zip((*geometry.grid, *geometry.block), (*limits.grid, *limits.block), strict=True)
    if threads > limits.threads_per_block or not all(1 <= extent <= most for extent, most in extents):
        return Status.InvalidConfiguration if version < 13000 else Status.InvalidValue
    if clusters.violations(kernel, geometry):
        return Status.InvalidClusterSize
    if not violations(kernel, replace(geometry, cooperative=False)):
        return Status.CooperativeLaunchTooLarge
    is_short_of_registers = max_threads(kernel) < threads <= (kernel.resources.max_threads or threads)
    return Status.LaunchOutOfResources if is_short_of_registers else Status.InvalidValue


def _run(runtime: Runtime, function: Function, launch: Launch, stream: Stream) -> Footprint:
    if not isinstance(runtime.backend, CpuBackend):
        return Footprint()
    trial, settings = runtime.trial, runtime.backend.settings_for(runtime.trial.conditions)
    is_alone = stream is runtime.caller and not runtime.timeline.may_overtake(stream)
    if settings.find_races or not is_alone or runtime.memory.is_shared_with_host:
        settings = replace(settings, find_races=True, footprint=True)
    outcome = runtime.backend.run(launch, [block.region for block in runtime.memory.blocks], settings)
    trial.observations += outcome.observations
    trial.unwritten_reads += outcome.unwritten_reads
    trial.origins += outcome.origins
    if (touched := outcome.footprint) is None:
        return Footprint()
    constants = filter(None, (region_of(runtime, function.part, name, 0) for name in constants_used(launch.kernel)))
    read = [*map(tuple, touched.read), *((each.address, each.address + each.size) for each in constants)]
    return replace(touched, read=sorted(read))
