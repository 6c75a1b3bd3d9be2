"""One revision's side of a comparison: the working tree's cases, with that revision's code as their targets."""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self, cast

from kerncheck.case.documents import read_text
from kerncheck.case.loader import is_case_file, load_file, load_paths, load_text
from kerncheck.case.model import BadCase, Case, CudaTarget, Function, Target
from kerncheck.case.project import defaults_in, project_defaults
from kerncheck.cluster.sites import ChosenBackend
from kerncheck.config import Cases
from kerncheck.engine.baseline import Baseline
from kerncheck.engine.run import Demands, SelectedCase, run_cases
from kerncheck.engine.search import Search
from kerncheck.errors import CaseError
from kerncheck.events import Listener
from kerncheck.git import git
from kerncheck.reporting.folder import ResultsFolder
from kerncheck.results.corpus import Corpus
from kerncheck.results.model import Results
from kerncheck.revisions.checkout import Checkout, Repository, checkout_of
from kerncheck.revisions.grafting import grafted, has_other_target
from kerncheck.revisions.installs import project_modules
from kerncheck.revisions.weakening import written_under
from kerncheck.trees import Trees
from kerncheck.workers.protocol import Assignment
from kerncheck.workers.settings import BackendName
from kerncheck.workers.worker import Worker

_CHECKING = ("params", "let", "where", "inputs", "outputs")  # whose edits may hide a fault, however harmless they read


@dataclass(frozen=True)
class Selection:
    """How the cases were chosen, so that another revision's can be chosen alike."""

    paths: Sequence[Path]
    wants: Callable[[str], bool]  # by name
    cases: Cases  # those that this gave in the working tree


