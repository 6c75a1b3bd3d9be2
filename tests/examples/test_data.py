"""Drawn tensors: their bits, and what each regime promises."""

import hashlib
import itertools
import math

import pytest
import torch

from kerncheck.case.model import Regime
from kerncheck.dtypes import SCALARS, DType
from kerncheck.errors import CaseError
from kerncheck.examples import tensors
from kerncheck.examples.formats import FORMATS, convert, integer_limits
from kerncheck.examples.generator import BELL_REACH, Stream
from kerncheck.examples.options import DEFAULT_REGIMES

FLOATS = [dtype for dtype in SCALARS if dtype.is_floating]
INTEGERS = [dtype for dtype in SCALARS if not dtype.is_floating]
GOLDEN = {
    "float64": "d8894f17e780eb73",
    "float32": "f5d5118cdeda7877",
    "float16": "a8afb6c40536e7c5",
    "bfloat16": "05e2434a77b29611",
    "float8_e4m3fn": "1aadaa9cf571b2b6",
    "float8_e5m2": "68b739b5d5a3f89e",
    "int64": "02531e3977644e8f",
    "int32": "aadfabda51e17391",
    "int16": "6b017eaf893fc5a4",
    "int8": "527d9feac95ad5c0",
    "uint64": "fd063a469cf227f4",
    "uint32": "a87ba5bbe71fa726",
    "uint16": "6d9f4cc321321c2e",
    "uint8": "2fdd9300b092a17c",
    "bool": "ebf8568334bec222",
    "float8_e8m0": "66b14c7260abbcee",
    "float4_e2m1": "2819cae8707998e3",
    "int4": "5d1d3a614e75e60f",
    "uint4": "11f67345e3ecc250",
    "complex64": "1b30cde243aee366",
    "complex128": "291a92f5049e9974",
}


def make(regime, dtype=DType.FLOAT32, count=4096, seed=0, bounds=None, device="cpu", name="x"):
    return tensors.make_tensor(Stream(seed, name), [count], dtype, Regime(regime), device, bounds)


def raw(tensor):
    return tensor.view(torch.uint8).cpu().numpy().tobytes()


def make_rows(regime, shape, dtype=DType.FLOAT32, seed=0, device="cpu"):
    return tensors.make_tensor(Stream(seed, "x"), shape, dtype, regime, device)


def digest_of_rows(device):
    regimes = [regime for regime in Regime if regime is not regime.family]
    made = itertools.product(regimes, [(300,), (9, 5), (2, 3, 200)], SCALARS, range(6))
    return hashlib.sha256(b"".join(raw(make_rows(*each, device)) for each in made)).hexdigest()[:16]


def digest(dtype, device):
    hashed = hashlib.sha256()
    for regime in [regime for regime in Regime if regime is regime.family]:
        for bounds in (None, (0, 1), (-3, 100), (2, math.inf)):
            if dtype is not DType.BOOL or bounds != (2, math.inf):
                for seed in range(12):
                    hashed.update(raw(make(regime, dtype, 257, seed, bounds, device)))
    return hashed.hexdigest()[:16]


@pytest.mark.parametrize("dtype", DType)
def test_bits_are_pinned(dtype):
    """Reproducers and baselines rest on these. A change here needs a new results format."""
    assert digest(dtype, "cpu") == GOLDEN[dtype]


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", DType)
def test_a_gpu_makes_the_same_bits(dtype):
    for regime in Regime:
        for seed in range(6):
            on_cpu, on_gpu = (make(regime, dtype, 100_003, seed, device=device) for device in ("cpu", "cuda"))
            assert on_gpu.is_cuda
            assert raw(on_cpu) == raw(on_gpu), (regime, seed)
    assert digest(dtype, "cuda") == GOLDEN[dtype]


def test_the_bits_of_rows_are_pinned(backend):
    assert digest_of_rows(backend) == "a6fea70f53714b98"


def test_tiny_and_extreme_rows_hold_zeros_and_have_scales_of_their_own():
    for regime, low, high in [(Regime.TINY_ROWS, 1e-5, 0.05), (Regime.EXTREME_ROWS, 1e-36, 4e38)]:
        made = torch.stack([make_rows(regime, (32, 64), seed=seed) for seed in range(20)]).abs().double()
        tops = made.amax(-1)
        assert 0 < tops.min() < low
        assert high / 4 < tops.max() < high
        assert (made == 0).any(-1).double().mean() > 0.9
        assert (tops.amax(-1) > 5 * tops.amin(-1)).all()
        assert all(make_rows(regime, (32, 1), seed=seed).all() for seed in range(5))


