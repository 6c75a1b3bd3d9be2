"""Streams, events, and graphs that are made by capture."""

from kerncheck.errors import UnsupportedError
from kerncheck.host.api.calling import Int, get, put, serves
from kerncheck.host.runtime import PER_THREAD, Runtime
from kerncheck.host.statuses import RefusedError, Status
from kerncheck.host.streams import Capture, Event, Stream

_NON_BLOCKING, _DISABLE_TIMING, _RELAXED = 1, 2, 2


@serves("cudaStreamCreate")
def create_stream(runtime: Runtime, out: int) -> None:
    create_stream_with_priority(runtime, out, 0, 0)


@serves("cudaStreamCreateWithFlags")
def create_stream_with_flags(runtime: Runtime, out: int, flags: Int) -> None:
    create_stream_with_priority(runtime, out, flags, 0)


@serves("cudaStreamCreateWithPriority")
def create_stream_with_priority(runtime: Runtime, out: int, flags: Int, priority: Int) -> None:
    stream = Stream("a stream of the launcher's", not flags & _NON_BLOCKING, max(-5, min(priority, 0)))
    runtime.timeline.blocking += [stream] if stream.is_blocking else []
    put(out, "Q", runtime.keep(stream))


@serves("cudaStreamDestroy")
def destroy_stream(runtime: Runtime, handle: int) -> None:
    if handle in (PER_THREAD, runtime.side_stream):
        raise RefusedError(Status.InvalidResourceHandle, "the stream is not the launcher's to destroy")
    runtime.release(handle, Stream).is_destroyed = True


@serves("cudaStreamGetFlags")
def get_flags(runtime: Runtime, handle: int, out: int) -> None:
    stream = runtime.stream(handle)
    put(out, "I", not (stream.is_blocking or stream is runtime.timeline.legacy))


@serves("cudaStreamGetPriority")
def get_priority(runtime: Runtime, handle: int, out: int) -> None:
    put(out, "i", runtime.stream(handle).priority)


@serves("cudaDeviceGetStreamPriorityRange")
def get_priorities(runtime: Runtime, least: int, greatest: int) -> None:
    for out, priority in ((least, 0), (greatest, -5)):
        if out:
            put(out, "i", priority)


@serves("cudaStreamSynchronize", "cudaStreamQuery")  # a query always finds the work done, which the host then knows
def wait_for_stream(runtime: Runtime, handle: int) -> None:
    runtime.timeline.finish_stream(runtime.stream(handle))
    runtime.has_waited()


@serves("cudaDeviceSynchronize", "cuCtxSynchronize")
def wait_for_device(runtime: Runtime) -> None:
    runtime.timeline.forbid_in_capture("it waits for a stream that is captured", unless_relaxed=False)
    runtime.timeline.finish_all()
    runtime.has_waited()


@serves("cudaStreamWaitEvent")
def make_stream_wait(runtime: Runtime, stream: int, event: int) -> None:
    runtime.timeline.wait(runtime.stream(stream), runtime.held(event, Event))


@serves("cudaEventCreate")
def create_event(runtime: Runtime, out: int) -> None:
    create_event_with_flags(runtime, out, 0)


@serves("cudaEventCreateWithFlags")
def create_event_with_flags(runtime: Runtime, out: int, flags: Int) -> None:
    put(out, "Q", runtime.keep(Event(flags)))


@serves("cudaEventDestroy")
def destroy_event(runtime: Runtime, event: int) -> None:
    runtime.release(event, Event)


@serves("cudaEventRecord", "cudaEventRecordWithFlags")
def record_event(runtime: Runtime, event: int, stream: int) -> None:
    runtime.timeline.record(runtime.held(event, Event), runtime.stream(stream))


@serves("cudaEventSynchronize", "cudaEventQuery")
def wait_for_event(runtime: Runtime, event: int) -> None:
    runtime.timeline.finish_event(runtime.held(event, Event))
    runtime.has_waited()


@serves("cudaEventElapsedTime")
def time_events(runtime: Runtime, out: int, start: int, end: int) -> None:
    """Always a millisecond, so that a launcher which times its choices makes the same one in every run."""
    events = runtime.held(start, Event), runtime.held(end, Event)
    if any(event.clock is None or event.flags & _DISABLE_TIMING for event in events):
        raise RefusedError(Status.InvalidResourceHandle, "an event was never recorded, or keeps no time")
    put(out, "f", 1.0)


@serves("cudaStreamBeginCapture")
def begin_capture(runtime: Runtime, stream: int, mode: Int) -> None:
    runtime.timeline.begin_capture(runtime.stream(stream), is_relaxed=mode == _RELAXED)


@serves("cudaStreamEndCapture")
def end_capture(runtime: Runtime, stream: int, out: int) -> None:
    put(out, "Q", 0)
    put(out, "Q", runtime.keep(runtime.timeline.end_capture(runtime.stream(stream))))


@serves("cudaStreamIsCapturing", "cuStreamIsCapturing")
def is_capturing(runtime: Runtime, stream: int, out: int) -> None:
    capture = runtime.stream(stream).capture
    put(out, "i", 0 if capture is None else 2 if capture.failure else 1)


@serves("cudaStreamGetCaptureInfo")
def describe_capture(runtime: Runtime, stream: int, status: int, number: int, graph: int, nodes: int) -> None:
    is_capturing(runtime, stream, status)
    if capture := runtime.stream(stream).capture:
        if graph or nodes:
            raise UnsupportedError("the CPU back end cannot give a launcher the graph that is being captured")
        if number:
            put(number, "Q", capture.number)


@serves("cudaThreadExchangeStreamCaptureMode")
def exchange_capture_mode(runtime: Runtime, place: int) -> None:
    (mode,), earlier = get(place, "i"), runtime.allows_unsafe_calls
    runtime.allows_unsafe_calls = mode == _RELAXED
    put(place, "i", _RELAXED if earlier else 0)


@serves("cudaGraphInstantiate", "cudaGraphInstantiateWithFlags")
def instantiate_graph(runtime: Runtime, out: int, graph: int) -> None:
    put(out, "Q", runtime.keep(runtime.held(graph, Capture)))


@serves("cudaGraphLaunch")
def launch_graph(runtime: Runtime, graph: int, stream: int) -> None:
    runtime.timeline.replay(runtime.held(graph, Capture), runtime.stream(stream))


@serves("cudaGraphDestroy", "cudaGraphExecDestroy")
def destroy_graph(runtime: Runtime, graph: int) -> None:
    runtime.release(graph, Capture)
