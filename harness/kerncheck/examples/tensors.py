"""An example's tensors. The bits are the same on every device."""

import math
from collections.abc import Collection, Mapping, Sequence

import torch

from kerncheck.case.expressions import Expr
from kerncheck.case.model import Case, Code, Layout, Regime
from kerncheck.dtypes import DType
from kerncheck.errors import CaseError, Location
from kerncheck.examples.example import Example
from kerncheck.examples.formats import CARRIERS, convert
from kerncheck.examples.generator import Stream
from kerncheck.examples.given import given_tensor
from kerncheck.examples.options import ANY_UPSTREAM, options_of, upstream_name
from kerncheck.examples.regimes import Floats, Integers

# Elements made at a time, at about 50 bytes each: within a CPU's cache, or enough to hide a GPU's launches.
_CPU_CHUNK = 1 << 15
_GPU_CHUNK = 1 << 22

Device = torch.device | str


def derived_tensor(
    code: Code, dtype: DType, stream: Stream, scope: Mapping[str, object], earlier: Mapping[str, torch.Tensor | None]
) -> torch.Tensor:
    """The expression's value in `dtype`. It runs on the CPU, on copies, so that every back end gets the same bits."""
    names: dict[str, object] = {"torch": torch, "F": torch.nn.functional, "math": math}
    names |= {name: value.as_torch if isinstance(value, DType) else value for name, value in scope.items()}
    names |= {name: _widened(tensor) for name, tensor in earlier.items() if name in code.names}
    default = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        with torch.random.fork_rng(devices=[]), torch.device("cpu"), torch.no_grad():
            torch.default_generator.manual_seed(stream.number("from") >> 1)
            result = torch.as_tensor(eval(f"({code.text}\n)", names))
            if result.is_complex():
                raise TypeError("the result is complex")
            return convert(result.detach().contiguous().clone(), dtype)
    except Exception as error:  # the user's code may raise anything
        raise CaseError(f"`{code.text}` gives no tensor: {type(error).__name__}: {error}", code.where) from error
    finally:
        torch.set_default_dtype(default)


def _widened(tensor: torch.Tensor | None) -> torch.Tensor | None:
    if tensor is None:
        return None
    copy = tensor.to("cpu", copy=True)
    return copy.double() if copy.is_floating_point() else copy


def make_inputs(
    case: Case, example: Example, device: Device, wanted: Collection[str] | None = None
) -> dict[str, torch.Tensor | None]:
    """Every input, contiguous and in the case's order. One whose `when` is false is None.

    Those that are not `wanted` have their shapes and dtypes, but may hold anything.
    """
    sources = {name for spec in case.inputs.values() if spec.derived for name in spec.derived.names}
    scope = case.scope(example.params)
    options = options_of(case)
    inputs: dict[str, torch.Tensor | None] = {}
    for name, spec in case.inputs.items():
        if spec.when is not None and not spec.when.holds(scope):
            inputs[name] = None
            continue
        dtype = spec.dtype.dtype(scope)
        shape = None if spec.shape is None else tuple(size.integer(scope) for size in spec.shape)
        stream = Stream(example.seed, name)
        if name in example.data:
            data = example.data[name]
            inputs[name] = given_tensor(name, data, dtype, shape, _entry_with(case, name, data)).to(device)
        elif spec.derived is not None:
            inputs[name] = derived_tensor(spec.derived, dtype, stream, scope, inputs).to(device)
        elif wanted is not None and name not in wanted and name not in sources:
            inputs[name] = torch.empty(shape or (), dtype=dtype.as_torch, device=device)
        else:
            regime = example.values.get(name, options[name].regimes[0])
            where = spec.range[0].where if spec.range else None
            inputs[name] = make_tensor(stream, shape or (), dtype, regime, device, _bounds(spec.range, scope), where)
    return inputs


def make_upstream(
    case: Case, example: Example, output_name: str, shape: Sequence[int], dtype: torch.dtype, device: Device
) -> torch.Tensor:
    """The gradient that flows into an output, contiguous."""
    name = upstream_name(output_name)
    parsed = DType.parse(dtype)
    if parsed is None:
        raise CaseError(f"cannot draw an upstream gradient of type {dtype} for {output_name!r}")
    if name in example.data:
        return given_tensor(name, example.data[name], parsed, tuple(shape), None).to(device)
    regime = example.values.get(name, example.values.get(ANY_UPSTREAM, Regime.NORMAL))
    bounds = _bounds(case.grad_range, case.scope(example.params))
    return make_tensor(Stream(example.seed, name), shape, parsed, regime, device, bounds, case.locate("grad_range"))


def upstream_layout(example: Example, output_name: str) -> Layout:
    return example.layout.get(upstream_name(output_name), example.layout.get(ANY_UPSTREAM, Layout.CONTIGUOUS))


def make_tensor(
    stream: Stream,
    shape: Sequence[int],
    dtype: DType,
    regime: Regime,
    device: Device,
    bounds: tuple[float, float] | None = None,
    where: Location | None = None,
) -> torch.Tensor:
    """A drawn tensor. An element depends on its flat index and its row's length. `where` is the place of `bounds`."""
    count = math.prod(shape)
    maker = (Floats if dtype.is_floating else Integers)(stream, dtype, regime, bounds, shape[-1] if shape[1:] else None)
    if count and bounds and maker.ends[0] > maker.ends[1]:
        raise CaseError(f"no {dtype} lies in [{bounds[0]}, {bounds[1]}], the range of {stream.name!r}", where)
    bits = torch.empty(count, dtype=CARRIERS[dtype.size], device=device)
    chunk = _CPU_CHUNK if bits.device.type == "cpu" else _GPU_CHUNK
    for start in range(0, count, chunk):
        stop = min(start + chunk, count)
        bits[start:stop] = maker.bits(stream.words(start, stop, bits.device))
    return bits.view(dtype.as_torch).view(tuple(shape)).detach()


def _bounds(ends: tuple[Expr, Expr] | None, scope: Mapping[str, object]) -> tuple[float, float] | None:
    return ends and (ends[0].number(scope), ends[1].number(scope))


def _entry_with(case: Case, name: str, data: object) -> Location:
    """The entry of `examples` that the data came from. Text is compared, since a NaN equals nothing."""
    entries = [entry for entry in case.examples if name in entry.data]
    if len(entries) > 1:
        text = repr(data)
        entries = [entry for entry in entries if repr(entry.data[name]) == text]
    return entries[0].where if entries else case.locate(f"inputs.{name}")
