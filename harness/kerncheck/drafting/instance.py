"""Chooses a kernel's template arguments, and lists the pointers and scalars that a launch must then give."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

from kerncheck.drafting import naming
from kerncheck.drafting.declarations import CudaFunction, Declarations, split
from kerncheck.drafting.draft import free_name, scalar
from kerncheck.drafting.launchers import instantiations, launched_types, launched_values
from kerncheck.drafting.signature import CppType, TemplateParameter, TypeReader, Variable, template_parameters
from kerncheck.dtypes import DType
from kerncheck.mutation.tokens import TokenList

_BOTH = "AT_DISPATCH_REDUCED_FLOATING_TYPES"
_HALF = "AT_DISPATCH_FLOATING_TYPES_AND_HALF"
_MENTIONS = {
    "float16": {"half", "__half", "Half", "half2", "__half2", "kHalf", "kFloat16", _HALF, _BOTH},
    "bfloat16": {"__nv_bfloat16", "nv_bfloat16", "BFloat16", "__nv_bfloat162", "kBFloat16", _BOTH},
}
_USUAL = {"block": "128", "threads": "128", "tile": "32", "dim": "64", "warps": "4"}


@dataclass
class TemplateParam:
    """A param that stands in the kernel's name."""

    name: str
    values: list[str]
    guess: str = ""
    is_enum: bool = False  # its values are text, so no size can be worked out from it


@dataclass
class Instance:
    kernel: CudaFunction
    reader: TypeReader
    arguments: list[TemplateParam | str] = field(default_factory=list)  # text names a function or a struct
    guess: str = ""
    is_overloaded: bool = False

    @property
    def choices(self) -> list[TemplateParam]:
        return [each for each in self.arguments if isinstance(each, TemplateParam)]

    @property
    def name(self) -> str:
        """The kernel's name for the case, with `{param}` in it."""
        kernel = self.kernel
        written = [each if isinstance(each, str) else f"{{{each.name}}}" for each in self.arguments]
        name = kernel.name + (f"<{', '.join(written)}>" if kernel.template else "")
        if not self.is_overloaded:
            return name
        names = (each.name for each in template_parameters(kernel.code, kernel.template))
        meanings = dict(zip(names, written, strict=True)) | {"__grid_constant__": "", "__restrict__": ""}
        parameters = (
            " ".join(filter(None, (meanings.get(kernel.code[at].text, kernel.code[at].text) for at in part)))
            for part in split(kernel.code, kernel.parameters)
        )
        return f"{name}({', '.join(each.partition(' = ')[0].replace(' *', '*') for each in parameters)})"


def overloads(functions: Iterable[CudaFunction], name: str) -> list[CudaFunction]:
    """The kernels of this name. Of those with the same parameters, as in two branches of an `#if`, only the last."""
    named = (each for each in functions if each.is_kernel and each.name == name)
    return list({tuple(each.code[at].text for at in each.parameters): each for each in named}.values())


def instance_of(kernel: CudaFunction, found: Declarations, narrow_types: Collection[str] = ()) -> Instance:
    """Chooses the template arguments. `narrow_types` are the 16-bit types whose headers the file includes."""
    types: dict[str, CppType] = {}
    values: dict[str, str] = {}
    instance = Instance(kernel, TypeReader(found, types, values))
    instance.is_overloaded = len(overloads(found.functions, kernel.name)) > 1
    outside = TypeReader(found, {}, {})
    written = list(instantiations(found, kernel.short_name))
    mentioned = {token.text for code in found.files for token in code.tokens}
    floats = ["float32", *(name for name, words in _MENTIONS.items() if words & mentioned or name in narrow_types)]
    for position, parameter in enumerate(template_parameters(kernel.code, kernel.template)):
        uses = [(code, spans[position]) for code, spans in written if position < len(spans)]
        taken = [choice.name for choice in instance.choices]
        argument: TemplateParam | str
        if parameter.is_type:
            seen = [*(outside.type(*use) for use in uses), *launched_types(kernel, outside, position)]
            seen = seen or ([instance.reader.type(kernel.code, parameter.default)] if parameter.default else [])
            argument, types[parameter.name] = _type(parameter, seen, floats, instance)
        elif parameter.kind == "function":
            argument = _function(parameter, position, written, instance)
        elif parameter.kind in found.enumerators:
            argument = _enumerator(parameter, free_name(parameter.name, taken), uses, kernel.code, found)
        else:
            constants = list(launched_values(kernel, outside, position))
            constants = constants or [value for use in uses if (value := outside.value(*use))]
            default = instance.reader.value(kernel.code, parameter.default) if parameter.default else None
            argument = _value(parameter, free_name(parameter.name, taken), constants or ([default] if default else []))
            values[parameter.name] = argument.name
        instance.arguments.append(argument)
    return instance


