"""Drafts a case for each launcher of a CUDA file, and for each kernel that has none."""

import re
from functools import cache
from itertools import chain, count
from pathlib import Path

from kerncheck.case.expressions import Value, fill
from kerncheck.case.loader import load_text
from kerncheck.case.model import BadCase, Case, Choices, CudaTarget
from kerncheck.case.project import relative_path
from kerncheck.compile import includes
from kerncheck.compile.build import build
from kerncheck.drafting.arguments import Arguments
from kerncheck.drafting.declarations import CudaFunction, Declarations, scan
from kerncheck.drafting.draft import Draft, Line, listed, render, scalar
from kerncheck.drafting.instance import Instance, instance_of
from kerncheck.drafting.launchers import CallGraph
from kerncheck.drafting.sources import Sources
from kerncheck.errors import CompileError, KerncheckError, SetupError, display_path, suggestion
from kerncheck.examples.instantiations import Instantiations

MOST_BYTES = 8 << 20

_ARCH = "sm_90"  # the CPU back end's, so that a first run there finds these builds in the cache
_MOST_DRAFTS = 32
_MOST_ROUNDS = 3  # of looking for the files that define what the others declare
_QUICK_TO_COMPILE = 1 << 19  # characters of source and headers
_MOST_LAUNCHERS_COMPILED = 4  # each takes a build of the whole file
_BLOCK = 256

_BOTH = "DISPATCH_REDUCED_FLOATING_TYPES"
_MENTIONS = {
    "float16": re.compile(rf"\b(?:(?:__)?half2?|k?Half|kFloat16|cuda_fp16|\w+_AND_HALF|AT_{_BOTH})\b"),
    "bfloat16": re.compile(rf"\b(?:(?:__)?nv_bfloat162?|k?BFloat16|cuda_bf16|AT_{_BOTH})\b"),
}


def draft_cuda(file: Path, wanted: str | None, path: Path) -> list[Draft]:
    """Drafts the cases of the `wanted` launcher or kernel, or of all, to be saved at `path`."""
    if wanted and "<" in wanted:
        bare = wanted.partition("<")[0]
        raise SetupError(f"--kernel takes a name alone, such as {bare}. Set its arguments in the draft")
    drafter = Drafter(Sources(file, path.absolute().parent), wanted and wanted.strip().removeprefix("::"))
    drafts: list[Draft] = []
    for function in drafter.chosen():
        draft = drafter.checked_draft(function, path)
        full = function.name.replace("::", "-")
        names = chain((draft.name, full), (f"{full}-{number}" for number in count(2)))
        draft.name = next(name for name in names if all(name != other.name for other in drafts))
        drafts.append(draft)
    return drafts


