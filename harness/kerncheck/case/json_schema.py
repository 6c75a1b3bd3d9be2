"""The case format as a JSON Schema, for editors. It knows keys and kinds of value; the loader checks the rest.

An editor reads plain YAML, in which `1e-5` may be text and `{grid: cdiv(n, 32)}` has the key `32)`. Both are allowed.
"""

import json
from collections.abc import Iterable, Mapping
from typing import Any, get_args

from kerncheck.case.model import FORMAT
from kerncheck.case.project import DEFAULT_ARCHS
from kerncheck.case.tensors import Layout, Regime
from kerncheck.compile.kernel import Compiler
from kerncheck.dtypes import DType
from kerncheck.kinds import Kind

Schema = dict[str, Any]

_VALUE: Schema = {"type": ["string", "number", "boolean", "null"]}
_TEXT: Schema = {"type": ["string", "number"]}
_NUMBER: Schema = {"type": ["number", "string"]}
_FLAG: Schema = {"type": "boolean"}
_DTYPE: Schema = {"type": "string", "examples": list(DType)}
_AFTER_A_COMMA = r"^[0-9]|[()\[\] ]"


def schema_text() -> str:
    return json.dumps(case_schema(), indent=2) + "\n"


def case_schema() -> Schema:
    case = _record(_case_keys(), "target")
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A kerncheck case",
        **case,
        "patternProperties": {"^x-": {"description": "Ignored: a place to define anchors."}},
        "definitions": _definitions(),
    }


def _record(keys: Mapping[str, tuple[Schema, str]], *required: str) -> Schema:
    properties = {key: {"description": text, **_wrapped(value)} for key, (value, text) in keys.items()}
    record = {"type": "object", "properties": properties, "additionalProperties": False}
    record["patternProperties"] = {_AFTER_A_COMMA: {"type": "null"}}
    return record | ({"required": list(required)} if required else {})


def _wrapped(value: Schema) -> Schema:
    """Draft 7 ignores whatever stands beside a `$ref`."""
    return {"allOf": [value]} if "$ref" in value else value


def _ref(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}


def _either(*choices: Schema) -> Schema:
    return {"anyOf": list(choices)}


def _some(item: Schema) -> Schema:
    """A list, or one item alone."""
    return _either(item, {"type": "array", "items": item})


def _named(value: Schema) -> Schema:
    return {"type": ["object", "null"], "additionalProperties": value}


def _word(choices: Iterable[str]) -> Schema:
    return {"enum": list(choices)}


