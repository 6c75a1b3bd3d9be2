"""What bulk copies move, with and without a tensor map, and each way of misusing one."""

import numpy as np
import pytest

from kerncheck.kinds import Kind
from tests.emulator.conftest import SAMPLES, Tiled, found, sample

TEXT, CASES = sample("bulk_copies.cu")


@pytest.fixture(scope="module")
def run(cuda):
    kernel = cuda(TEXT, f"-I{SAMPLES}", arch="sm_90a")

    def launch(case, tiled=None, x=0, y=0, shared=(), size=None):
        """Returns what was observed, and then the 4,096 bytes of shared memory followed by 128 more."""
        tiled = tiled or Tiled(matrix(), (4, 16))
        memory = np.zeros(4096 + 256, np.uint8)
        data = memory[-memory.ctypes.data % 128 :][: 4096 + 128]
        data[: np.asarray(shared).nbytes] = np.asarray(shared).view(np.uint8).ravel()
        size = size or int(np.prod(tiled.box)) * tiled.array.itemsize
        arguments = {"map": tiled, "unpinned": tiled.encoded(), "data": data, "which": CASES[case]}
        return found(kernel, 1, 32, **arguments, x=x, y=y, bytes=size), data

    return launch


def matrix(dtype=np.float32, columns=40):
    return np.arange(1, 12 * columns + 1).astype(dtype).reshape(12, columns)


def box_of(data, tiled):
    return data.view(tiled.array.dtype)[: np.prod(tiled.box)].reshape(tiled.box)


@pytest.mark.parametrize(("x", "y"), [(4, 2), (-4, -1), (28, 10), (400, 0)])
@pytest.mark.parametrize("fills_nan", [False, True])
def test_a_load_fills_what_is_outside_the_tensor(run, x, y, fills_nan):
    tiled = Tiled(matrix(), (4, 16), fills_nan=fills_nan, shape=(12, 38))
    seen, data = run("load", tiled, x, y)
    padded = np.pad(tiled.array[:, :38], 500, constant_values=np.nan if fills_nan else 0)
    assert not seen
    assert np.array_equal(box_of(data, tiled), padded[500 + y : 504 + y, 500 + x : 516 + x], equal_nan=True)


@pytest.mark.parametrize(
    ("swizzle", "rows"),
    [(32, "01 01 01 01 10"), (64, "0123 0123 1032 1032 2301"), (128, "01234567 10325476 23016745 32107654 45670123")],
)
def test_a_swizzle_moves_the_pieces_of_each_row(run, swizzle, rows):
    tiled = Tiled(matrix(), (5, swizzle // 4), swizzle)
    seen, data = run("load", tiled)
    pieces = (box_of(data, tiled)[:, ::4].astype(int) - 1) % 40 // 4
    assert not seen
    assert " ".join("".join(map(str, row)) for row in pieces) == rows


def test_outer_dimensions_may_have_steps(run):
    tiled = Tiled(matrix().reshape(6, 10, 8), (3, 5, 8), steps=(2, 2, 1))
    seen, data = run("load 3d", tiled, 1, 2, size=2 * 3 * 32)
    assert not seen
    assert np.array_equal(data[:192].view(np.float32), tiled.array[2:5:2, 1:6:2].ravel())


def test_tf32_is_rounded_as_it_is_loaded(run):
    tiled = Tiled(np.full((4, 4), 1 + 3 * 2.0**-12, np.float32), (4, 4), element="tf32")
    assert np.all(box_of(run("load", tiled)[1], tiled) == 1 + 2.0**-10)


@pytest.mark.parametrize(
    ("case", "dtype", "combine"),
    [
        ("store", np.float16, lambda _, new: new),
        ("add", np.float32, lambda old, new: old + 2 * new),
        ("add", np.float16, lambda old, new: old + 2 * new),
        ("max", np.int32, np.maximum),
    ],
)
def test_a_store_or_reduction_ends_with_the_last_piece_that_is_partly_inside(run, case, dtype, combine):
    tiled, wanted = Tiled(matrix(dtype), (4, 16), shape=(12, 37)), matrix(dtype)
    box = (np.arange(64).reshape(4, 16) * 30 - 200).astype(dtype)
    wanted[10:, 32:40] = combine(wanted[10:, 32:40], box[:2, :8])
    assert not run(case, tiled, 32, 10, box)[0]
    assert np.array_equal(tiled.array, wanted)


def test_plain_bytes_are_reduced(run):
    seen, data = run("add bytes", shared=np.arange(32, dtype=np.float16))
    assert not seen
    assert data[4096:].view(np.float16)[:18].tolist() == [*range(0, 48, 3), 0, 0]


def test_a_kernel_can_change_a_map(run):
    tiled = Tiled(matrix(), (4, 16))
    seen, data = run("replaced", tiled, x=1)
    assert not seen
    assert np.array_equal(box_of(data, tiled), np.pad(tiled.array[:2, :16], ((0, 2), (0, 0))))


@pytest.mark.parametrize(
    ("case", "arguments", "kind", "words"),
    [
        ("load", {"x": 2}, Kind.MISALIGNED, "2 as its innermost coordinate"),
        ("load", {"tiled": Tiled(matrix(), (4, 16), shape=(13, 40)), "y": 9}, Kind.OUT_OF_BOUNDS, "reads"),
        ("load at", {"x": 1}, Kind.MISALIGNED, "no multiple of 128"),
        ("load at", {"x": 248}, Kind.OUT_OF_BOUNDS, "writes past the end of s"),
        ("load 3d", {}, Kind.CRASH, "a map of 2 dimensions"),
        ("unpinned", {}, Kind.CRASH, "__grid_constant__"),
        ("store", {"y": -1}, Kind.CRASH, "starts before its tensor"),
        ("max", {}, Kind.CRASH, "type lacks"),
        ("replaced", {}, Kind.CRASH, "not valid"),
    ],
)
def test_a_misuse_stops_the_kernel(run, case, arguments, kind, words):
    (seen,), _ = run(case, **arguments)
    assert (seen.kind, words in seen.message) == (kind, True), seen.message


@pytest.mark.parametrize(
    ("case", "wrong"),
    [("source", (1, 0)), ("source", (0, 1)), ("older", (0, 0)), ("destination", (0, 0)), ("twice", (0, 0))],
)
def test_a_bulk_store_is_in_flight_until_the_wait_that_covers_it(run, case, wrong):
    (race,), _ = run(case, None, *wrong)
    assert "before that copy has been waited for" in race.message
    assert not run(case, None, 1, 1)[0]