def test_sparse_rows_are_all_zero_among_others_that_have_no_zero():
    for seed in range(10):
        assert set((make_rows(Regime.SPARSE_ROWS, (32, 7), seed=seed) == 0).sum(-1).tolist()) == {0, 7}


def test_words_are_splitmix64_in_exact_integers():
    stream, mask = Stream(7, "x"), 2**64 - 1

    def word(index):
        state = (stream.number("elements") + index * 0x9E3779B97F4A7C15) & mask
        state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 & mask
        state = (state ^ state >> 27) * 0x94D049BB133111EB & mask
        return state ^ state >> 31

    for start in (0, 2**31 - 2, 2**32 - 2):
        made = stream.words(start, start + 40, torch.device("cpu")).bits.tolist()
        assert [value & mask for value in made] == [word(start + step) for step in range(40)]


@pytest.mark.parametrize("regime", Regime)
@pytest.mark.parametrize("dtype", [DType.BFLOAT16, DType.INT32])
def test_an_element_depends_on_its_index_and_not_on_size_or_chunks(regime, dtype, monkeypatch):
    whole = make(regime, dtype, 1000, seed=3)
    monkeypatch.setattr(tensors, "_CPU_CHUNK", 3)
    assert raw(make(regime, dtype, 50, seed=3)) == raw(whole[:50])


def test_names_and_seeds_give_unrelated_data():
    rows = torch.stack([make("normal"), make("normal", seed=1), make("normal", name="y")])
    assert (torch.corrcoef(rows) - torch.eye(3)).abs().max() < 0.06


@pytest.mark.parametrize("dtype", DType)
@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (2, 3)])
def test_shapes_and_types(dtype, shape):
    tensor = tensors.make_tensor(Stream(0, "x"), shape, dtype, Regime.SPECIAL, "cpu")
    held = (*shape, 2) if dtype.is_complex else shape
    assert (tensor.shape, tensor.dtype, tensor.is_contiguous()) == (held, dtype.held_as.as_torch, True)


def test_normal_is_nearly_gaussian_with_every_bit_in_use():
    values = make("normal", DType.FLOAT64, 400_000)
    assert abs(values.mean()) < 0.01
    assert abs(values.std() - 1) < 0.01
    assert abs(values.pow(4).mean() - 3) < 0.15
    assert 3.8 < values.abs().max() <= BELL_REACH
    assert values.unique().numel() == values.numel()


@pytest.mark.parametrize("dtype", FLOATS)
def test_only_special_is_not_finite_and_defaults_keep_their_spread(dtype):
    for regime in set(Regime) - {Regime.SPECIAL}:
        for seed in range(20):
            values = make(regime, dtype, 1024, seed).double()
            assert values.isfinite().all(), (regime, seed)
            if regime in DEFAULT_REGIMES and regime is not Regime.CONSTANT:
                assert values.unique().numel() >= 4, (regime, seed)
                assert (values.abs() == FORMATS[dtype].largest).double().mean() < 0.01, (regime, seed)


@pytest.mark.parametrize(
    ("regime", "measure", "low", "high"),
    [
        ("tiny", torch.std, 1e-6, 1e-2),
        ("large", torch.std, 30, 1e4),
        ("offset", lambda values: values.mean().abs() / values.std(), 3, 1e4),
    ],
)
def test_scales_span_what_the_manual_states_and_often_reach_the_ends(regime, measure, low, high):
    found = [float(measure(make(regime, seed=seed).double())) for seed in range(100)]
    assert all(0.9 * low < value < 1.1 * high for value in found)
    assert sum(value < 1.1 * low for value in found) >= 10
    assert sum(value > 0.9 * high for value in found) >= 10


def test_offset_has_either_sign_and_the_others_centre_on_zero():
    assert {bool(make("offset", seed=seed).mean() > 0) for seed in range(10)} == {True, False}
    for regime in set(DEFAULT_REGIMES) - {Regime.OFFSET, Regime.CONSTANT}:
        for seed in range(5):
            values = make(regime, count=20_000, seed=seed)
            assert values.mean().abs() < 0.05 * values.std(), regime


