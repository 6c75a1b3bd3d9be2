"""A cluster's barrier, and the rule that a block's shared memory is there only from its start to its exit."""

from kerncheck.emulator.native.memory import lowest
from kerncheck.emulator.native.translate import rare
from kerncheck.emulator.runtime.order import (
    block_of,
    fence,
    is_ordered,
    join,
    record_of,
    thread_of,
    tick,
)
from kerncheck.emulator.runtime.state import (
    MAX_STEPS,
    OPERATIONS,
    TIME_SHIFT,
    Block,
    Cluster,
    FenceScope,
    LaunchState,
    Misuse,
    Step,
    Warp,
)
from kerncheck.emulator.runtime.support import block_of_rank, misuse, stall, warp_of


def arrive_in_cluster(warp: Warp, step: Step, lanes: int, releases: int) -> int:
    """Returns nonzero if the launch must stop. A relaxed arrival passes on only what earlier fences released."""
    machine = warp.machine
    cluster = warp.block.cluster
    if lanes & (warp.arrived | warp.admitted):
        misuse(Misuse.CLUSTER_OVERRUN, warp, step, lowest(lanes & (warp.arrived | warp.admitted)), 0)
    if releases:
        fence(warp, lanes, FenceScope.CLUSTER)
    warp.arrived |= lanes
    warp.arrived_at = tick(machine)
    cluster.arrivals = join(machine, cluster.arrivals, join(machine, warp.released, warp.acquired))
    cluster.idle = 0
    return machine.status


def _warp_at(machine: LaunchState, cluster: Cluster, index: int) -> Warp:
    return warp_of(block_of_rank(cluster, index // machine.warp_count), index % machine.warp_count)


def _forget_visits(machine: LaunchState, cluster: Cluster, warp: Warp) -> None:
    """Even a relaxed barrier keeps the other blocks from exiting before what the warp did until it arrived."""
    slot = 32 * warp.block.rank + warp.index
    until = warp.arrived_at if warp.live else OPERATIONS
    for rank in range(machine.cluster_size):
        visits = block_of_rank(cluster, rank).visits
        if visits[slot] >> TIME_SHIFT < until:
            visits[slot] = 0


def _open_if_complete(machine: LaunchState, cluster: Cluster) -> None:
    """Ends the phase if every thread has arrived or exited."""
    for index in range(machine.cluster_size * machine.warp_count):
        warp = _warp_at(machine, cluster, index)
        if warp.live & ~warp.arrived:
            return
    for index in range(machine.cluster_size * machine.warp_count):
        warp = _warp_at(machine, cluster, index)
        warp.admitted = warp.arrived
        warp.arrived = 0
        _forget_visits(machine, cluster, warp)
    cluster.opened = cluster.arrivals
    cluster.arrivals = 0


def wait_in_cluster(warp: Warp, step: Step, lanes: int) -> bool:
    """Says whether the phase in which these lanes arrived has ended."""
    cluster = warp.block.cluster
    if lanes & ~warp.admitted:
        _open_if_complete(warp.machine, cluster)
    if lanes & ~warp.admitted:
        stall(warp, step, lowest(lanes))
        return False
    warp.admitted &= ~lanes
    warp.acquired = join(warp.machine, warp.acquired, cluster.opened)
    warp.block.knows_peers = 1
    return True


@rare
def visit(warp: Warp, step: Step, lane: int, peer: Block) -> None:
    """Checks that another block is there to be accessed, and notes the access for that block's exit."""
    if not warp.block.knows_peers:
        misuse(Misuse.PEER_NOT_STARTED, warp, step, lane, peer.rank)
    elif not peer.live:
        misuse(Misuse.PEER_GONE, warp, step, lane, peer.rank)
    elif warp.machine.checking and (warp.machine.operation or not step.phased):
        peer.visits[32 * warp.block.rank + warp.index] = record_of(warp, step, lane)
    elif warp.machine.checking and step.releases:  # an arrival releases only what came before it, so date it earlier
        peer.visits[32 * warp.block.rank + warp.index] = record_of(warp, step, lane) - (1 << TIME_SHIFT)


def _precedes_exit(block: Block, record: int) -> bool:
    index = 0
    while index < block.machine.warp_count and not is_ordered(warp_of(block, index), 0, record):
        index += 1
    return index < block.machine.warp_count


def leave(warp: Warp) -> None:
    """Follows the exit of a block's last warp. Each access from another block must be ordered before that."""
    machine = warp.machine
    block = warp.block
    block.cluster.live -= 1
    for index in range(32 * machine.cluster_size if machine.cluster_size > 1 else 0):
        record = block.visits[index]
        if record and not _precedes_exit(block, record):
            event = misuse(Misuse.LEAVES_EARLY, warp, machine.steps[record & MAX_STEPS - 1], 0, block.rank)
            event.block = block_of(machine, record)
            event.thread = thread_of(record)
            return
