"""The words for each use of an instruction that the PTX manual leaves undefined."""

from kerncheck.emulator.runtime.state import Misuse
from kerncheck.kinds import Kind

# The kind of finding, what the kernel does, and what the thread does.
MISUSES = {
    Misuse.BARRIER_NUMBER: (Kind.RACE, "uses a barrier that does not exist", "names barrier {value}; the last is 15"),
    Misuse.BARRIER_COUNT: (
        Kind.RACE,
        "has a barrier with an impossible count",
        "counts {value} threads, which is not a positive multiple of 32",
    ),
    Misuse.BARRIER_TOO_LARGE: (
        Kind.RACE,
        "has a barrier with an impossible count",
        "counts {value} threads, in a block of {threads}",
    ),
    Misuse.BARRIER_COUNTS_DIFFER: (
        Kind.RACE,
        "uses one barrier with two counts at once",
        "counts {value} threads\n{other} has arrived with another count",
    ),
    Misuse.BARRIER_REDUCTION: (
        Kind.RACE,
        "uses one barrier with and without a reduction at once",
        "arrives in one way\n{other} has arrived in the other",
    ),
    Misuse.BARRIER_OVERRUN: (
        Kind.RACE,
        "opens a barrier before any thread waits at it",
        "arrives a second time, and is counted in place of another warp",
    ),
    Misuse.BARRIER_LANES: (
        Kind.RACE,
        "has a barrier that not all live threads reach",
        "and another lane of its warp give different barrier numbers or counts",
    ),
    Misuse.WARP_MASK: (
        Kind.RACE,
        "has a __syncwarp whose mask leaves out a caller",
        "is not in the mask that it gives",
    ),
    Misuse.PART_OF_A_WARP: (
        Kind.RACE,
        "has a matrix instruction that only part of a warp reaches",
        "reaches {opcode} with {value} of the 32 lanes",
    ),
    Misuse.MATRIX_ADDRESS: (
        Kind.RACE,
        "has a matrix instruction whose lanes name different matrices",
        "gives another address, stride or descriptor than the first lane of its warp",
    ),
    Misuse.MBARRIER_UNSET: (
        Kind.RACE,
        "uses an mbarrier that is not set up",
        "updates it before its init, after its inval, or with a count of 0",
    ),
    Misuse.MBARRIER_ARRIVALS: (
        Kind.RACE,
        "has an mbarrier with more arrivals than its count",
        "arrives in a phase that has had all its arrivals",
    ),
    Misuse.MBARRIER_BYTES: (
        Kind.RACE,
        "has an mbarrier that expects too few bytes, so it can open before its copies end",
        "leaves a phase with all its arrivals, and with {value:,} more bytes copied than expected",
    ),
    Misuse.BULK_SIZE: (Kind.MISALIGNED, "makes a bulk copy whose size is no multiple of 16", "copies {value:,} bytes"),
    Misuse.SOURCE_SIZE: (
        Kind.CRASH,
        "has a cp.async whose source size exceeds its copy size",
        "asks for {value:,} bytes in a copy of {size}",
    ),
    Misuse.PEER_NOT_STARTED: (
        Kind.RACE,
        "accesses the shared memory of a block that may not have started",
        "accesses rank {value} of its cluster, before any cluster barrier",
    ),
    Misuse.PEER_GONE: (
        Kind.RACE,
        "accesses the shared memory of a block that may have exited",
        "accesses rank {value} of its cluster, which has exited",
    ),
    Misuse.LEAVES_EARLY: (
        Kind.RACE,
        "accesses the shared memory of a block that may have exited",
        "accesses rank {value} of its cluster, and nothing orders that before the block's exit",
    ),
    Misuse.CLUSTER_OVERRUN: (
        Kind.RACE,
        "arrives twice at its cluster's barrier",
        "arrives again, with no barrier.cluster.wait between",
    ),
    Misuse.BARRIER_ELSEWHERE: (
        Kind.RACE,
        "has an asynchronous copy whose mbarrier is in another block than its destination",
        "names the two with different ranks",
    ),
    Misuse.MAP_PLACE: (
        Kind.CRASH,
        "has a tensor map where a copy cannot read it",
        "gives one that is not aligned to 64 bytes, or not __grid_constant__, constant or global",
    ),
    Misuse.MAP_INVALID: (
        Kind.CRASH,
        "copies through a tensor map that is not valid",
        "gives 128 bytes that the driver would not have made",
    ),
    Misuse.MAP_RANK: (
        Kind.CRASH,
        "copies with another number of coordinates than its tensor map has",
        "reaches {opcode} with a map of {value} dimensions",
    ),
    Misuse.MAP_REDUCTION: (
        Kind.CRASH,
        "has a reduction that its tensor map's type lacks",
        "reaches {opcode} with such a map",
    ),
    Misuse.BOX_ADDRESS: (
        Kind.MISALIGNED,
        "copies a tensor's box at a shared address that is no multiple of 128",
        "gives an address that is {value} past one",
    ),
    Misuse.BOX_START: (
        Kind.MISALIGNED,
        "copies a box that does not start at a multiple of 16 bytes",
        "gives {value} as its innermost coordinate",
    ),
    Misuse.BOX_NEGATIVE: (Kind.CRASH, "stores a box that starts before its tensor", "gives the coordinate {value}"),
}
