"""The native `malloc` and `free`, over a stand-in for the driver, and what holds a stream back."""

import gc
import threading
import time
import weakref
from ctypes import CFUNCTYPE, POINTER, addressof, c_int, c_int64, c_size_t, c_uint64, c_void_p

import pytest

from kerncheck.backends.cuda.entry_points import _MEMPOOL_HANDLE, _SLOTS, EntryPoints, hold

GUARDED, ROOM = 1 << 40, 1000


class Driver:
    """Its pool gives a size as the address."""

    def __init__(self):
        self.pool = set()
        self.cuMemAllocAsync = CFUNCTYPE(c_int, POINTER(c_uint64), c_size_t, c_void_p)(self._allocate)
        self.cuMemFreeAsync = CFUNCTYPE(c_int, c_uint64, c_void_p)(lambda address, _: self.pool.remove(address) or 0)
        self.cuPointerGetAttribute = CFUNCTYPE(c_int, POINTER(c_uint64), c_int, c_uint64)(self._owner)

    def _allocate(self, found, size, _stream):
        if size > ROOM:
            return 2
        found[0] = size
        self.pool.add(size)
        return 0

    def _owner(self, found, _attribute, address):
        found[0] = address in self.pool
        return 0


@pytest.fixture
def driver():
    return Driver()


def made(driver):
    points = EntryPoints(lambda size, _device, stream: GUARDED + size + (stream or 0), driver)
    return points, CFUNCTYPE(c_uint64, c_size_t, c_int, c_void_p)(points.malloc), CFUNCTYPE(None, c_uint64)(points.free)


def test_between_trials_the_pool_serves_until_it_is_full(driver):
    points, malloc, free = made(driver)
    assert [malloc(size, 0, None) for size in (0, 16, ROOM + 1)] == [0, 16, GUARDED + ROOM + 1]
    for address in (16, 0, GUARDED):
        free(address)
    assert (driver.pool, list(points.drain())) == (set(), [GUARDED])


def test_during_a_trial_python_sees_every_allocation_and_every_address_once_and_in_order(driver):
    points, malloc, free = made(driver)
    earlier = malloc(48, 0, None)
    points.watched.value = True
    assert malloc(16, 0, 5) == GUARDED + 21
    for address in (16, 0, earlier):
        free(address)
    assert (driver.pool, list(points.drain()), list(points.drain())) == ({48}, [16, 48], [])
    for address in range(1, _SLOTS + 3):
        free(address)
    assert list(points.drain()) == list(range(3, _SLOTS + 3))


def test_a_tensor_may_die_after_the_last_reference_is_lost(driver):
    points, _, free = made(driver)
    left = weakref.ref(points)
    del points
    gc.collect()
    free(16)
    assert list(left().drain()) == [16]


def test_the_attribute_is_the_drivers():
    cu = pytest.importorskip("cuda.bindings.driver")
    assert int(cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE) == _MEMPOOL_HANDLE


def test_a_hold_lasts_until_its_deadline_which_may_move():
    wait, deadline = CFUNCTYPE(None, c_void_p)(hold()), c_int64(time.monotonic_ns() + 20_000_000)
    wait(addressof(deadline))
    assert time.monotonic_ns() >= deadline.value

    deadline.value = time.monotonic_ns() + 100 * 10**9
    (held := threading.Thread(target=wait, args=(addressof(deadline),))).start()
    held.join(0.05)
    assert held.is_alive()
    deadline.value = 0
    held.join(50)
    assert not held.is_alive()
