"""Chooses the template arguments of a launcher or a kernel."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from kerncheck.cxx.tokens import TokenList
from kerncheck.drafting import naming
from kerncheck.drafting.declarations import CudaFunction, Declarations, split
from kerncheck.drafting.draft import Line, free_name, scalar
from kerncheck.drafting.signature import CppType, TemplateParameter, TypeReader, template_parameters
from kerncheck.dtypes import DType

_Use = tuple[TokenList, range]

_USUAL = {"block": "128", "threads": "128", "tile": "32", "dim": "64", "warps": "4"}
_DEEPEST = 4  # templates that pass an argument on
_CLASSES = ("Half", "BFloat16", "half_t", "bfloat16_t")  # a library's own types for a dtype


@dataclass
class TemplateParam:
    """A param that stands in the function's name."""

    name: str
    values: list[str]
    guess: str = ""
    is_text: bool = False

    def line(self) -> Line:
        values = [scalar(value) if self.is_text else value for value in self.values]
        return Line(self.name, f"[{', '.join(values)}]" if values[1:] else values[0], self.guess)


@dataclass
class Instance:
    function: CudaFunction
    reader: TypeReader
    floats: list[str]  # the floating types that its code mentions
    is_overloaded: bool
    written: dict[str, str] = field(default_factory=dict)  # each template argument, with `{param}` in it
    choices: list[TemplateParam] = field(default_factory=list)
    spellings: dict[str, str] = field(default_factory=dict)  # `let` values that name a library's class for a dtype
    guess: str = ""

    @property
    def name(self) -> str:
        """The function's name for the case."""
        function, code = self.function, self.function.code
        name = function.name + (f"<{', '.join(self.written.values())}>" if function.template else "")
        if not self.is_overloaded:
            return name
        meanings = self.written | {"__grid_constant__": "", "__restrict__": ""}
        parameters = (
            " ".join(filter(None, (meanings.get(text, text) for text in code.texts(part)))).partition(" = ")[0]
            for part in split(code, function.parameters)
        )
        return f"{name}({', '.join(parameters)})".replace(" *", "*").replace(" &", "&").replace(" :: ", "::")

    def param(self, wanted: str, values: list[str], guess: str = "", *, is_text: bool = False) -> str:
        """Adds a param, and gives its name."""
        name = free_name(wanted, [*(choice.name for choice in self.choices), *self.spellings])
        self.choices.append(TemplateParam(name, list(dict.fromkeys(values)), guess, is_text))
        return name


def instance_of(function: CudaFunction, found: Declarations, floats: list[str], is_overloaded: bool) -> Instance:
    """Takes the template arguments from the function's uses and instantiations, and else guesses."""
    types: dict[str, CppType] = {}
    instance, outside = Instance(function, TypeReader(found, types), floats, is_overloaded), TypeReader(found, {})
    parameters = template_parameters(function.code, function.template)
    earlier: dict[tuple[CppType, ...], str] = {}
    for position, parameter in enumerate(parameters):
        uses = list(_uses(function, position, found, _DEEPEST))
        if parameter.is_pack or (parameter.default and not parameter.name):
            break
        if parameter.is_type:
            seen = tuple(each for use in uses if (each := outside.type(*use)).dtype or each.members is not None)
            if not seen and parameter.default:
                seen = (instance.reader.type(function.code, parameter.default),)
            if len(set(seen)) > 1 and (twin := earlier.get(seen)):
                written, types[parameter.name] = instance.written[twin], types[twin]
            else:
                written, types[parameter.name] = _type(parameter, seen, instance)
            earlier.setdefault(seen, parameter.name)
        elif parameter.kind == "function":
            written = _function(parameter, uses, instance)
        else:
            written = f"{{{_value(parameter, uses or [(function.code, parameter.default)], instance)}}}"
        instance.written[parameter.name or str(position)] = written
    return instance


