"""The state of a launch, as native code and Python both see it. The code calls its `LaunchState` the machine."""

from __future__ import annotations

from enum import IntEnum
from typing import Annotated

from kerncheck.emulator.native.memory import U8, U32, Array, NativeStruct

ALL_LANES = 0xFFFFFFFF
MAX_OPERANDS = 32
MAX_ACCESS = 32  # bytes that one lane moves at once
MAX_EVENTS = 256
BARRIERS = 16
MAX_CLUSTER = 16
PIECE = 16  # bytes that a bulk copy or a `wgmma` moves at once
FACTOR_ROW = 32  # bytes along k in every `wgmma`
NO_ONE_BARRIER = -1  # the request of lanes that disagree about their barrier
LAST_HOME = 62  # the last bit of `Step.home`, which all later buffers share

# Every shared, constant, parameter and local variable lies in the middle of a window of addresses of its own,
# so that an access which leaves the variable finds nothing. A generic address is a window address plus GENERIC.
WINDOW_BITS = 20
WINDOW_ORIGIN = 1 << WINDOW_BITS - 1
WINDOWS_A_SPACE = 400
GENERIC = 0x7E57 << 48
# Hopper's instructions need shared memory at the low addresses that a GPU gives it. In a kernel that has them, those
# lie in the windows that global memory leaves free. From RANK_SHIFT up stands 0, or one more than another block's rank.
RANK_SHIFT = 24

# A record of one access is `time << TIME_SHIFT | thread << THREAD_SHIFT | step`. The time also tells the block.
THREAD_SHIFT = 18
TIME_SHIFT = THREAD_SHIFT + 10
MAX_STEPS = 1 << THREAD_SHIFT
IN_FLIGHT = (1 << 63 - TIME_SHIFT) - 1  # the time of a `cp.async` that nobody has waited for
OPERATIONS = 1 << 62 - TIME_SHIFT  # an asynchronous operation's accesses have this time, plus the index of its fact

TENSOR_ELEMENTS = ("u8", "u16", "u32", "s32", "u64", "s64", "f16", "f32", "f32.ftz", "f64", "bf16", "tf32", "tf32.ftz")


class AddressSpace(IntEnum):
    GLOBAL = 0
    SHARED = 1
    CONST = 2
    PARAM = 3
    LOCAL = 4
    GENERIC = 5


class Control(IntEnum):
    """Why a step hands its lanes back to the scheduler."""

    NONE = 0
    BRANCH = 1
    EXIT = 2
    BARRIER = 3
    ARRIVE = 4
    MEET = 5
    PRINT = 6
    HOST = 7  # Python ends the launch: an assertion, a trap or a refusal


class Access(IntEnum):
    NONE = 0
    READ = 1
    WRITE = 2
    UPDATE = 3
    ASYNC_WRITE = 4


class Strength(IntEnum):
    PLAIN = 0
    VOLATILE = 1
    BLOCK_ATOMIC = 2
    CLUSTER_ATOMIC = 3
    ATOMIC = 4


class FenceScope(IntEnum):
    """Which threads a fence orders accesses for."""

    NONE = 0
    BLOCK = 1
    CLUSTER = 2
    DEVICE = 3


class Status(IntEnum):
    """Why native code returned to Python. `RACE` and those after it are only kinds of event."""

    RUNNING = 0
    DONE = 1
    PAUSED = 2
    HOST = 3
    NO_MEMORY = 4
    OUT_OF_BOUNDS = 5
    MISALIGNED = 6
    DIVERGED = 7
    MISUSE = 8
    STALLED = 9
    RACE = 10
    UNWRITTEN = 11
    ABSENT_LANE = 12
    UNNAMED_LANE = 13
    UNSET_ACCUMULATOR = 14


class Hazard(IntEnum):
    """Why two accesses race."""

    UNORDERED = 0
    IN_FLIGHT = 1
    READ_ONLY_CACHE = 2
    NO_PROXY_FENCE = 3
    ACCUMULATOR_READ = 4  # this and the rest are about the registers of a `wgmma`
    REGISTER_WRITTEN = 5
    SHAPES_DIFFER = 6
    NO_WGMMA_FENCE = 7


