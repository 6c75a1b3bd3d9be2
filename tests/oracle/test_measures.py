"""What reports show of an output's error: its RMS, its ulps, and a map."""

import math
import pickle

import pytest
import torch

from kerncheck.oracle.measures import measure_each
from kerncheck.oracle.where import map_of


def measure(got, expected, ignore=None):
    return measure_each([(got, expected, ignore)])[0]


@pytest.fixture
def doubles(backend):
    return lambda *values: torch.tensor(values, dtype=torch.float64, device=backend)


@pytest.mark.parametrize("scale", [1.0, 1e-250, 1e250])
def test_rms_is_relative_at_any_scale(doubles, scale):
    assert measure(doubles(3, 5) * scale, doubles(3, 4) * scale).rms == pytest.approx(0.2)


def test_what_is_not_finite_or_already_explained_is_left_out(doubles):
    got, expected = doubles(3, 5, math.nan, 7, 99), doubles(3, 4, 1, math.inf, 1)
    measures = measure(got, expected, got == 99)
    assert measures.rms == pytest.approx(0.2)
    assert (measures.ulps.left_out, sum(measures.ulps.counts), sum(measures.ulps.near_zero)) == (3, 2, 0)


@pytest.mark.parametrize(
    ("got", "expected", "rms"),
    [([0], [0], 0), ([2], [2], 0), ([1], [0], None), ([math.nan], [1], None), ([], [], None)],
)
def test_rms_with_nothing_to_divide_by(doubles, got, expected, rms):
    assert measure(doubles(*got), doubles(*expected)).rms == rms


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.float8_e4m3fn])
def test_ulps_are_steps_of_the_outputs_type(doubles, dtype):
    expected = 1 + doubles(0, 0.5, 0.51, 1, 3) * torch.finfo(dtype).eps
    ulps = measure(torch.ones_like(expected).to(dtype), expected).ulps
    assert (ulps.counts[:5], ulps.largest) == ((2, 2, 0, 1, 0), 3)


def test_values_near_zero_are_counted_apart_in_their_own_ulps(doubles):
    expected = doubles([1, -1, 1e-6, 0], [1e-6, 1e-6, 1e-6, 1e-6])  # the second row is small, not near zero
    ulps = measure((expected + doubles([1e-8], [0])).float(), expected).ulps
    assert (ulps.counts[0], ulps.near_zero[-1], sum(ulps.counts + ulps.near_zero)) == (6, 2, 8)
    assert ulps.largest <= 0.5


def test_scalars_and_whole_numbers(doubles):
    assert measure(doubles(2)[0].float(), doubles(2)[0]).ulps.counts[0] == 1
    whole = measure(doubles(3, 5).long(), doubles(3, 4).long())
    assert (whole.rms, whole.ulps) == (pytest.approx(0.2), None)


@pytest.mark.parametrize("shape", [(300, 4099), (3, 100, 4099), (4099, 1), (49,), (17, 48), (2,)])
def test_the_last_column_fills_its_cells_at_any_width(backend, shape):
    mask = torch.zeros(shape, dtype=torch.bool, device=backend)
    mask.squeeze()[..., -1] = True
    drawn = map_of("y", mask)
    assert len(drawn.cells) <= 16
    assert set(drawn.cells) == {"." * (min(48, mask.squeeze().shape[-1]) - 1) + "#"}
    assert pickle.loads(pickle.dumps(drawn)) == drawn


def test_one_element_among_a_million_shows_where_it_is(backend):
    mask = torch.zeros(1000, 1000, dtype=torch.bool, device=backend).T
    mask[700, 123] = True
    drawn = map_of("y", mask)
    ((y, x),) = [(y, x) for y, row in enumerate(drawn.cells) for x, cell in enumerate(row) if cell != "."]
    assert drawn.cells[y][x] == "-"
    assert 700 in range(*drawn.row_edges[y : y + 2]) and 123 in range(*drawn.column_edges[x : x + 2])
