"""Makes an example's tensors: drawn, derived by `from`, or given as data. The bits are the same on every device."""

import math
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np
import torch

from kerncheck.case.expressions import Expr
from kerncheck.case.model import Case, Code, Layout, Regime
from kerncheck.dtypes import DType
from kerncheck.errors import CaseError, Location, display_path
from kerncheck.examples.example import Example
from kerncheck.examples.formats import CARRIERS, convert, integer_limits
from kerncheck.examples.generator import Stream, signed
from kerncheck.examples.options import ANY_UPSTREAM, options_of, upstream_name
from kerncheck.examples.regimes import Floats, Integers

# Elements made at a time, at about 50 bytes each: within a CPU's cache, or enough to hide a GPU's launches.
_CPU_CHUNK = 1 << 15
_GPU_CHUNK = 1 << 22

Device = torch.device | str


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
            inputs[name] = _given_tensor(name, data, dtype, shape, _entry_with(case, name, data)).to(device)
        elif spec.derived is not None:
            inputs[name] = _derived_tensor(spec.derived, dtype, stream, scope, inputs).to(device)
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
        return _given_tensor(name, example.data[name], parsed, tuple(shape), None).to(device)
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


def _derived_tensor(
    code: Code, dtype: DType, stream: Stream, scope: Mapping[str, object], earlier: Mapping[str, torch.Tensor | None]
) -> torch.Tensor:
    """The expression's value in `dtype`. It runs on the CPU, on copies, so that every back end gets the same bits."""
    names: dict[str, object] = {"torch": torch, "F": torch.nn.functional, "math": math}
    names |= {name: value.as_torch if isinstance(value, DType) else value for name, value in scope.items()}
    for name in earlier.keys() & code.names:
        copy = None if (tensor := earlier[name]) is None else tensor.to("cpu", copy=True)
        names[name] = copy.double() if copy is not None and copy.is_floating_point() else copy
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


def _given_tensor(
    name: str, data: object, dtype: DType, shape: tuple[int, ...] | None, where: Location | None
) -> torch.Tensor:
    """The data as a CPU tensor. A lone number fills the shape; a shape of None accepts any."""
    if isinstance(data, torch.Tensor):
        tensor = data.clone()
    elif isinstance(data, Path | str):
        tensor = read_file(name, Path(data), where)
        if not dtype.is_floating and tensor.dtype != dtype.as_torch:
            distinct = np.unique((tensor.double() if tensor.is_floating_point() else tensor).numpy())
            _whole(name, distinct.tolist(), dtype, where)
        tensor = convert(tensor, dtype)
    else:
        tensor = _written(name, data, dtype, where)
    if shape is None or tensor.shape == shape:
        return tensor
    if tensor.ndim == 0 or (tensor.numel() == 0 and 0 in shape):
        bits = tensor.view(CARRIERS[dtype.size])
        return (bits.expand(shape).contiguous() if tensor.ndim == 0 else bits.reshape(shape)).view(dtype.as_torch)
    cause = f"the data for {name!r} has shape {list(tensor.shape)}, but the example's params make it {list(shape)}"
    raise CaseError(cause, where)


def read_file(name: str, path: Path, where: Location | None) -> torch.Tensor:
    """The file's only tensor, or else the one called `name`."""
    try:
        content = _load(path)
    except Exception as error:  # each format's reader has errors of its own
        reason = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise CaseError(f"cannot read {display_path(path)}, the data for {name!r}: {reason}", where) from error
    if isinstance(content, Mapping):
        if name not in content and len(content) != 1:
            held = ", ".join(map(repr, content)) or "nothing"
            raise CaseError(f"{display_path(path)} has no tensor named {name!r}; it holds {held}", where)
        content = content[name] if name in content else next(iter(content.values()))
    if not isinstance(content, torch.Tensor) or content.is_complex() or content.layout != torch.strided:
        raise CaseError(f"{display_path(path)} holds no dense, real tensor for {name!r}", where)
    return content.detach().contiguous()


def _load(path: Path) -> object:
    match path.suffix.lower():
        case ".npy":
            array = np.load(path, allow_pickle=False)
            return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))
        case ".safetensors":
            from safetensors.torch import load_file

            return load_file(path)
        case ".pt" | ".pth":
            return torch.load(path, map_location="cpu", weights_only=True)
    raise ValueError("a data file must be .npy, .safetensors or .pt")


def _written(name: str, data: object, dtype: DType, where: Location | None) -> torch.Tensor:
    array = np.array(data, dtype=object)  # rows of unequal length stay lists
    shape, numbers = array.shape, array.ravel().tolist()
    for entry in numbers:
        if isinstance(entry, list | tuple):
            raise CaseError(f"the data for {name!r} is ragged: its rows differ in length", where)
        if not isinstance(entry, int | float):
            raise CaseError(f"the data for {name!r} has {entry!r} where a number belongs", where)
    if dtype.is_floating:
        return convert(torch.tensor(numbers, dtype=torch.float64, device="cpu").reshape(shape), dtype)
    bits = [signed(number, 8 * dtype.size) for number in _whole(name, numbers, dtype, where)]
    return torch.tensor(bits, dtype=CARRIERS[dtype.size], device="cpu").reshape(shape).view(dtype.as_torch)


def _whole(name: str, numbers: list[int | float], dtype: DType, where: Location | None) -> list[int]:
    low, high = integer_limits(dtype)
    for number in numbers:
        if not low <= number <= high or number != int(number):
            raise CaseError(f"the data for {name!r} has {number!r}, which {dtype} cannot hold", where)
    return [int(number) for number in numbers]