class Misuse(IntEnum):
    """A use of an instruction that the PTX manual leaves undefined."""

    BARRIER_NUMBER = 0
    BARRIER_COUNT = 1
    BARRIER_TOO_LARGE = 2
    BARRIER_COUNTS_DIFFER = 3
    BARRIER_REDUCTION = 4
    BARRIER_OVERRUN = 5
    WARP_MASK = 6
    MBARRIER_UNSET = 7
    MBARRIER_ARRIVALS = 8
    MBARRIER_BYTES = 9
    BULK_SIZE = 10
    SOURCE_SIZE = 11
    BARRIER_LANES = 12
    PART_OF_A_WARP = 13
    MATRIX_ADDRESS = 14
    PEER_NOT_STARTED = 15
    PEER_GONE = 16
    LEAVES_EARLY = 17
    CLUSTER_OVERRUN = 18
    MAP_PLACE = 19
    MAP_INVALID = 20
    MAP_UNKNOWN = 21  # no misuse, but a kind of tensor map that the emulator cannot follow
    MAP_RANK = 22
    MAP_REDUCTION = 23
    BOX_ADDRESS = 24
    BOX_START = 25
    BOX_NEGATIVE = 26
    BARRIER_ELSEWHERE = 27


class Pause(IntEnum):
    """Why a warp lets others run at its next branch, as bits."""

    FLAG = 1  # other blocks get their turn too
    STALL = 2  # what it waits for can only come from its own cluster


class End(IntEnum):
    """The addresses that a bulk copy names."""

    MAP = 0
    SIGNAL = 1
    SOURCE = 2
    DESTINATION = 3


class Wait(IntEnum):
    READY = 0
    YIELDED = 1
    MEETING = 2
    BARRIER = 3


class Step(NativeStruct):
    """One instruction. `handler` runs it for a warp and goes straight on to the next step's."""

    handler: int
    guard: int  # where the predicate is in the warp
    flip: int  # all ones if the guard is negated
    operands: Annotated[Array[int], MAX_OPERANDS]  # each a literal, or where a register is in the warp
    helper: int  # finishes a warp operation or a barrier, or applies an atomic to one lane
    index: int
    control: int
    target: int  # of a branch; for a warp operation, a number that tells its kind; for a barrier, 1 if aligned
    otherwise: int
    cost: int  # the length of the basic block that ends here, which is charged to the fuel
    ways: int  # how this branch has gone so far, as `Way` bits
    polls: int  # this branch closes a loop that may be waiting for another thread
    access: int
    space: int
    size: int
    element: int
    strength: int
    releases: int
    acquires: int
    phased: int  # it accesses an mbarrier
    remote: int  # it may access another block's shared memory
    route: int  # the `Hazard` by which it may miss an earlier store, or 0
    exchanged: int  # the first shuffle or vote that takes a value computed from this read, or 0
    joint: int  # this is one store by its whole warp, which every lane waits for
    observes: int  # this is an atomic or volatile access, and the value that it reads is used
    home: int  # the buffers that its pointer can come from, a bit each
    buffer: int  # the one that it touched last
    raced: int  # a race has been reported here
    hinted: int  # an unwritten read has been noted here, or none needs to be
    strayed: int  # the buffers that it is known to stray from, a bit each


class Shadow(NativeStruct):
    """Who touched each cell of some memory. A cell is as large as the smallest access so far."""

    start: int
    size: int
    shift: int  # a cell has 2**shift bytes
    writes: Array[int]
    reads: Array[int]  # two a cell
    updates: Array[int]  # two a cell: atomics
    flags: Array[int]  # the fact that was released through this cell
    opened: Array[int]  # of an mbarrier: that fact as it was when its last phase ended


class GlobalBuffer(NativeStruct):
    start: int
    size: int
    run: int
    pitch: int
    shadow: Shadow  # null if the kernel cannot write here


class Window(NativeStruct):
    start: int  # its address in its own space
    size: int
    offset: int  # in the block's shared memory or the thread's frame; otherwise a host address


class TensorMap(NativeStruct):
    """The 128 bytes of a tensor map. A GPU's are opaque, so these hold what `tensormap.replace` is given."""

    global_address: int
    unused: int  # libraries clear a bit here, to work round some drivers
    global_stride: Annotated[Array[int], 4]
    global_dim: Annotated[Array[U32], 5]
    box_dim: Annotated[Array[U32], 5]
    element_stride: Annotated[Array[U32], 5]
    rank: Annotated[Array[U32], 1]  # less one
    elemtype: Annotated[Array[U32], 1]  # an index into `TENSOR_ELEMENTS`
    interleave_layout: Annotated[Array[U32], 1]
    swizzle_mode: Annotated[Array[U32], 1]  # 0 for none, then 32, 64 and 128 bytes
    fill_mode: Annotated[Array[U32], 1]


class Path(NativeStruct):
    """Lanes of a warp that are at one step."""

    step: Step
    lanes: int
    wait: int


class AsyncCopy(NativeStruct):
    """The destination or the source of one lane's asynchronous copy that is in flight."""

    lane: int
    group: int
    host: int
    size: int
    operation: int  # the fact that stands for it once an mbarrier tracks it
    source: Shadow  # of the memory that it reads, or null if this is a destination
    record: int  # of that read


