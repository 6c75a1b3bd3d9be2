"""What a CUDA target's file must be compiled for, over all of a case's examples, so that one compile serves them."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress

from kerncheck.case.arguments import Argument, Array, Cxx, NamedStruct
from kerncheck.case.expressions import Expr, Value, fill, placeholders
from kerncheck.case.model import CallSpec, Case, Choices, CudaTarget, LaunchSpec
from kerncheck.compile.host.entry import Call, Members, Shape
from kerncheck.compile.host.objects import HostSource, Objects, objects_with
from kerncheck.compile.kernel import Source
from kerncheck.errors import CaseError, CompileError
from kerncheck.examples.plan import survey
from kerncheck.examples.sizes import behind

Scope = Mapping[str, Value]

_MOST_COMBINATIONS = 2**14


class Instantiations:
    """Gives an example's source, which lists all that the case asks of the file under the same options."""

    def __init__(self, target: CudaTarget) -> None:
        self._target = target
        self._sources: dict[tuple[str, ...], Source] = {}
        self._scopes: dict[tuple[str, ...], list[Scope]] | None = None

    def source(self, case: Case, scope: Scope) -> Source:
        options = self._options(scope)
        if self._scopes is None:
            self._scopes = defaultdict(list)
            for each in _scopes(case, self._target):
                self._scopes[self._options(each)].append(each)
        if options not in self._sources:
            self._sources[options] = _source(self._target, options, self._scopes[options])
        return self._sources[options]

    def objects(self, case: Case, scope: Scope, arch: str) -> tuple[Objects, int]:
        """The build that holds the example's call, and the call's position in it."""
        source, spec = self.source(case, scope), self._target.call
        assert isinstance(source, HostSource) and spec is not None
        try:
            return objects_with(source, _call(spec, scope), arch)
        except CompileError as error:
            raise type(error)(error.cause, spec.where) from None

    def _options(self, scope: Scope) -> tuple[str, ...]:
        return tuple(fill(option, scope) for option in self._target.options)


def _scopes(case: Case, target: CudaTarget) -> Iterator[Scope]:
    """Values that reach every instantiation: all choices or, where sizes have a say, those that the audit takes."""
    texts = [*target.options, *(target.call.texts if target.call else ())]
    texts += [text for spec in target.launches for text in (spec.kernel, *_cxx_sizes(spec))]
    deciding = behind(case, (name for text in texts for name in placeholders(text))) & case.params.keys()
    params = {name: each for name, each in case.params.items() if name in deciding}
    choices = {name: each.values for name, each in params.items() if isinstance(each, Choices)}
    is_listed = len(choices) == len(deciding) and math.prod(map(len, choices.values())) <= _MOST_COMBINATIONS
    if is_listed and (case.draw or not deciding):
        rows = [dict(zip(choices, row, strict=True)) for row in itertools.product(*choices.values())]
    else:
        rows = [dict(each.params) for each in survey(case)]
    for row in rows:
        with suppress(CaseError):  # a `let` that `where` guards
            scope = dict(row)
            for name, definition in case.let.items():
                if behind(case, [name]) & case.params.keys() <= row.keys():
                    scope[name] = definition.value(scope)
            is_admitted = all(_may_be(True, each, scope) for each in case.where)
            if is_admitted and (target.call or _may_be(False, case.rejects, scope)):
                yield scope


def _may_be(wanted: bool, condition: Expr | None, scope: Scope) -> bool:
    """Whether the condition has that value, or depends on more than the scope has."""
    return condition is None or not condition.names <= scope.keys() or condition.holds(scope) == wanted


def _source(target: CudaTarget, options: tuple[str, ...], scopes: list[Scope]) -> Source:
    if spec := target.call:
        calls = tuple(dict.fromkeys(_call(spec, scope) for scope in scopes))
        own = target.file_options
        return HostSource(
            target.path, options, "nvcc", folder=target.folder, files=target.files, file_options=own, calls=calls
        )
    options = (*itertools.chain(*target.file_options), *options)
    launches = []
    for scope, launch in itertools.product(scopes, target.launches):
        with suppress(CaseError):
            launches += [(launch, scope)] if _may_be(True, launch.when, scope) else []
    kernels = tuple(dict.fromkeys(fill(launch.kernel, scope) for launch, scope in launches))
    sizes = tuple(dict.fromkeys(fill(text, scope) for launch, scope in launches for text in _cxx_sizes(launch)))
    return Source(target.path, options, target.compiler, target.form, target.folder, kernels=kernels, sizes=sizes)


def _cxx_sizes(spec: LaunchSpec) -> list[str]:
    return [size.text for size in spec.sizes if isinstance(size, Cxx)]


def _call(spec: CallSpec, scope: Scope) -> Call:
    return Call(fill(spec.function, scope), tuple(_shape(argument, scope) for argument in spec.args))


def _shape(argument: Argument | Array, scope: Scope) -> Shape:
    match argument:
        case Cxx():
            return fill(argument.text, scope)
        case NamedStruct():
            return Members(tuple(argument.members), tuple(_shape(each, scope) for each in argument.members.values()))
        case Array():
            return Members(None, tuple(_shape(each, scope) for each in argument.items))
    return None