def _uses(function: CudaFunction, position: int, found: Declarations, depth: int) -> Iterator[_Use]:
    """What is written for the template parameter at `position`. An argument that a template passes on is followed."""
    for code in found.files:
        for at in (at for at, token in enumerate(code.tokens) if token.text == function.short_name):
            for span in split(code, code.inside(at + 1))[position : position + 1] if code[at + 1].text == "<" else ():
                host = next((each for each in found.functions if each.code is code and at in each.body), None)
                own = [each.name for each in template_parameters(code, host.template)] if host else []
                if not (host and len(span) == 1 and code[span.start].text in own):
                    yield code, span
                elif depth:
                    yield from _uses(host, own.index(code[span.start].text), found, depth - 1)
    name = template_parameters(function.code, function.template)[position].name
    general = split(function.code, function.parameters)
    for other in found.functions:  # as in `template void launch(float*, int);`
        if other.is_instance and other.name == function.name and other.code[other.parameters.start - 2].text[0] != ">":
            pairs = zip(general, split(other.code, other.parameters), strict=False)
            deduced = (part for own, part in pairs if {name, "<"} & {*function.code.texts(own)} == {name})
            for part in list(deduced)[:1]:
                texts = other.code.texts(part)
                end = next((at for at, text in zip(part, texts, strict=True) if text in ("*", "&")), part.stop)
                yield other.code, range(part.start, end)


def _type(parameter: TemplateParameter, seen: tuple[CppType, ...], instance: Instance) -> tuple[str, CppType]:
    taken, words = [choice.name for choice in instance.choices], naming.words(parameter.name)
    if own := next((each for each in seen if each.members is not None or each.lanes > 1), None):
        return own.spelling, own
    dtypes, guess = [each.dtype for each in seen if each.dtype], ""
    if copied := next((each for each in dtypes if each in taken), None):
        return f"{{{copied}}}", CppType(parameter.name, dtype=copied)
    if not dtypes:
        guess = "the source names no type for it"
        if words & {"index", "idx", "int", "i", "offset", "id"}:
            dtypes = ["int32", "int64"]
        elif words & {"acc", "accum", "accumulator", "compute", "accscalar", "opmath"}:
            dtypes = ["float32"]
        elif "dtype" in taken:
            instance.guess = "types that the source does not name are taken to be the same as the first"
            return "{dtype}", CppType(parameter.name, dtype="dtype")
        else:
            dtypes = instance.floats
    is_main = "dtype" not in taken and DType(dtypes[0]).is_floating and "acc" not in "".join(words)
    name = instance.param("dtype" if is_main else f"{parameter.name.removesuffix('_t').lower()}_dtype", dtypes, guess)
    written = name
    if classes := {each.dtype: each.spelling for each in seen if each.spelling.endswith(_CLASSES)}:
        written = free_name(parameter.name, [*taken, name, *instance.spellings])
        branches = (f"'{spelling}' if {name} == {dtype} else " for dtype, spelling in classes.items())
        instance.spellings[written] = "".join(branches) + name
    return f"{{{written}}}", CppType(parameter.name, dtype=name)


def _function(parameter: TemplateParameter, uses: list[_Use], instance: Instance) -> str:
    """The function that the first use names, with the case's type in place of those that only the host code knows."""
    for code, span in uses:
        instance.guess = f"{parameter.name} is as at its first use"
        first = next(iter(instance.written.values()), "float")
        inner = range(next((at for at in span if code[at].text == "<"), span.stop), span.stop)
        name = "".join(first if at in inner and code[at].kind == "word" else code[at].text for at in span)
        return name + ">" * (name.count("<") - name.count(">"))  # a closing `>>` is one token
    instance.guess = f"the source names no function for {parameter.name}"
    return parameter.name


def _value(parameter: TemplateParameter, uses: list[_Use], instance: Instance) -> str:
    """A param with the constants that the uses give. If one gives a variable, an enum or a bool takes every value."""
    seen, name = [instance.reader.constant(*use) for use in uses], parameter.name or "value"
    if members := instance.reader.found.enumerators.get(parameter.kind):
        named = [next((each for each in members if each.endswith(f"::{last}")), "") for last in seen]
        guess = "" if all(named) else f"any {parameter.kind} may be launched"
        return instance.param(name, members if guess else named, guess, is_text=True)
    values = [each for each in seen if each.isdecimal() or each in ("true", "false")]
    if parameter.kind == "bool" and len(values) < len(seen):
        return instance.param(name, ["false", "true"], "both instances may be launched on any input")
    usual = next((_USUAL[word] for word in sorted(naming.words(name)) if word in _USUAL), "4")
    return instance.param(name, values or [usual], "" if values else "the source gives it no value")