@dataclass
class Side:
    """Its checkout must stay at the revision for as long as it is used."""

    trees: Trees
    selection: Selection
    choice: ChosenBackend
    searches: dict[str, Search] = field(default_factory=dict)  # by the case's identity, once it has run

    def __post_init__(self) -> None:
        self.choice = replace(self.choice, settings=replace(self.choice.settings, trees=self.trees))

    @cached_property
    def own_cases(self) -> Cases:
        """As this revision has them."""
        return [case for case in self._at_the_paths if self.selection.wants(case.name)]

    @cached_property
    def _at_the_paths(self) -> Cases:
        paths = [self.trees.in_own(path.resolve()) for path in self.selection.paths]
        return list(load_paths(filter(Path.exists, paths)))

    def gone(self, cases: Cases) -> Cases:
        """This revision's cases that none of these continues, also in a folder that has moved since."""
        kept = [own for case in cases if (own := self.own_version(case))]
        is_moved = any(
            path.is_dir() and not self.trees.in_own(path.resolve()).exists() for path in self.selection.paths
        )
        folders = {own.file.parent for own in kept} if is_moved else set()
        moved = [
            own for own in self._moved_in.values() if own.file.parent in folders and self.selection.wants(own.name)
        ]
        continued = {(own.file, own.name) for own in kept}
        left = {(own.file, own.name): own for own in (*self.own_cases, *moved)}
        return [own for key, own in left.items() if key not in continued]

    def own_version(self, case: Case | BadCase) -> Case | BadCase | None:
        """It may have had another name, or been in another file."""
        if named := [each for each in self.own_cases if each.name == case.name]:
            return next((each for each in named if len(named) == 1 or each.file == self.trees.in_own(case.file)), None)
        return self._renamed.get(case.name) or self._moved_in.get(case.name)

    @cached_property
    def _renamed(self) -> dict[str, Case]:
        """By the new name. A case that is gone became the new one with its target, and the most other keys of its."""
        cases = self.selection.cases
        earlier = {(own.file, own.name): own for own in (*self.own_cases, *self._left_out(), *self._moved_in.values())}
        gone, new = _only_in([*earlier.values()], cases), _only_in(cases, [*earlier.values()])
        pairs = [(old, case) for old in gone for case in new if _code_of(old) == _code_of(case)]
        renamed: dict[str, Case] = {}
        for old, case in sorted(pairs, key=lambda pair: _edited_keys(*pair)):
            if all(old is not each for each in renamed.values()):
                renamed.setdefault(case.name, old)
        return renamed

    def _left_out(self) -> list[Case]:
        """The cases that `-k` does not choose here, and that their file in the working tree no longer has."""
        files = {self.trees.in_own(case.file): case.file for case in self.selection.cases}
        unchosen = [own for own in self._at_the_paths if own.file in files and not self.selection.wants(own.name)]
        return _only_in(unchosen, [case for file in {files[own.file] for own in unchosen} for case in load_file(file)])

    @cached_property
    def _moved_in(self) -> dict[str, Case]:
        """The cases in files that the working tree no longer has, wherever those were."""
        own, working = self.trees.own, self.trees.working
        names = [] if own == working else git(own, "ls-files", "-z").split("\0")
        files = (own / name for name in names if is_case_file(own / name) and not (working / name).exists())
        return {case.name: case for file in files for case in load_file(file) if isinstance(case, Case)}

    def with_own_judges(self, case: Case) -> Case:
        """`case` has this revision's code already. Now it also gets its `reference` and `validate`, if it had them."""
        if not isinstance(own := self.own_version(case), Case):
            return case
        judges = {key: getattr(own, key) for key in ("reference", "validator")}
        return case.model_copy(update=judges)

    def with_own_code(self, case: Case) -> Case:
        """A `target` is code as well, with its grids and options. So the revision's own is taken where it has one."""
        if self.trees.own == self.trees.working:
            return case
        own = self.own_version(case)
        update: dict[str, object] = {"file": self.trees.in_own(case.file), "faults": {}}
        update |= {
            key: self._function(each, getattr(own, key, None)) for key, each in case if isinstance(each, Function)
        }
        update |= {key: _moved(each, self.trees) for key in ("target", "same_bits_as") if (each := getattr(case, key))}
        if not isinstance(own, Case):
            if case.project_defaults:
                targets = {key: update.get(key) for key in ("target", "same_bits_as")}
                update |= {
                    key: _with_own_defaults(each, case) for key, each in targets.items() if isinstance(each, CudaTarget)
                }
            return case.model_copy(update=update)
        if (joined := grafted(case, own)) is None:
            return own.model_copy(update={"name": case.name})
        twin = own.same_bits_as if case.same_bits_as else None
        return joined.model_copy(update=update | {"target": own.target, "same_bits_as": twin})

    def as_it_was(self, case: Case) -> Case | None:
        """This revision's version of an edited case, with the target that `case` has. None if that shows nothing."""
        own = self.own_version(case)
        if not isinstance(own, Case) or all(written_under(own, key) == written_under(case, key) for key in _CHECKING):
            return None
        # A file of this revision's would import the other's modules. Edits there show when its judges run.
        judges = {
            key: getattr(case, key) for key in ("reference", "validator") if isinstance(getattr(own, key), Function)
        }
        rest: dict[str, object] = {"file": case.file, "same_bits_as": None, "faults": {}, "archs": ()}
        joined = grafted(own, case)
        return joined and joined.model_copy(update=judges | rest)

    def missing_database(self, case: Case | BadCase) -> Path | None:
        """The `compile_commands` for want of which this revision's own case does not load."""
        if isinstance(own := self.own_version(case), BadCase) and isinstance(case, Case):
            with suppress(CaseError):
                file = project_defaults(own.file.parent).get("compile_commands")
                if isinstance(case.target, CudaTarget) and isinstance(file, Path) and not file.exists():
                    return Path(os.path.relpath(file, self.trees.own))
        return None

    def run(
        self,
        entries: Sequence[SelectedCase],
        folder: ResultsFolder,
        listener: Listener,
        demands: Demands,
        corpus: Corpus | None,
        like: Results | None = None,
    ) -> Results:
        """Reports and reproducers name the working tree's files. `like` are the other side's results."""
        shown, plans = [], {}
        for entry in entries:
            if isinstance(case := entry.case, Case):
                own, running = self.own_version(case), self.with_own_code(case)
                # What is drawn depends a little on the target's text, so then the other side's examples are added.
                is_other = isinstance(own, Case) and has_other_target(case, own)
                replayed = Baseline(like, ["*"]).of(case) if like and is_other else None
                case = case if running.document is case.document else running
                plans[id(case)] = entry.identity, running, replayed
            shown.append(replace(entry, case=case))

        def work(search: Search) -> None:
            identity, search.case, search.baseline = plans[id(search.case)]
            self.searches[identity] = search
            search.run()

        return run_cases(shown, self.choice, folder, listener, work, demands=demands, corpus=corpus)

    def worker(self, case: Case, *, only_values: bool = False, backend: BackendName | None = None) -> Worker:
        """`case` has this revision's code already."""
        settings = self.choice.settings
        return Worker(Assignment(replace(settings, backend=backend or settings.backend), case, only_values=only_values))

    def _function(self, function: Function, own_function: object) -> Function:
        """A reference that the revision lacks comes from the working tree, or is the one that its own case names."""
        if isinstance(function.module, Path):
            with suppress(OSError):
                if function.name.partition(".")[0].encode() in (own := self.trees.in_own(function.module)).read_bytes():
                    return replace(function, module=own)
        elif isinstance(own_function, Function):
            return own_function
        return function