def test_constant_sparse_and_outliers():
    constants = [make("constant", seed=seed).unique().tolist() for seed in range(40)]
    assert all(len(values) == 1 for values in constants)
    assert [0.0] in constants
    assert len({values[0] for values in constants}) > 15
    for seed in range(10):
        assert 0.45 < (make("sparse", seed=seed) == 0).float().mean() < 1
        sizes = make("outliers", count=20_000, seed=seed).abs()
        assert sizes.median() < 1 < 20 < sizes.max()


@pytest.mark.parametrize("dtype", FLOATS)
def test_extreme_reaches_both_limits(dtype):
    values = torch.cat([make("extreme", dtype, 64, seed).double() for seed in range(12)])
    limits = torch.finfo(dtype.as_torch)
    assert (values.min(), values.max()) == (limits.min, limits.max)
    assert limits.tiny <= values.abs().min() <= 2 * limits.tiny


@pytest.mark.parametrize("dtype", FLOATS)
def test_special_soon_puts_each_kind_at_the_head_and_in_the_tail(dtype):
    tiny = torch.finfo(dtype.as_torch).tiny
    kinds = [torch.isnan, lambda x: (x == 0) & x.signbit(), lambda x: (x != 0) & (x.abs() < tiny)]
    kinds += [torch.isposinf, torch.isneginf] * (dtype is not DType.FLOAT8_E4M3)
    rows = torch.stack([make("special", dtype, 67, seed).double() for seed in range(200)])
    for kind in kinds:
        assert kind(rows[:, :3]).any(1).double().mean() > 0.12
        assert kind(rows[:, -3:]).any(1).double().mean() > 0.06
    if dtype is not DType.FLOAT8_E4M3:
        assert (rows.isneginf().any(1) & ~rows.isnan().any(1) & ~rows.isposinf().any(1)).any()


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    "bounds", [(-2, 2), (0, 1), (0.1, 0.9), (-7, -3), (-0.3, 50), (1e-3, math.inf), (-math.inf, 0), (-1e308, 1e308)]
)
def test_every_regime_stays_inside_a_range(dtype, bounds):
    for regime in Regime:
        for seed in range(5):
            values = make(regime, dtype, 256, seed, bounds).double()
            assert ((bounds[0] <= values) & (values <= bounds[1])).all(), (regime, seed)


def test_a_range_is_spanned_by_uniform_and_leaves_regimes_their_character():
    values = make("uniform", count=300, bounds=(-2, 6))
    assert (values.min(), values.max()) == (-2, 6)
    for seed in range(10):
        assert 0 < make("tiny", seed=seed, bounds=(0, 1)).max() < 0.05
        shifted = make("offset", seed=seed, bounds=(-2, 2))
        assert 0 < 2.5 * shifted.std() < shifted.mean().abs()
        assert make("normal", seed=seed, bounds=(100, 101)).unique().numel() > 3000


@pytest.mark.parametrize(
    ("dtype", "bounds"),
    [(DType.FLOAT16, (1e-9, 2e-9)), (DType.FLOAT16, (1e6, 2e6)), (DType.FLOAT32, (2, 1)), (DType.UINT8, (-5, -1))],
)
def test_a_range_that_holds_nothing_is_an_error_unless_the_tensor_is_empty(dtype, bounds):
    with pytest.raises(CaseError, match=f"no {dtype} lies in"):
        make("normal", dtype, bounds=bounds)
    assert make("normal", dtype, 0, bounds=bounds).numel() == 0


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_span_their_type_or_their_range(dtype):
    least, most = integer_limits(dtype)
    for low, high in [(least, most), (0, 1), (1, most), (0, most // 2 + 1), (0, most // 3 + 1)]:
        bounds = None if (low, high) == (least, most) else (low, high)
        for regime in Regime:
            values = make(regime, dtype, 1000, bounds=bounds).tolist()
            assert low <= min(values) <= max(values) <= high, regime
            if regime in (Regime.NORMAL, Regime.UNIFORM):
                assert (min(values), max(values)) == (low, high)
                assert abs(sum(values) / 1000 - (low + high) / 2) <= 0.1 * (high - low)


@pytest.mark.parametrize("dtype", FLOATS[2:])
def test_narrowing_rounds_once(dtype):
    """Just past a tie, going through float32 would round the wrong way."""
    half_step = 2.0 ** -FORMATS[dtype].digits
    exact = torch.tensor([1 + half_step + 2**-40, 1 + half_step, -1 - 3 * half_step + 2**-40], dtype=torch.float64)
    assert convert(exact, dtype).double().tolist() == [1 + 2 * half_step, 1, -1 - 2 * half_step]
