"""Finds accesses that may miss a store although it is ordered before them, because they reach memory by another route.

The read-only cache of `ld.global.nc` need never see the launch's own stores. Bulk copies and `wgmma` go through the
asynchronous proxy, which sees an ordinary store only if a `fence.proxy.async` is ordered between the two.
"""

from kerncheck.emulator.native.memory import Array, each, sizeof, view
from kerncheck.emulator.native.translate import rare
from kerncheck.emulator.runtime.order import block_at, is_ordered, thread_of, tick
from kerncheck.emulator.runtime.races import report
from kerncheck.emulator.runtime.state import (
    MAX_STEPS,
    OPERATIONS,
    THREAD_SHIFT,
    TIME_SHIFT,
    Access,
    AddressSpace,
    Hazard,
    ProxyFence,
    Step,
    Warp,
)
from kerncheck.emulator.runtime.support import allocate, enlarged


def fence(warp: Warp, lanes: int, spaces: int) -> None:
    """Records a `fence.proxy.async` for these address spaces, a bit each."""
    machine = warp.machine
    if not machine.checking or not lanes:
        return
    index = machine.proxy_fence_count + 1  # 0 stands for no fence
    if not machine.latest_proxy_fences:
        machine.latest_proxy_fences = view(Array[int], allocate(machine, 8 * machine.block_count))
    if index >= machine.proxy_fence_room:
        used = machine.proxy_fence_room * sizeof(ProxyFence)
        machine.proxy_fence_room = 2 * index + 256
        larger = enlarged(machine, machine.proxy_fences.at, used, machine.proxy_fence_room * sizeof(ProxyFence))
        machine.proxy_fences = view(Array[ProxyFence], larger)
    if machine.status:
        return
    horizon = max(warp.block.synced, warp.lanes_synced)
    for other in range(machine.warp_count):
        horizon = max(horizon, warp.warp_clocks[other])
    entry = machine.proxy_fences[index]
    entry.horizon = max(horizon, machine.facts[warp.acquired].time) if warp.acquired else horizon
    entry.time = tick(machine)
    entry.warp = warp.index
    entry.lanes = lanes
    entry.spaces = spaces
    entry.earlier = machine.latest_proxy_fences[warp.block.serial]
    machine.proxy_fence_count = machine.latest_proxy_fences[warp.block.serial] = index


def _is_fenced_in(block: int, warp: Warp, lane: int, store: int, space: int) -> bool:
    """Whether a thread of that block made a proxy fence after the store, and before what this lane does now."""
    machine = warp.machine
    time = store >> TIME_SHIFT
    writer = thread_of(store)
    index = machine.latest_proxy_fences[block] if machine.latest_proxy_fences else 0
    while index and machine.proxy_fences[index].time > time:
        entry = machine.proxy_fences[index]
        after_store = entry.lanes
        if time >= entry.horizon:  # only the writer itself is known to have fenced after its store
            is_writers = entry.warp == writer >> 5 and block_at(machine, time) == block
            after_store &= is_writers << (writer & 31)
        if not entry.spaces >> space & 1:
            after_store = 0
        if block == warp.block.serial and entry.warp == warp.index and after_store >> lane & 1:
            return True
        for fencer in each(after_store):
            if is_ordered(warp, lane, entry.time << TIME_SHIFT | entry.warp * 32 + fencer << THREAD_SHIFT):
                return True
        index = entry.earlier
    return False


def _check_store(warp: Warp, step: Step, lane: int, store: int) -> None:
    machine = warp.machine
    space = machine.space
    oldest = warp.block.started << TIME_SHIFT if space == AddressSpace.SHARED else 1
    if store < oldest or step.raced:
        return
    if step.route == Hazard.NO_PROXY_FENCE:
        other = machine.steps[store & MAX_STEPS - 1]
        if store >> TIME_SHIFT >= OPERATIONS or other.access == Access.ASYNC_WRITE or other.phased:
            return
        if not is_ordered(warp, lane, store):  # that is reported as an ordinary race
            return
        if _is_fenced_in(warp.block.serial, warp, lane, store, space):
            return
        if _is_fenced_in(block_at(machine, store >> TIME_SHIFT), warp, lane, store, space):
            return
    report(warp, step, lane, store, step.route)


@rare
def check_stores(warp: Warp, step: Step, lanes: int, size: int) -> None:
    """Reports a store that these lanes may miss. Their addresses lie in the stretch that `find` stored."""
    shadow = warp.machine.shadow
    last = 0
    for lane in each(lanes):
        offset = warp.addresses[lane] + warp.machine.shift - shadow.start
        for cell in range(offset >> shadow.shift, (offset + size - 1 >> shadow.shift) + 1):
            if shadow.writes[cell] != last:
                last = shadow.writes[cell]
                _check_store(warp, step, lane, last)
            if shadow.updates and shadow.updates[2 * cell] | shadow.updates[2 * cell + 1]:
                _check_store(warp, step, lane, shadow.updates[2 * cell])
                _check_store(warp, step, lane, shadow.updates[2 * cell + 1])