class Drafter:
    """Reads a file, and those that define what it only declares."""

    def __init__(self, sources: Sources, wanted: str | None) -> None:
        self._sources, self._wanted, self._shown = sources, wanted, display_path(sources.main)
        self._launchers_compiled = 0
        self._scan()
        for _ in range(_MOST_ROUNDS):
            last = (wanted or "").rpartition("::")[2]
            starts = [self._graph.bound.get(last, last)] if wanted else self._own_names()
            if not sources.add_definitions({name for start in starts for name in self._graph.undefined(start)}):
                break
            self._scan()
        self._instance = cache(self._instance_of)

    def _scan(self) -> None:
        self._found: Declarations = scan(self._sources.texts)
        self._graph = CallGraph(self._found)

    def _own_names(self) -> list[str]:
        own = (each.short_name for each in self._found.functions if each.file == self._sources.main)
        return [*own, *self._graph.bound.values()]

    def chosen(self) -> list[CudaFunction]:
        """With no name, the file's own entry points and the kernels that they do not reach, or else its headers'."""
        graph = self._graph
        every = [
            each for name in dict.fromkeys(f.name for f in self._found.functions) for each in graph.overloads(name)
        ]
        every = [each for each in every if (each.is_kernel and each.is_defined) or graph.is_launcher(each)]
        if self._wanted is not None:
            named = self._named(self._wanted, every)
            hosts = [each for each in every if each.is_host and named[0].short_name in graph.reached(each.short_name)]
            return (self._entry_points(hosts) if named[0].is_kernel else []) or named
        if not every:
            cause = "A function whose name a macro pastes together, or that lies in a file not found, is not seen"
            raise SetupError(f"{self._shown} defines no __global__ function and no launcher of one. {cause}")
        names = set(self._own_names())
        own = [each for each in every if each.short_name in names] or every
        launchers = self._entry_points([each for each in own if each.is_host])
        reached = {name for each in launchers for name in graph.reached(each.short_name)}
        chosen = [*launchers, *(each for each in own if each.is_kernel and each.short_name not in reached)]
        chosen = chosen or [each for each in every if each.is_kernel] or own
        if len(chosen) > _MOST_DRAFTS:
            limit = f"{len(chosen)} launchers and kernels, over the limit of {_MOST_DRAFTS}"
            raise SetupError(f"{self._shown} has {limit}. Name one with --kernel")
        return chosen

    def _named(self, name: str, every: list[CudaFunction]) -> list[CudaFunction]:
        names = list(dict.fromkeys(each.name for each in every))
        matches = [name] if name in names else [each for each in names if each.endswith(f"::{name}")]
        matches = matches or [each.name for each in every if each.short_name == self._graph.bound.get(name)][:1]
        if len(matches) > 1:
            raise SetupError(f"{self._shown} has several functions named {name!r}. Give one of {', '.join(matches)}")
        if matches:
            return [each for each in every if each.name == matches[0]]
        if known := self._graph.functions.get(name.rpartition("::")[2]):
            if lacking := self._graph.undefined(known[0].short_name):
                raise SetupError(f"{self._shown}: no .cu or .cpp file near it defines {lacking[0]}. Name that file")
            if known[0].is_host and known[0].name == name:
                return known[:1]  # the user knows better what it launches
        near = suggestion(name, {*names, *(each.short_name for each in every)})
        listing = f" It has {', '.join(names[:_MOST_DRAFTS])}" if names else ""
        raise SetupError(f"{self._shown} has no launcher or kernel {name!r}.{near or listing}")

    def _entry_points(self, launchers: list[CudaFunction]) -> list[CudaFunction]:
        def is_clear(function: CudaFunction) -> bool:
            return not self._arguments(function).unknown

        fed = [each for each in launchers if self._arguments(each).has_tensors]
        return self._graph.entry_points(fed, is_clear)

    def _instance_of(self, function: CudaFunction) -> Instance:
        code = self._graph.own_code(function)
        if function.template:
            code = " ".join([code, *re.findall(r"#\s*include\s*<(\w+)", self._sources.texts[function.file])])
        floats = ["float32", *(name for name, words in _MENTIONS.items() if words.search(code))]
        return instance_of(function, self._found, floats, len(self._graph.overloads(function.name)) > 1)

    def _arguments(self, function: CudaFunction) -> Arguments:
        graph = self._graph
        ops = (function.short_name, *(op for op, name in graph.bound.items() if name == function.short_name))
        mutated = {name for op in ops for name in graph.mutated.get(op, ())}
        return Arguments(self._instance(function), graph.code(function), graph.code(function, on_host=True), mutated)

    def _files(self, function: CudaFunction) -> list[Path]:
        """The one that has the function's body, and those that define what it calls."""
        sources = self._sources
        homes = sources.providers.get(function.short_name) or [sources.main]
        others = (sources.providers.get(name, ()) for name in self._graph.reached(function.short_name))
        return list(dict.fromkeys(chain(homes, *others)))[: 1 if function.is_kernel else None]

    def draft(self, function: CudaFunction) -> Draft:
        instance, arguments, files = self._instance(function), self._arguments(function), self._files(function)
        paths = [relative_path(file, self._sources.folder) for file in files]
        target = [Line("cuda", listed(paths) if paths[1:] else scalar(paths[0]))]
        if self._sources.unlisted.intersection(files):
            target.append(Line("file_options", "[]", "the project's compile_commands do not list these files"))
        if self._sources.guessed:
            target.append(Line("options", listed(self._sources.guessed), "what its headers seem to need"))
        target.append(Line("kernel" if function.is_kernel else "call", scalar(instance.name), instance.guess))
        if function.is_kernel:
            target += _launch(arguments.sizes, self._graph.code(function))
        sections = {**arguments.sections(), "target": [*target, arguments.line()]}
        inputs = [line.key for line in sections["inputs"]]
        results = [line.key for line in sections["outputs"]]
        results += re.findall(r"\w+", "".join(line.value for line in sections[""] if line.key == "inplace"))
        reference = f"expr: ...  # gives {', '.join(results)} from {', '.join(inputs) or 'params'}"
        unknown = [*inputs, *(line.key for line in sections["outputs"])]
        return Draft(function.short_name, sections, reference, unknown, arguments.unknown)

    def checked_draft(self, function: CudaFunction, path: Path) -> Draft:
        """Drops the template arguments that the compiler refuses. If it refuses the first, all stay."""
        draft = self.draft(function)
        (case,) = load_text(render([draft]), path)
        units = [self._sources.units[file] for file in self._files(function)]
        size = sum(len(text) for unit in units for text in unit.texts.values())
        is_slow = size > _QUICK_TO_COMPILE or any(includes.torch_folders(unit.external) for unit in units)
        if isinstance(case, BadCase):
            draft.problem = case.error.cause
        elif is_slow or (function.is_host and self._launchers_compiled == _MOST_LAUNCHERS_COMPILED):
            draft.is_compiled = False
        else:
            self._launchers_compiled += function.is_host
            try:
                _keep_what_compiles(case, self._instance(function))
                draft = self.draft(function)
            except KerncheckError as error:
                draft.problem = error.cause
        return draft


def _launch(sizes: list[str], code: str) -> list[Line]:
    guess = "fill in the launch that the kernel is written for"
    grid = sizes[0] if sizes[1:] else f"cdiv({sizes[0]}, {_BLOCK})"
    lines = [Line("grid", scalar(grid), guess), Line("block", str(_BLOCK), guess)]
    if "extern __shared__" in code:
        lines.append(Line("shared", str(8 * _BLOCK), "fill in the bytes of `extern __shared__`"))
    if "this_grid" in code:
        lines.append(Line("cooperative", "true", "it syncs the grid, so all blocks must fit on the GPU at once"))
    return lines


def _keep_what_compiles(case: Case, instance: Instance) -> None:
    target = case.target
    assert isinstance(target, CudaTarget)
    known = Instantiations(target)
    first = {name: param.values[0] if isinstance(param, Choices) else param.min for name, param in case.params.items()}

    def compile_with(changes: dict[str, Value]) -> None:
        scope = case.scope({**first, **changes})
        if target.call:
            known.objects(case, scope, _ARCH)
        else:
            build(known.source(case, scope), fill(target.launches[0].kernel, scope), _ARCH)

    compile_with({})
    for choice in instance.choices:
        param = case.params[choice.name]
        assert isinstance(param, Choices)
        for text, value in list(zip(choice.values, param.values, strict=False))[1:]:
            try:
                compile_with({choice.name: value})
            except CompileError:
                choice.values.remove(text)
                choice.guess = "; ".join(filter(None, (choice.guess, f"{text} does not compile")))