def _case_keys() -> dict[str, tuple[Schema, str]]:
    names, by_output = _some({"type": "string"}), " For all outputs, or by name."
    tolerance = _either(_ref("tolerance"), _named(_ref("tolerance")))
    return {
        "format": ({"enum": [FORMAT]}, "The version of the case format."),
        "name": (_TEXT, "Identifies the case in results. Default: the file's stem."),
        "description": (_TEXT, "Free text, shown in the report."),
        "params": (_named(_either(_some(_VALUE), _ref("range"))), "What is drawn: constants, choices and ranges."),
        "let": (_named(_VALUE), "Values that follow from the params, in order."),
        "where": (_some(_VALUE), "Conditions that the params must meet."),
        "inputs": (_named(_ref("input")), "The tensors that the target reads."),
        "layout": (_some(_word(Layout)), "The layouts of every input that names none of its own."),
        "outputs": (_named(_ref("buffer")), "The results. A CUDA target needs these, or `inplace`."),
        "workspace": (_named(_ref("buffer")), "Scratch buffers of a CUDA target: guarded, and not compared."),
        "inplace": (names, "Inputs whose new values are results. The reference returns them, after the outputs."),
        "destroys": (names, "Inputs, outputs and upstream gradients that the target may overwrite with anything."),
        "reuses": (names, "Results that are valid only until the next call."),
        "target": (_ref("target"), "The code under test."),
        "reference": (_ref("reference"), "What the target should compute. Without it, no value is checked."),
        "given": (names, "Outputs that the target chooses, such as a dropout mask. The reference receives them."),
        "grad": (names, 'Inputs whose gradients are checked too, as `grad_x`. "*" is a module\'s parameters alone.'),
        "grad_range": (_ref("bounds"), "[low, high] for the upstream gradients."),
        "absent": (_either(names, _named(_VALUE)), "Gradients that must be None: a list, or a condition for each."),
        "same_bits_as": (_ref("target"), "Another target, which must give identical bits."),
        "batch": (
            {"type": "string"},
            "The param that counts independent rows, whose bits must be the same in any batch.",
        ),
        "precision": (
            _either(_DTYPE | {"examples": [*_DTYPE["examples"], "tf32", "exact"]}, _named({"type": "string"})),
            "The narrowest type for intermediate values: a dtype, `tf32` or `exact`." + by_output,
        ),
        "tolerance": (tolerance, "Replaces the bound that kerncheck derives." + by_output),
        "deterministic": (_either(_FLAG, _named(_FLAG)), "`false` if bits may vary between runs." + by_output),
        "rejects": (_VALUE, "A condition under which the target must raise."),
        "examples": (_some(_ref("example")), "Examples that always run, before any that are drawn."),
        "draw": (_FLAG, "`false` runs the listed examples alone."),
        "archs": (_some(_TEXT) | {"default": list(DEFAULT_ARCHS)}, "Architectures for the launch audit."),
        "requires": (names, "Module names, or `cuda` for a GPU. The case is skipped where one is absent."),
        "known": (_some(_ref("known")), "Accepted findings. They are listed, and do not fail the run."),
        "faults": (_named(_ref("fault")), "Bugs that `kerncheck faults` puts back, and that this case must catch."),
        "project_defaults": (_FLAG, "`false` ignores the archs, compiler and options in pyproject.toml."),
    }


def _definitions() -> dict[str, Schema]:
    return {**_tensors(), **_targets(), **_expectations()}


def _tensors() -> dict[str, Schema]:
    common = {
        "shape": (_some(_VALUE), "A list of sizes, as expressions. [] has no dimensions."),
        "dtype": (_DTYPE, "A dtype, or a param that holds one. Default: float32."),
        "when": (_VALUE, "Where this is false, the target gets a null pointer or None."),
    }
    ends = {"min": (_NUMBER, "The least value."), "max": (_NUMBER, "The greatest value.")}
    steps = {
        "multiple_of": (_NUMBER, "Only multiples of this."),
        "also": (_some(_NUMBER), "Values that are always tried."),
    }
    drawn = {
        "range": (_ref("bounds"), "[low, high]: no value lies outside. Integers otherwise span their type."),
        "values": (_some(_word(Regime)), "The regimes to draw from. Default: all but `extreme` and `special`."),
        "layout": (_some(_word(Layout)), "Default: contiguous for a CUDA target, and all that apply for others."),
        "from": (_TEXT, "A torch expression over earlier inputs and params, in place of `shape`."),
    }
    example = {
        "params": ({}, "The params, where one of their names is also a key here."),
        "data": ({}, "The inputs' data, where one of their names is also a key here."),
        "seed": ({}, "Fixes the values that are drawn."),
        "values": ({}, "A regime for all inputs, or by name."),
        "layout": ({}, "A layout for all inputs, or by name."),
        "requires": ({}, "`cuda` leaves this example out where there is no GPU."),
        "digests": (_either(_ref("digests"), _some(_VALUE)), "The bits that this example must give."),
    }
    digests = {
        "backend": (_word(["cpu", "cuda"]), "The back end on which they hold."),
        "arch": (_TEXT, "The architecture on which they hold."),
        "device": (_TEXT, "The device on which they hold, if that matters."),
        "inputs": (_TEXT, "The digest of the inputs, as in results.json."),
        "outputs": (_named(_TEXT), "The digest of each output."),
    }
    return {
        "digests": _record(digests, "backend", "arch", "inputs", "outputs"),
        "range": _record(ends | steps, "min", "max"),
        "bounds": _either(_some(_VALUE), _record(ends, "min", "max")),
        "input": _record(common | drawn),
        "buffer": _record(
            common | {"init": (_word(["zeros"]), "Clears the buffer. It is otherwise poisoned.")}, "shape"
        ),
        "example": _record(example) | {"additionalProperties": {"description": "A param's value, or an input's data."}},
    }