class Groups(NativeStruct):
    """Asynchronous operations that are committed in groups and end in order. Each field is a fact."""

    open: int  # stands for the operations since the last commit
    implied: int  # what else is known once those have ended
    committed: int  # the latest group; the one before it is on its left


class Endpoint(NativeStruct):
    step: Step  # null if the copy has no such address
    addresses: Annotated[Array[int], 32]


class Transfer(NativeStruct):
    """The operands of the bulk copy at hand, lane by lane."""

    ends: Annotated[Array[Endpoint], len(End)]
    sizes: Annotated[Array[U32], 32]
    receivers: Annotated[Array[U32], 32]  # the blocks of a multicast, a bit each
    coordinates: Annotated[Array[U32], 5 * 32]
    multicast: int
    types: int  # the elements that its reduction is defined for, a bit each
    reading: int  # the operations that one lane's accesses belong to
    writing: int


class Warp(NativeStruct):
    """Its registers follow it in memory, each as 32 values. A predicate is one bit a lane."""

    active: int
    always: int  # a predicate that is true
    chosen: int  # the lanes that carried out the step which returned
    live: int
    machine: LaunchState
    block: Block
    index: int
    carry: int
    clock: int
    addresses: Annotated[Array[int], 32]
    data: Annotated[Array[U8], 32 * MAX_ACCESS]
    compared: Annotated[Array[U8], 32 * 16]  # the other operand of a compare-and-swap
    offered: Annotated[Array[int], 32]  # each lane's value in a warp operation
    members: Annotated[Array[U32], 32]
    met: Annotated[Array[int], 32]  # when each lane last took part in a warp operation
    met_all: Annotated[Array[int], 32]  # the same, for operations of the whole warp
    lengths: Annotated[Array[U32], 32]
    thread_ids: Annotated[Array[U32], 96]
    paths: Annotated[Array[Path], 32]
    path_count: int
    blocked: int
    spins: int
    pausing: int
    stalled: Step  # the last wait that failed
    stalled_lane: int
    awaited: int  # the mbarrier's word at that wait
    awaited_at: int
    request: int  # `count << 32 | number`, from the barrier at hand; a count of 0 stands for the whole block
    barrier: int  # the request of the lanes that wait at a barrier
    votes: int
    tally: int
    voters: int
    frames: int
    frames_written: int
    warp_clocks: Annotated[Array[int], 32]  # what each warp did before this time is ordered before this warp
    lane_clocks: Annotated[Array[int], 32 * 32]  # the same between its own lanes
    lanes_synced: int  # when lane_clocks last changed
    released: int
    acquired: int
    acquired_in_block: int
    seen: int  # released through flags that it has read, and acquired at its next fence
    seen_nearby: int  # the part of that for which a block-wide fence is enough
    groups: Annotated[Array[int], 32]
    copies: Array[AsyncCopy]
    copy_count: int
    copy_room: int
    tracked: int  # the latest of those that it has handed to an mbarrier
    arrived: int  # the lanes that have arrived at the cluster's barrier, in its present phase
    arrived_at: int
    admitted: int  # those whose phase has ended, and that have yet to wait for it
    registers: int  # a thread, as `setmaxnreg` last set them
    commits: int  # of `wgmma` groups
    waited: int  # how many of those have been waited for
    wgmma_fences: int
    is_fenced: int  # one of those came after the last wait
    tags: Array[int]  # what last happened to each register that a `wgmma` may use
    known: Annotated[Array[int], 64]  # a cache of accesses that facts order before this warp
    bulk_groups: Annotated[Array[Groups], 64]  # for each lane, the reads and the writes of its bulk stores


class Barrier(NativeStruct):
    arrived: int
    arrivals: int  # a warp that arrives twice counts twice
    waiting: int
    expected: int
    counted: int  # a warp gave a count of threads, and so left its times in `clocks`
    step: Step
    thread: int  # the last to arrive, at that step
    tally: int
    voters: int
    released: int
    acquired: int
    seen: int
    clocks: Annotated[Array[int], 32]


class Warpgroup(NativeStruct):
    products: Annotated[Array[Groups], 1]
    arrived: int  # the warps that have committed the open group, a bit each
    commits: int


