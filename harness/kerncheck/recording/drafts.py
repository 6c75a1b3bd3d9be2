"""Makes a case of the calls of one form."""

import hashlib
import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from kerncheck.api.sizes import spelled_product
from kerncheck.recording import aten
from kerncheck.recording.calls import Call, Sort
from kerncheck.recording.finding import Found, find
from kerncheck.recording.observing import Inside
from kerncheck.recording.probing import Probed, Truth, probe
from kerncheck.recording.shaping import Listed, Shaping


@dataclass(frozen=True)
class Draft:
    keys: dict[str, object]  # all but its name and examples, and the code that its script has
    examples: list[Listed]
    functions: dict[str, list[str]]  # for `target` and `reference`: the parameters, and then the lines
    found: Found

    @property
    def form(self) -> str:
        """The same for another recording's case to which these examples could be added."""
        inputs = self.keys["inputs"]
        assert isinstance(inputs, dict)
        tensors = [(name, each["shape"], each["dtype"]) for name, each in inputs.items()]
        rest = [self.keys.get(key) for key in ("let", "target", "grad", "inplace")]
        return digest_of((tensors, rest, self.functions.get("target")))


def digest_of(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:6]


def draft(
    calls: Sequence[Call], others: Sequence[Call], folder: Path, inside: Callable[[], AbstractContextManager[Inside]]
) -> Draft:
    """`others` are all calls of the same function: each kernel of a launcher may update another of its arguments."""
    first = calls[0]
    writers = others if first.callee.sort is Sort.LAUNCHER else calls
    updated = [name for name in first.tensors if any(name in call.updated for call in writers)]
    shaping = Shaping(calls, updated)
    found = Found(_torchs(first)) if shaping.is_aten else find(first.callee, folder)
    differentiated = [call for call in calls if call.backward or (call.is_differentiated and not shaping.is_aten)]
    gradients = [name for name in shaping.inputs if any(name in call.trained for call in differentiated)]
    probed = probe(shaping, gradients, inside)
    backward = sorted({name for call in calls for name in call.backward})
    # With no reference of its own, a case would only repeat the findings of its backward operators' cases.
    is_repeat = backward and not shaping.is_aten and probed.truth is not Truth.STEPS
    unchecked = bool(gradients) and not is_repeat and (found.is_absent_backward or not probed.has_gradients)
    gradients = [] if is_repeat or unchecked else gradients
    examples, inplace = shaping.examples(), [name for name in updated if name in shaping.inputs]
    erratic = aten.erratic_results(first, gradients) if shaping.is_aten else []
    code = {"target": found.code} | ({"reference": _reference(found, probed)} if probed.truth else {})
    keys = {
        "description": _description(first, probed, backward if gradients else [], unchecked=unchecked),
        "params": shaping.params(),
        "let": {name: spelled_product(each) for name, each in shaping.sizes.products.items()},
        "where": shaping.conditions(),
        "inputs": {name: shaping.input(name) for name in shaping.inputs},
        "layout": "contiguous",
        "inplace": inplace,
        **{key: {"expr": _expression(each, shaping, inplace)} for key, each in code.items() if shaping.is_aten},
        "grad": gradients,
        "deterministic": False if erratic is True else dict.fromkeys(erratic or (), False),
        "requires": "cuda" if probed.needs_a_gpu else None,
        "keep": shaping.kept if shaping.draws else None,
        **({"guessed": True} if shaping.draws else {"draw": False}),
    }
    functions = {} if shaping.is_aten else {key: _function(each, shaping, inplace) for key, each in code.items()}
    return Draft({key: value for key, value in keys.items() if value or value is False}, examples, functions, found)


def _torchs(call: Call) -> str:
    op = call.callee.function
    return "F.scaled_dot_product_attention" if op is aten.ATTENTION else f"torch.ops.{op}"


def _reference(found: Found, probed: Probed) -> str:
    if probed.truth is Truth.WIDE:
        return found.code
    is_torchs = found.code.startswith("torch.ops.aten.")
    return f"torch._decomp.decomposition_table[{found.code}]" if is_torchs else f"body_of({found.code})"


def _description(call: Call, probed: Probed, backward: Sequence[str], *, unchecked: bool) -> str:
    if probed.truth is None:
        sentences = [f"It has no reference, as {probed.why_not}. Every other check runs."]
    else:
        own = "own steps" if probed.truth is Truth.STEPS else "own result"
        sentences = [f"The reference is the operator's {own} in float64."]
    if call.callee.sort is Sort.LAUNCH:
        sentences.append("Its launcher could not be called again, so only the sizes that were seen run.")
    if backward:
        sentences.append(f"Its gradients run {', '.join(backward)}.")
    return " ".join([*sentences, *["Its gradients are not checked: they have no reference."] * unchecked])


def _expression(code: str, shaping: Shaping, inplace: Sequence[str]) -> str:
    """A reference returns what it updates, after its own results."""
    first = shaping.first
    call = f"{code}({', '.join(first.spelled(shaping.words()))})"
    if aten.has_private_results(first):
        return f"({call}[0], {', '.join(inplace)})" if inplace else f"{call}[0]"
    returns = first.callee.function._schema.returns if inplace else []
    if not inplace or sum(each.alias_info is not None for each in returns) == len(returns) == len(inplace):
        return call
    return f"({call}, {', '.join(inplace)})" + ("" if returns else "[1:]")


def _function(code: str, shaping: Shaping, inplace: Sequence[str]) -> list[str]:
    first, lines = shaping.first, []
    for name in shaping.outputs:
        shape, dtype = ", ".join(map(str, shaping.sizes.axes[name])), first.tensors[name].dtype.as_torch
        lines.append(f"{name} = torch.empty([{shape}], dtype={dtype}, device={shaping.inputs[0]}.device)")
    arguments = first.spelled(shaping.words())
    if first.callee.sort is Sort.LAUNCH and first.callee.function.kernel is None:
        code = f"{code}[{arguments.pop(0)}]"
    elif first.callee.sort is Sort.LAUNCH:
        arguments.insert(0, repr(first.callee.function.kernel))
    call, written = f"{code}({', '.join(arguments)})", [*shaping.outputs, *inplace]
    if first.callee.sort is Sort.LAUNCH:
        lines += [call, f"return {', '.join(written)}"]
    elif first.callee.sort is Sort.CUSTOM_OP and not written:
        lines.append(f"return {call}")
    else:
        lines.append(f"return results({', '.join([call, *written])})")
    used = set(re.findall(r"(?<![\w.])\w+", "\n".join(lines)))
    params = [name for name in (*shaping.sizes.seen, *shaping.choices) if name in used]
    return [", ".join([*shaping.inputs, *params]), *lines]
