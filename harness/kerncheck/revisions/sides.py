"""One revision's side of a comparison: the working tree's cases, with that revision's code as their targets."""

import importlib.metadata
import json
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self
from urllib.parse import unquote, urlparse

from kerncheck.case.loader import load_paths
from kerncheck.case.model import BadCase, Case, CudaTarget, Function, Target
from kerncheck.cluster.sites import ChosenBackend
from kerncheck.config import Cases
from kerncheck.engine.baseline import Baseline
from kerncheck.engine.run import Demands, SelectedCase, run_cases
from kerncheck.engine.search import Search
from kerncheck.events import Listener
from kerncheck.reporting.folder import ResultsFolder
from kerncheck.results.corpus import Corpus
from kerncheck.results.model import Results
from kerncheck.revisions.checkout import Checkout, Repository, checkout_of
from kerncheck.revisions.weakening import written_under
from kerncheck.trees import PACKAGE_FOLDERS, Trees
from kerncheck.workers.protocol import Assignment
from kerncheck.workers.settings import BackendName
from kerncheck.workers.worker import Worker


@dataclass(frozen=True)
class Selection:
    """How the cases were chosen, so that another revision's can be chosen alike."""

    paths: Sequence[Path]
    wants: Callable[[str], bool]  # by name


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
        paths = [self.trees.in_own(path.resolve()) for path in self.selection.paths]
        return [case for case in load_paths(filter(Path.exists, paths)) if self.selection.wants(case.name)]

    def own_version(self, case: Case | BadCase) -> Case | BadCase | None:
        named = [each for each in self.own_cases if each.name == case.name]
        return next((each for each in named if len(named) == 1 or each.file == self.trees.in_own(case.file)), None)

    def with_own_code(self, case: Case) -> Case:
        """A `target` is code as well, with its grids and options. So the revision's own is taken where it has one."""
        if self.trees.own == self.trees.working:
            return case
        own = self.own_version(case)
        update: dict[str, object] = {"file": self.trees.in_own(case.file), "faults": {}}
        update |= {key: self._function(each) for key, each in case if isinstance(each, Function)}
        update |= {key: self._moved(each) for key in ("target", "same_bits_as") if (each := getattr(case, key))}
        if not isinstance(own, Case):
            return case.model_copy(update=update)
        if _has_other_target(own, case):
            if not _names(own) - own.workspace.keys() - own.let.keys() <= _names(case):
                return own  # its target cannot be given the working tree's params and tensors
            lets = {name: each for name, each in own.let.items() if name not in _names(case)}
            update |= {"workspace": own.workspace, "let": {**case.let, **lets}}
        twin = own.same_bits_as if case.same_bits_as else None
        return case.model_copy(update=update | {"target": own.target, "same_bits_as": twin})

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
                replayed = Baseline(like, ["*"]).of(case) if like and _has_other_target(own, case) else None
                case = running if running is own else case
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

    def _moved(self, target: Target) -> Target:
        in_own = self.trees.in_own
        if isinstance(target, CudaTarget):
            call = target.call and target.call.model_copy(update={"others": tuple(map(in_own, target.call.others))})
            return target.model_copy(
                update={"path": in_own(target.path), "folder": in_own(target.folder), "call": call}
            )
        if isinstance(target, Function) and isinstance(target.module, Path):
            return replace(target, module=in_own(target.module))
        return target

    def _function(self, function: Function) -> Function:
        """A reference comes from the working tree if the revision lacks it."""
        if isinstance(function.module, Path):
            with suppress(OSError):
                if function.name.partition(".")[0].encode() in (own := self.trees.in_own(function.module)).read_bytes():
                    return replace(function, module=own)
        return function


def _has_other_target(own: Case | BadCase | None, case: Case) -> bool:
    return isinstance(own, Case) and written_under(own, "target") != written_under(case, "target")


def _names(case: Case) -> set[str]:
    return {*case.params, *case.let, *case.inputs, *case.outputs, *case.workspace}


class Revisions:
    """Makes and builds checkouts, and removes them at its end."""

    def __init__(self, repository: Repository, selection: Selection, build: str | None) -> None:
        self._repository, self._selection, self._build = repository, selection, build
        self._working = Trees(repository.root, repository.root, _installed_modules(repository.root))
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

    def side(self, trees: Trees, choice: ChosenBackend) -> Side:
        return Side(trees, self._selection, choice)

    def _new_checkout(self) -> Checkout:
        self.checkouts.append(self._stack.enter_context(checkout_of(self._repository)))
        return self.checkouts[-1]

    def _built(self, checkout: Checkout) -> Trees:
        trees = replace(self._working, own=checkout.root)
        checkout.build(self._build, trees)
        return trees


def _installed_modules(root: Path) -> frozenset[str]:
    """The top-level modules of each distribution that was installed from this repository, or has a package in it."""
    owners = importlib.metadata.packages_distributions()
    folders = [root / folder for folder in PACKAGE_FOLDERS]
    packages = (
        name for name in owners if name.isidentifier() and name not in ("test", "tests", "benchmarks", "examples")
    )
    ours = {
        each
        for name in packages
        if any((folder / name / "__init__.py").is_file() for folder in folders)
        for each in owners[name]
    }
    for distribution in importlib.metadata.distributions():
        with suppress(ValueError, KeyError, TypeError):
            origin = urlparse(json.loads(distribution.read_text("direct_url.json") or "")["url"])
            if (
                origin.scheme == "file"
                and Path(unquote(origin.path)).is_relative_to(root)
                and Path(unquote(origin.path)).is_dir()
            ):
                ours.add(distribution.name)
    return frozenset(name for name, each in owners.items() if ours.intersection(each) and name.isidentifier()) - {
        "kerncheck"
    }
