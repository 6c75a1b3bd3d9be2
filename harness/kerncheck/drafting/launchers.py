"""Which host functions launch kernels, and what each of them reaches."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache

from kerncheck.drafting.declarations import CudaFunction, Declarations, split

_LAUNCH = re.compile(r"<<<|\bcu(?:da)?Launch\w*Kernel")
_BINDING = re.compile(r'\b(?:def|impl) \( "(?:\w+::)?(\w+)([^;]*);')
_MUTATED = re.compile(r"Tensor(?:!|\([^()]*![^()]*\))\??[\s\"]*(\w+)")


class CallGraph:
    """Names lead to the functions, macros and structs that have them, whatever their namespace."""

    def __init__(self, found: Declarations) -> None:
        self.functions: defaultdict[str, list[CudaFunction]] = defaultdict(list)
        self._found = found
        self._texts: defaultdict[str, list[str]] = defaultdict(list)
        self._mentions: defaultdict[str, set[str]] = defaultdict(set)
        for function in found.functions:
            self.functions[function.short_name].append(function)
            self._add(function.short_name, _text(function), _parameter_names(function))
        for name, record in found.records.items():
            self._add(name, " ".join(record.code.texts(record.body)))
        for macro in found.macros:
            self._add(macro.name, " ".join(each.text for each in macro.body.tokens), macro.parameters or ())
        self._launching = {each.short_name for each in found.functions if each.is_kernel}
        self._launching |= {name for name, texts in self._texts.items() if any(map(_LAUNCH.search, texts))}
        self.reached = cache(self._reached)
        self.bound: dict[str, str] = {}  # functions, by the names that Python has for them
        self.mutated: defaultdict[str, set[str]] = defaultdict(set)  # what an op's schema marks with `!`
        for name, rest in _BINDING.findall(" ".join(_text(each) for each in found.functions if _is_macro(each))):
            self.mutated[name].update(_MUTATED.findall(rest))
            words = re.findall(r"\w+", re.sub(r'^[^"]*"|"[^"]*"', "", rest))
            if function_name := next((word for word in words if word in self.functions), None):
                self.bound[name] = function_name

    def _add(self, name: str, text: str, hidden: Iterable[str] = ()) -> None:
        self._texts[name].append(text)
        self._mentions[name] |= set(re.findall(r"(?<!\. )(?<!-> )\b\w+", re.sub(r'"[^"]*"', "", text))) - {*hidden}

    def _reached(self, name: str) -> list[str]:
        """The name and all that it leads to, nearest first."""
        found = [name]
        for each in found:
            found += sorted((self._mentions.get(each, set()) & self._texts.keys()).difference(found))
        return found

    def code(self, function: CudaFunction, *, on_host: bool = False) -> str:
        """The tokens of all that the function reaches, with a space between each two."""
        names = (name for name in self.reached(function.short_name) if name not in self._found.records or not on_host)
        hosted = (name for name in names if not on_host or all(each.is_host for each in self.functions.get(name, ())))
        return " ; ".join(text for name in hosted for text in self._texts[name])

    def own_code(self, function: CudaFunction) -> str:
        """The function, the host code that it calls in its own file, and their macros: not a library's insides."""
        own = {each.short_name for each in self._found.functions if each.file == function.file and each.is_host}
        own |= {macro.name for macro in self._found.macros}
        names = [function.short_name]
        for name in names:
            names += sorted((self._mentions[name] & own).difference(names))
        return " ; ".join(text for name in names for text in self._texts[name])

    def undefined(self, name: str) -> list[str]:
        """The host functions that it reaches and that are only declared."""
        reached = (self.functions.get(each) for each in self.reached(name))
        return [own[0].short_name for own in reached if own and not any(each.is_defined for each in own)]

    def overloads(self, name: str) -> list[CudaFunction]:
        """The functions of this full name. Of those with the same parameters, as in two branches of an `#if`, one."""
        named = [each for each in self.functions.get(name.rpartition("::")[2], ()) if each.name == name]
        general = [each for each in named if not each.is_instance]
        own = [each for each in general if each.is_defined] or general[-1:]
        return list({tuple(each.code.texts(each.parameters)): each for each in own}.values())

    def is_launcher(self, function: CudaFunction) -> bool:
        owner = function.name.split("::")[-2:-1]
        if not function.is_host or _is_macro(function) or function.name == "main" or {*owner} & {*self._found.records}:
            return False
        return not self._launching.isdisjoint(self.reached(function.short_name))

    def entry_points(
        self, launchers: list[CudaFunction], is_clear: Callable[[CudaFunction], bool]
    ) -> list[CudaFunction]:
        """Those that are bound, declared in a header, or called by none of the others.

        One whose parameters are not `is_clear` gives way to the launchers that it calls, if theirs are.
        """

        def calls(caller: CudaFunction, callee: CudaFunction) -> bool:
            return callee.short_name in self.reached(caller.short_name)[1:]

        def outermost(functions: list[CudaFunction]) -> list[CudaFunction]:
            return [each for each in functions if not any(calls(by, each) and not calls(each, by) for by in functions)]

        roots = outermost(launchers)
        chosen: list[CudaFunction] = []
        for root in launchers:
            is_declared = any(each.file != root.file for each in self.functions[root.short_name] if not each.is_defined)
            if root in roots or is_declared or root.short_name in self.bound.values():
                inner = [each for each in launchers if calls(root, each) and is_clear(each)]
                chosen += [root] if is_clear(root) or not inner else outermost(inner)
        return list(dict.fromkeys(chosen))


def _text(function: CudaFunction) -> str:
    return " ".join(function.code.texts(function.body))


def _parameter_names(function: CudaFunction) -> list[str]:
    return [function.code[part.stop - 1].text for part in split(function.code, function.parameters) if len(part) > 1]


def _is_macro(function: CudaFunction) -> bool:
    """Whether it is a block such as `PYBIND11_MODULE(name, m) { ... }`, which has no return type."""
    return function.short_name.isupper() and "_" in function.short_name