def _moved(target: Target, trees: Trees) -> Target:
    in_own = trees.in_own
    if isinstance(target, CudaTarget):
        call = target.call and target.call.model_copy(update={"others": tuple(map(in_own, target.call.others))})
        return target.model_copy(update={"path": in_own(target.path), "folder": in_own(target.folder), "call": call})
    if isinstance(target, Function) and isinstance(target.module, Path):
        return replace(target, module=in_own(target.module))
    return target


def _with_own_defaults(target: CudaTarget, case: Case) -> CudaTarget:
    """For a target that was moved to a checkout: that project's compile settings, in place of the working tree's."""
    if target.form != "cuda":
        return target
    theirs, own = defaults_in(case.file.parent), defaults_in(target.folder)
    dropped, added = (cast(tuple[str, ...], each["options"]) for each in (theirs, own))
    compiler = own.get("compiler", "auto") if target.compiler == theirs.get("compiler", "auto") else target.compiler
    return target.model_copy(update={"options": added + target.options[len(dropped) :], "compiler": compiler})


def _only_in(cases: Cases, others: Cases) -> list[Case]:
    names = {case.name for case in others}
    return [case for case in cases if isinstance(case, Case) and case.name not in names]


def _code_of(case: Case) -> object:
    """What its target runs, wherever that is."""
    target = case.target
    if isinstance(target, CudaTarget):
        return target.call.function if target.call else {each.kernel.partition("<")[0] for each in target.launches}
    return target.name if isinstance(target, Function) else target.text


def _edited_keys(old: Case, new: Case) -> int:
    return sum(written_under(old, key) != written_under(new, key) for key in Case.file_keys().keys() - {"name"})


class Revisions:
    """Makes and builds checkouts, and removes them at its end."""

    def __init__(self, repository: Repository, selection: Selection, build: str | None) -> None:
        self._repository, self._selection, self._build = repository, selection, build
        root, others = repository.root, repository.other_trees
        self._working = Trees(root, root, project_modules(root, others), others)
        self._stack = ExitStack()
        self.checkouts: list[Checkout] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def at(self, commit: str, checkout: Checkout | None = None) -> Trees:
        """In a new checkout, unless one is given."""
        checkout = checkout or self._new_checkout()
        checkout.switch(commit)
        return self._built(checkout)

    def working_tree(self) -> Trees:
        """A build would write to it, so that gets a copy."""
        if self._build is None:
            return self._working
        (checkout := self._new_checkout()).copy_working_tree()
        return self._built(checkout)

    def cases(self, built: Trees) -> Cases:
        """The working tree's. One that names a file which only `--build` makes is loaded in that checkout."""
        cases, back = list(self._selection.cases), Trees(built.own, built.working)
        for place, case in enumerate(cases if self._build is not None else ()):
            if isinstance(case, BadCase) and case.file.is_file():
                with suppress(CaseError):
                    for each in load_text(read_text(case.file), built.in_own(case.file)):
                        if isinstance(each, Case) and each.name == case.name:
                            code = {key: _moved(part, back) for key, part in each if isinstance(part, Target)}
                            cases[place] = each.model_copy(update=code | {"file": case.file})
        self._selection = replace(self._selection, cases=cases)
        return cases

    def side(self, trees: Trees, choice: ChosenBackend) -> Side:
        return Side(trees, self._selection, choice)

    def _new_checkout(self) -> Checkout:
        self.checkouts.append(self._stack.enter_context(checkout_of(self._repository)))
        return self.checkouts[-1]

    def _built(self, checkout: Checkout) -> Trees:
        trees = replace(self._working, own=checkout.root)
        checkout.build(self._build, trees)
        return trees