def _type(
    parameter: TemplateParameter, seen: list[CppType], floats: list[str], instance: Instance
) -> tuple[TemplateParam | str, CppType]:
    taken = [choice.name for choice in instance.choices]
    words = naming.words(parameter.name)
    if own := next((each for each in seen if each.members is not None or each.lanes > 1), None):
        return own.spelling, own
    if copied := next((each for each in seen if each.dtype in taken), None):
        return f"{{{copied.dtype}}}", copied
    dtypes = [each.dtype for each in seen if each.dtype]
    guess = "the source names no type for it"
    if dtypes:
        guess = ""
    elif words & {"index", "idx", "int", "i", "offset", "id"}:
        dtypes = ["int32", "int64"]
    elif words & {"acc", "accum", "accumulator", "compute", "accscalar", "opmath"}:
        dtypes = ["float32"]
    elif "dtype" in taken:
        instance.guess = f"{parameter.name} is taken to be the same type as the first"
        return "{dtype}", CppType(parameter.name, "dtype")
    else:
        dtypes = floats
    is_main = "dtype" not in taken and DType(dtypes[0]).is_floating and "acc" not in "".join(words)
    name = free_name("dtype" if is_main else f"{parameter.name.removesuffix('_t').lower()}_dtype", taken)
    return TemplateParam(name, list(dict.fromkeys(dtypes)), guess), CppType(parameter.name, name)


def _function(
    parameter: TemplateParameter, position: int, written: list[tuple[TokenList, list[range]]], instance: Instance
) -> str:
    """The function that the first use names, with the case's params in place of that use's earlier arguments."""
    for code, spans in (use for use in written if position < len(use[1])):
        earlier = zip(spans, instance.arguments, strict=False)
        params = {
            code[span.start].text: f"{{{each.name}}}" for span, each in earlier if isinstance(each, TemplateParam)
        }
        instance.guess = f"{parameter.name} is as at its first use"
        name = "".join(params.get(text, text) for text in code.texts(spans[position]))
        return name + ">" * (name.count("<") - name.count(">"))  # a closing `>>` is one token
    instance.guess = f"the source names no function for {parameter.name}"
    return parameter.name


def _enumerator(
    parameter: TemplateParameter, name: str, uses: list[tuple[TokenList, range]], code: TokenList, found: Declarations
) -> TemplateParam:
    """The enumerators that the uses name, or else the default. If a use passes on a variable, all of them."""
    members = {member.rpartition("::")[2]: member for member in found.enumerators[parameter.kind]}

    def named(code: TokenList, span: range) -> list[str]:
        texts = code.texts(span)
        if texts and texts[-1] not in members and texts[-1] in found.constants:
            code, span = found.constants[texts[-1]]
        return [members[text] for text in code.texts(span) if text in members]

    seen = [named(*use) for use in uses] or [named(code, parameter.default)]
    if all(seen):
        return TemplateParam(name, list(dict.fromkeys(member for each in seen for member in each)), is_enum=True)
    return TemplateParam(name, list(members.values()), f"any {parameter.kind} may be launched", is_enum=True)


def _value(parameter: TemplateParameter, name: str, seen: list[str]) -> TemplateParam:
    if seen:
        return TemplateParam(name, [value.lower() for value in dict.fromkeys(seen)])
    if parameter.kind == "bool":
        return TemplateParam(name, ["false", "true"], "both instances may be launched on any input")
    usual = next((_USUAL[word] for word in sorted(naming.words(parameter.name)) if word in _USUAL), "4")
    return TemplateParam(name, [usual], "the source gives it no value")


@dataclass(frozen=True)
class ArgumentSlot:
    name: str
    spelled: str  # in the source, with `params.rows` as `params__rows`
    type: CppType
    members: tuple["ArgumentSlot", ...] | None = None  # of a struct

    @property
    def is_tensor(self) -> bool:
        return self.type.pointers == 1

    def leaves(self) -> Iterator["ArgumentSlot"]:
        if self.members is None:
            yield self
        for member in self.members or ():
            yield from member.leaves()

    def argument(self, is_member: bool = False) -> str:
        """Its text in `args`."""
        if self.members is not None:
            return f"{{struct: [{', '.join(each.argument(True) for each in self.members) or '{uint8: 0}'}]}}"
        if self.type.pointers:
            return scalar(self.name) if self.is_tensor else "null"
        return f"{{{self.type.dtype or 'int32'}: {self.name}}}" if is_member else self.name


def slots_of(instance: Instance, taken: Collection[str]) -> list[ArgumentSlot]:
    """A slot for each of the kernel's parameters."""
    code, names = instance.kernel.code, set(taken)
    parts = [part for part in split(code, instance.kernel.parameters) if code.texts(part) != ["void"]]
    return [_slot(each, "", names) for part in parts for each in instance.reader.variables(code, part)]


def _slot(variable: Variable, within: str, names: set[str]) -> ArgumentSlot:
    own, spelled = variable.type, f"{within}__{variable.name}" if within else variable.name
    members = own.members
    if own.lanes > 1:
        members = tuple(Variable(lane, CppType(own.spelling, own.dtype)) for lane in "xyzw"[: own.lanes])
    if members is not None and not own.pointers:
        return ArgumentSlot("", spelled, own, tuple(_slot(member, spelled, names) for member in members))
    is_vague = variable.name.isdecimal() or variable.name in names or variable.name in ("data", "ptr")
    name = free_name("_".join(spelled.split("__")[-2:]) if is_vague else variable.name, names)
    names.add(name)
    return ArgumentSlot(name, spelled, own)