def _targets() -> dict[str, Schema]:
    python = {
        "python": ({"type": "string"}, "A function: `file.py:name` or `module:name`. It gets the names that it takes."),
        "expr": (_TEXT, "An expression over torch, F, math, the inputs and the params."),
    }
    launch = {
        "kernel": ({"type": "string"}, "Its C++ name. `{name}` is replaced by that param, as C++ spells it."),
        "grid": (_some(_VALUE), "One to three sizes."),
        "block": (_some(_VALUE), "One to three sizes."),
        "shared": (_VALUE, "Bytes of dynamic shared memory. Default: 0."),
        "cooperative": (_FLAG, "`true` makes a cooperative launch."),
        "args": (_some(_either(_VALUE, _ref("struct"))), "Tensors, expressions, null and structs."),
        "when": (_VALUE, "The launch is left out where this is false."),
    }
    files = {
        "cuda": (_TEXT, "A CUDA source file. Paths start at this file's folder."),
        "ptx": (_TEXT, "A PTX file."),
        "cubin": (_TEXT, "A cubin file, which runs only on a GPU."),
    }
    building = {
        "compiler": (_word(get_args(Compiler)), "`auto` tries NVRTC, then nvcc."),
        "options": (_some(_TEXT), "Compiler options, as for nvcc."),
        "launches": (_some(_ref("launch")), "Launches, in order. The keys of a single one may stand here instead."),
    }
    member = _either(_VALUE, _ref("struct"), {"type": "object", "additionalProperties": _some(_VALUE)})
    return {
        "target": _record(files | python | building | launch) | _one_of(*files, *python),
        "reference": _record(python) | _one_of(*python),
        "launch": _record(launch, "kernel", "grid", "block"),
        "struct": _record(
            {
                "struct": (
                    {"type": "array", "items": member},
                    "In C layout: [x, {int32: rows}, {pointer: [y], length: 4}].",
                )
            },
            "struct",
        ),
    }


def _one_of(*keys: str) -> Schema:
    return {"oneOf": [{"required": [key]} for key in keys]}


def _expectations() -> dict[str, Schema]:
    tolerance = {
        "atol": (_NUMBER, "The absolute error allowed."),
        "rtol": (_NUMBER, "The relative error allowed."),
        "ulps": (_NUMBER, "The error allowed, in units in the last place. It excludes the other two."),
    }
    known = {
        "kind": (_word(Kind), "The kind of finding."),
        "output": (_TEXT, "Only findings in this output."),
        "when": (_VALUE, "Only where this condition holds."),
        "backend": (_word(["cpu", "cuda"]), "Only on this back end."),
        "layout": (_some(_word(Layout)), "Only where an input or upstream gradient has one of these layouts."),
        "values": (_some(_word(Regime)), "Only where an input or upstream gradient has one of these regimes."),
        "reason": (_TEXT, "Why it is accepted."),
    }
    fault = {
        "description": (_TEXT, "What goes wrong."),
        "expect": (_some(_word(Kind)), "The finding that it must cause. Any one of a list will do."),
        "edits": (_some(_ref("edit")), "The changes that put the bug back, in a copy."),
    }
    edit = {
        "file": (_TEXT, "A source file that the case loads."),
        "replace": (_VALUE, "Text that occurs there exactly once."),
        "with": (_VALUE, "What takes its place."),
    }
    return {
        "tolerance": _record(tolerance),
        "known": _record(known, "kind", "reason"),
        "fault": _record(fault, "expect", "edits"),
        "edit": _record(edit, "file", "replace", "with"),
    }
