"""Turns the parameters of a launcher or a kernel into a case's params, tensors and `args`."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Literal

from kerncheck.drafting import naming
from kerncheck.drafting.declarations import split
from kerncheck.drafting.draft import NO_SHAPE, Line, free_name, listed, scalar, size_range
from kerncheck.drafting.instance import Instance
from kerncheck.drafting.signature import CppType, Variable
from kerncheck.dtypes import DType

_Role = Literal["input", "output", "inplace", "sum"]  # a sum is an output that atomics build up from zero
_INDEX = r"\[ (?:[^][]|\[[^][]*\])*\]"
_LOAD, _STORE = r"\b(?:\w+_)?load \(", r"\. (?:\w+_)?store \("  # as a class of vectors has them
_CHECKED = {"Float": "float32", "Float32": "float32", "Half": "float16", "Float16": "float16", "BFloat16": "bfloat16"}
_CHECKED |= {"Int": "int32", "Int32": "int32", "Long": "int64", "Int64": "int64", "Bool": "bool", "Byte": "uint8"}


@dataclass(frozen=True)
class _Value:
    """A tensor or a scalar, with its name in the case and in the source."""

    name: str
    spelled: str
    type: CppType


class Arguments:
    """`code` is all that the function reaches, and `host_code` the part that runs on the host, as spaced tokens."""

    def __init__(self, instance: Instance, code: str, host_code: str, mutated: Collection[str]) -> None:
        self._instance, self._code, self._host_code, self._mutated = instance, code, host_code, mutated
        self._taken = {"stream", *(choice.name for choice in instance.choices), *instance.spellings}
        self._tensors: list[_Value] = []
        self._scalars: list[_Value] = []
        self.unknown: list[str] = []  # parameters that a case has no value for
        function = instance.function
        parts = (part for part in split(function.code, function.parameters) if function.code.texts(part) != ["void"])
        parameters = [each for part in parts for each in instance.reader.variables(function.code, part)]
        self._written = [self._argument(each, each.name) for each in parameters]
        integers = [each for each in self._scalars if self._is_integer(each) and not naming.is_stride(each.name)]
        sizes = [each.name for each in integers if naming.is_size(each.name)]
        if not any(each.type.kind == "tensor" for each in self._tensors):
            sizes = sizes or [each.name for each in integers[:1]]
        elif self._tensors:  # torch's tensors bring their own
            sizes = []
        is_one_row = function.is_kernel and len(sizes) == 1 and not naming.counts_all(sizes[0])
        invented = ["rows"] if is_one_row else [] if sizes else ["rows", "cols"]
        self.sizes = [*map(self._name, invented), *sorted(sizes, key=lambda name: not naming.counts_rows(name))]
        self._strides = self._strides_by_tensor()

    @property
    def has_tensors(self) -> bool:
        return bool(self._tensors)

    @property
    def tensor_names(self) -> list[str]:
        return [each.name for each in self._tensors]

    def line(self) -> Line:
        strides = {
            name: f"{tensor}.stride({axis})" for tensor, own in self._strides.items() for axis, name in enumerate(own)
        }
        text = re.sub(r"\0(\w+)\0", lambda name: scalar(strides.get(name[1], name[1])), ", ".join(self._written))
        guesses = [f"what {', '.join(self.unknown)} should be is unknown"] if self.unknown else []
        guesses += ["which dimension each stride is of"] if strides else []
        return Line("args", f"[{text}]", "; ".join(guesses))

    def sections(self) -> dict[str, list[Line]]:
        """All but the target."""
        returned = self._returned()
        roles = {each.name: self._role(each, has_result=bool(returned)) for each in self._tensors}
        changeable = [each.name for each in self._tensors if not each.type.is_const] or self.tensor_names
        changeable.sort(key=naming.is_index)
        if changeable and not returned and all(role == "input" for role, _ in roles.values()):
            roles[changeable[0]] = "inplace", "there must be some result"
        switches = {each.name: self._name(f"has_{each.name}") for each in self._tensors if self._is_optional(each)}
        lines: dict[str, list[Line]] = {"params": [], "let": [], "inputs": [], "outputs": [], "": []}
        for each in (*self._tensors, *returned):
            role, guess = roles.get(each.name, ("output", "it is returned"))
            line = self._tensor(each, role, guess, switches.get(each.name))
            lines["inputs" if role in ("input", "inplace") else "outputs"].append(line)
        for name in self.sizes:
            limits = size_range(name == self.sizes[-1], len(self.sizes))
            lines["params"].append(Line(name, limits, "use the sizes that you ship"))
        for each in self._scalars:
            if self._is_integer(each) and naming.is_stride(each.name):
                if not any(each.name in own for own in self._strides.values()):
                    lines["let"].append(Line(each.name, self.sizes[-1], "a stride, which follows from the shapes"))
            elif each.name not in self.sizes:
                lines["params"].append(self._scalar(each))
        lines["params"] += [Line(name, "[true, false]", f"{of} may be left out") for of, name in switches.items()]
        if "dtype: dtype" in str(lines) and all(choice.name != "dtype" for choice in self._instance.choices):
            lines["params"].append(Line("dtype", listed(self._instance.floats), "the types that the source mentions"))
        lines["params"] += [choice.line() for choice in self._instance.choices]
        lines["let"] += [Line(name, scalar(text)) for name, text in self._instance.spellings.items()]
        if updated := [name for name, (role, _) in roles.items() if role == "inplace"]:
            lines[""].append(Line("inplace", listed(updated)))
        sums = (each for each in self._tensors if roles[each.name][0] == "sum" and not self._is_integer(each))
        if names := ", ".join(each.name for each in sums):
            lines[""].append(Line("deterministic", "false", f"atomics on {names}"))
        return lines

    def _name(self, wanted: str) -> str:
        name = free_name(wanted, self._taken | {"dtype"})
        self._taken.add(name)
        return name

    def _argument(self, variable: Variable, path: str) -> str:
        """Its text in `args`, with each scalar's name between two NULs."""
        own, is_member = variable.type, path != variable.name
        if own.kind == "stream" and not own.pointers:
            return "stream"
        if own.lanes > 1 and not own.pointers:
            lanes = (Variable(lane, CppType(own.spelling, dtype=own.dtype)) for lane in "xyzw"[: own.lanes])
            own = CppType(own.spelling, members=tuple(lanes))
        if own.members is not None and not own.pointers:
            used = [each for each in own.members if re.search(rf"(?:\.|->) {re.escape(each.name)}\b", self._code)]
            members = ((each.name, self._argument(each, f"{path}.{each.name}")) for each in used)
            return f"{{struct: {{{', '.join(f'{name}: {text}' for name, text in members if text)}}}}}"
        is_tensor = own.kind == "tensor" and not own.pointers
        is_pointer = own.pointers == 1 and bool(own.dtype or own.kind == "void" or self._instance.function.is_kernel)
        if not (is_tensor or is_pointer or (not own.pointers and (own.dtype or own.kind in ("enum", "text")))):
            self.unknown.append(path)
            return "" if is_member else "null" if own.pointers or own.is_optional else "{struct: {}}"
        stem = re.sub(r"_?(?:ptr|Ptr)$|^(?:ptr|p|d)_(?=\w\w)", "", variable.name) if is_pointer else variable.name
        is_vague = stem in ("", "data") or stem in self._taken
        value = _Value(self._name(path if is_vague and is_member else stem or "x"), variable.name, own)
        (self._tensors if is_tensor or is_pointer else self._scalars).append(value)
        if not is_pointer and own.kind in ("enum", "text", "char") and self._choices(value):
            quote = {"text": '"', "char": "'"}.get(own.kind, "")
            return f"{{cxx: {scalar(f'{quote}{{{value.name}}}{quote}')}}}"
        return f"\0{value.name}\0"

    def _strides_by_tensor(self) -> dict[str, list[str]]:
        """Those that name their tensor, as `x_batch_stride` and `ldA` do, in order."""
        found: dict[str, list[str]] = {}
        for each in (each for each in self._scalars if self._is_integer(each) and naming.is_stride(each.name)):
            words = naming.words(re.sub("^ld(?=[a-z])", "", each.name))
            owners = (name for name in self.tensor_names if naming.words(name) <= words)
            if owner := max(owners, key=len, default=None):
                found.setdefault(owner, []).append(each.name)
        return found

    def _returned(self) -> list[_Value]:
        """The tensors that it returns, by the names in its last `return`, unless they are its arguments."""
        function = self._instance.function
        declared = function.code.texts(function.returns)
        if not (count := declared.count("Tensor")):
            return []
        body = " ".join(function.code.texts(function.body))
        last = ["", *re.findall(r"\breturn ([^;]*) ;", body)][-1]
        listing = re.fullmatch(r"(?:[^({]*(?:tuple|pair|vector)[^({]*)?[({] (.*) [)}]", last)
        items = re.sub(r"\([^()]*\)", "", listing[1]).split(" , ") if listing else [last]
        names = [item if item.isidentifier() else "out" for item in items]
        names = names if "vector" in declared or len(names) == count else ["out"] * count
        given = {each.spelled for each in self._tensors}
        return [_Value(self._name(name), name, CppType("Tensor", "tensor")) for name in names if name not in given]

    def _role(self, tensor: _Value, has_result: bool) -> tuple[_Role, str]:
        name, own = rf"\b{re.escape(tensor.spelled)}\b", tensor.type
        if own.is_const and own.kind != "tensor":
            return "input", ""
        if re.search(rf"\batomic\w+ \( (?:& )?(?:\w+ (?:\.|->) )?{name}", self._code):
            return "sum", "cleared for the atomics"
        stores = len(re.findall(rf"{name} {_INDEX} = |{_STORE} {name}", self._code))
        uses = len(re.findall(rf"{name} \[|(?:{_STORE}|{_LOAD}) {name}", self._code))
        if re.search(rf"{name} {_INDEX} (?:[-+*/%&|^]|<<|>>)= ", self._code) or 0 < stores < uses:
            return "inplace", "it is read and written"
        if stores:
            return "output", ""
        if naming.is_output(tensor.name, is_doubtful=own.is_const or has_result):
            return "output", "an output, by its name"
        if tensor.spelled in self._mutated:
            return "inplace", "its schema says that it changes"
        if re.search(rf"{self._member_of(tensor)}mutable_data_ptr\b", self._host_code):
            return "inplace", "its pointer is taken as mutable. Move a pure result to `outputs`"
        if own.kind == "tensor" or uses or naming.is_input(tensor.name) or self._is_integer(tensor):
            return "input", "" if own.is_const else "not const, but not seen to be written"
        return "inplace", "not const, so it may be read and written. Move a pure result to `outputs`"

    def _is_optional(self, tensor: _Value) -> bool:
        name = rf"(?:\w+ (?:\.|->) )?{re.escape(tensor.spelled)}"
        tested = rf"(?<![\w.*>] )\b{name} (?:[=!]= (?:nullptr|NULL)\b|\?)|\bif \( (?:! )?{name} \)"
        unasserted = re.sub(r"\b\w*(?:assert|ASSERT|CHECK)\w* \([^;]*;", "", self._code)
        return tensor.type.is_optional or (tensor.type.kind != "tensor" and bool(re.search(tested, unasserted)))

    def _tensor(self, tensor: _Value, role: _Role, guess: str, switch: str | None) -> Line:
        sizes = naming.usual_shape(tensor.name, self.sizes)
        sizes = ["1"] * (len(self._strides.get(tensor.name, ())) - len(sizes)) + sizes
        sizes += [str(tensor.type.lanes)] if tensor.type.lanes > 1 else []
        stated = self._dtype(tensor)
        dtype = stated or ("int64" if naming.is_index(tensor.name) else "dtype")
        text, guesses = f"shape: {listed(sizes)}, dtype: {dtype}", [NO_SHAPE, guess, "" if stated else "the dtype"]
        if role == "sum":
            text += ", init: zeros"
        elif role != "output" and re.fullmatch(r"u?int(16|32|64)", self._first(dtype)):
            text += f", range: {listed(['0', f'{self.sizes[0]} - 1'])}"
            guesses.append("it holds indices")
        text += f", when: {switch}" if switch else ""
        return Line(tensor.name, f"{{{text}}}", "; ".join(filter(None, guesses)))

    def _dtype(self, tensor: _Value) -> str | None:
        """That of its pointer or, for a torch tensor or a `void*`, the one that the code takes it for."""
        if tensor.type.kind == "void":
            cast = (
                rf"(?:_cast <|\() (?:const )?([\w: ]+?) (?:const )?\* (?:> \(|\)) (?:\w+ (?:\.|->) )?{tensor.spelled}\b"
            )
            return next(
                filter(None, (self._instance.reader.named(each).dtype for each in re.findall(cast, self._code))), None
            )
        if tensor.type.kind != "tensor":
            return tensor.type.dtype
        start = self._member_of(tensor)
        pointed = re.findall(rf"{start}(?:\w+_)?data_ptr < (?:const )?([^<>]+) >", self._host_code)
        checked = re.findall(
            rf"CHECK \( {start}(?:scalar_type|dtype) \( \) == (?:\w+ :: )*k?(\w+) [,)]", self._host_code
        )
        dtypes = {self._instance.reader.named(each).dtype for each in pointed} | set(map(_CHECKED.get, checked))
        return dtypes.pop() if len(dtypes) == 1 else None

    def _member_of(self, tensor: _Value) -> str:
        """A pattern for what precedes a torch tensor's method, also under a name that it is copied to."""
        own, unwrapped = re.escape(tensor.spelled), r"(?:\. value \( \) )?"
        copies = re.findall(rf"\b(\w+) = (?:\* )?{own} {unwrapped};", self._host_code)
        return rf"\b(?:{'|'.join([own, *copies])}) {unwrapped}(?:\.|->) "

    def _first(self, dtype: str) -> str:
        return next((choice.values[0] for choice in self._instance.choices if choice.name == dtype), dtype)

    def _is_integer(self, value: _Value) -> bool:
        dtype = DType.parse(self._first(value.type.dtype or ""))
        return dtype is not None and "int" in dtype and (value.type.pointers > 0 or value.type.kind != "char")

    def _choices(self, value: _Value) -> list[str]:
        """The values that the host code compares it with or, for an enum, all."""
        if value.type.kind == "enum":
            return self._instance.reader.found.enumerators.get(value.type.spelling, [])
        literal = {"text": r'"(\w+)"', "char": r"'([A-Za-z])'"}.get(value.type.kind, r"(\d+)\b")
        name = rf"\b{re.escape(value.spelled)}"
        found: Iterable[str] = re.findall(rf"{name} == {literal}", self._host_code)
        if switch := re.search(rf"switch \( {name} \) (.*?)(?:\bswitch\b|\bdefault\b|$)", self._host_code):
            found = [*found, *re.findall(rf"case {literal}", switch[1])]
        return list(dict.fromkeys(found)) or (["auto"] if value.type.kind == "text" else [])

    def _scalar(self, value: _Value) -> Line:
        dtype = DType.parse(self._first(value.type.dtype or ""))
        if dtype is DType.BOOL:
            return Line(value.name, "[false, true]", "either setting suits these tensors")
        if dtype and dtype.is_floating:
            return Line(value.name, naming.usual_float(value.name) or "0.5", "a usual value")
        if (choices := self._choices(value)) and (choices[1:] or value.type.kind in ("enum", "text", "char")):
            texts = (f"!!str {each}" if value.type.kind in ("text", "char") else scalar(each) for each in choices)
            return Line(value.name, f"[{', '.join(texts)}]", "the values that the source names")
        if "bits" in naming.words(value.name):
            return Line(value.name, "[8, 4]", "usual widths")
        if value.type.kind == "enum" or naming.words(value.name) & {"offset", "start", "padding", "pad"}:
            return Line(value.name, "0", "its meaning is unknown")
        return Line(value.name, "{min: 1, max: 4}", "its meaning is unknown")