class Block(NativeStruct):
    machine: LaunchState
    cluster: Cluster
    serial: int
    rank: int
    place: Annotated[Array[int], 3]  # in its cluster
    ids: Annotated[Array[int], 3]
    warps: Annotated[Array[int], 32]
    live: int
    turn: int
    moved: int
    yielded: int
    shared: int
    shadow: Shadow
    started: int
    resumed: int
    synced: int
    barriers: Annotated[Array[Barrier], BARRIERS]
    warpgroups: Annotated[Array[Warpgroup], 8]
    knows_peers: int  # it has passed the cluster's barrier, so the other blocks have started
    visits: Array[int]  # the latest access to its shared memory by each warp of the cluster


class Cluster(NativeStruct):
    """Blocks that start together. Where a launch has no clusters, each block is one."""

    blocks: Annotated[Array[int], MAX_CLUSTER]
    ids: Annotated[Array[int], 3]
    live: int  # how many of its blocks
    turn: int
    gives_way: int  # a warp may be waiting for another cluster
    idle: int  # rounds since anything happened that a stalled warp could be waiting for
    arrivals: int  # the fact that its barrier has gathered in this phase
    opened: int  # and in the last


class Fact(NativeStruct):
    """A node in the graph of what fences have published: the two facts below it, and one span of accesses."""

    time: int
    left: int
    right: int
    mark: int
    earlier: int  # the same block's previous fact
    warp: int  # or -1 for all
    lanes: int
    until: int
    scope: int
    only_reads: int


class ProxyFence(NativeStruct):
    time: int
    horizon: int  # no access by another thread from this time on is ordered before it
    warp: int
    lanes: int
    spaces: int
    earlier: int  # the same block's previous one


class Event(NativeStruct):
    kind: int
    step: int
    block: int
    thread: int
    address: int
    other_step: int
    other_block: int
    other_thread: int
    cause: int  # a `Hazard` or a `Misuse`
    value: int  # the operand that was misused


class Origin(NativeStruct):
    """The first time that a probe saw an infinity begin or, in the entry after, a NaN."""

    has_carried: int  # it has seen either, begun there or not
    order: int  # among all origins, from 1
    block: int
    thread: int
    values: Annotated[Array[int], 4]  # the bits of three operands and the result, as float64


class LaunchState(NativeStruct):
    time: int
    status: int
    fuel: int  # steps that may run before Python gets control back
    steps: Array[Step]
    parameters: int
    poison: int  # in every byte
    padding: int  # the byte that a stray read gets, or -1 if it stops the launch
    checking: int
    races_within_warps: int
    races_within_blocks: int
    quiet: int
    grid: Annotated[Array[int], 3]
    shape: Annotated[Array[int], 3]
    cluster_shape: Annotated[Array[int], 3]
    cluster_grid: Annotated[Array[int], 3]
    cluster_size: int
    has_clusters: int
    registers: int  # a thread, at the start
    tag_count: int
    threads: int
    warp_count: int
    warp_size: int
    sm_count: int
    grid_workspace: int
    dynamic_shared: int
    shared_size: int
    frame_size: int
    windows: Array[Window]
    packed_windows: int  # how many shared variables lie at a GPU's own addresses
    buffers: Array[GlobalBuffer]
    buffer_count: int
    shadowed: int  # the buffers that have a shadow, a bit each
    operation: int  # the asynchronous one that makes the access at hand, or 0
    transfer: Transfer
    factors: int  # of the `wgmma` at hand: this warp's 16 rows of A, then each column of B
    poisons: Array[int]
    poison_count: int
    # Where the last access landed: its bounds, and how to get from an address to the host's.
    low: int
    high: int
    shift: int
    space: int
    shadow: Shadow
    peer: Block  # whose shared memory it is, or null if no other block's
    # The schedule.
    block_count: int
    cluster_count: int
    block_order: Array[int]
    order_length: int
    warp_order: Annotated[Array[int], 32]
    rank_order: Annotated[Array[int], MAX_CLUSTER]
    lane_order: int
    slots: Array[int]
    capacity: int
    resident: int
    cursor: int
    started: int
    finished: int
    passes: int
    progress: int
    warp: Warp
    step: Step
    # The order of accesses.
    turns: Array[int]  # pairs of a time and the block that ran from then on
    turn_count: int
    turn_room: int
    facts: Array[Fact]
    fact_count: int
    fact_room: int
    has_operations: int
    has_warpgroups: int  # some `wgmma` group has been opened or committed
    latest_facts: Array[int]
    proxy_fences: Array[ProxyFence]
    proxy_fence_count: int
    proxy_fence_room: int
    latest_proxy_fences: Array[int]
    marked_root: int
    marked_down_to: int
    # For a program with probes.
    probed: Array[int]
    origins: Array[Origin]  # two a step
    origin_count: int
    allocations: int
    event_count: int
    events: Annotated[Array[Event], MAX_EVENTS + 1]  # the first is the one that stopped the launch
