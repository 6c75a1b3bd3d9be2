"""Checkouts of kerncheck's own, which borrow the objects of the user's repository and leave no trace in it."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from kerncheck.errors import SetupError, display_path
from kerncheck.git import GitError, environment, git, root_of
from kerncheck.results.output_lock import locked
from kerncheck.trees import PACKAGE_FOLDERS, Trees, is_environment

_PREFIX = f"kerncheck-checkout-{os.getuid()}-"
_SUBMODULE = "160000"
# Runs a command, and ends its process group when our end of its input closes, as that does if we are killed.
_TETHERED = 'exec 3<&0; (read -r line <&3; kill -KILL 0) & exec /bin/sh -c "$0" </dev/null 3<&-'
_DEEPEN = "This clone is shallow: run `git fetch --unshallow`, or give actions/checkout a larger `fetch-depth`"


class Repository:
    """The user's. It is only read."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.store = root / git(root, "rev-parse", "--git-common-dir")

    @classmethod
    def holding(cls, files: list[Path]) -> "Repository":
        """That of the working directory, or else that of the case files."""
        for folder in (Path.cwd(), files[0].parent):
            if (root := root_of(folder)) and all(file.is_relative_to(root) for file in files):
                return cls(root)
        try:
            git(files[0].parent, "rev-parse", "--show-toplevel")
        except GitError as error:
            raise SetupError(f"{display_path(files[0])} must be in a git repository. git says: {error}") from None
        raise SetupError("the case files must all be in one git repository")

    @property
    def is_shallow(self) -> bool:
        return (self.store / "shallow").exists()

    @property
    def other_trees(self) -> tuple[Path, ...]:
        """Those of `git worktree`."""
        lines = git(self.root, "worktree", "list", "--porcelain").splitlines()
        roots = (Path(line.removeprefix("worktree ")).resolve() for line in lines if line.startswith("worktree "))
        return tuple(root for root in roots if root != self.root)

    def commit(self, revision: str) -> str:
        try:
            return git(self.root, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
        except GitError:
            cure = f" {_DEEPEN}." if self.is_shallow else ""
            with suppress(GitError):
                git(self.root, "rev-parse", "--verify", f"refs/remotes/origin/{revision}")
                cure = f" Did you mean 'origin/{revision}'?"
            raise SetupError(f"{display_path(self.root)} has no revision {revision!r}.{cure}") from None

    def require_ancestor(self, good: str, bad: str) -> None:
        try:
            git(self.root, "merge-base", "--is-ancestor", good, bad)
        except GitError:
            cure = _DEEPEN if self.is_shallow else "Give the older commit first, or take their `git merge-base`"
            raise SetupError(f"{good[:10]} is no ancestor of {bad[:10]}. {cure}") from None


class Checkout:
    def __init__(self, repository: Repository, root: Path) -> None:
        self.repository, self.root = repository, root
        _borrow(repository.store, root)

    def git(self, *arguments: str) -> str:
        return git(self.root, *arguments)

    def title(self, commit: str, name: str = "%h") -> str:
        return self.git("show", "--no-patch", "--no-show-signature", f"--format={name} %s", commit)

    def switch(self, commit: str) -> None:
        """Ignored files stay, so that a build need not start over."""
        _switch(self.repository.store, self.repository.root, self.root, commit)

    def copy_working_tree(self) -> None:
        """Without the files that git ignores."""
        self.switch(self.repository.commit("HEAD"))
        _copy(self.repository.root, self.root)

    def build(self, command: str | None, trees: Trees) -> None:
        """Runs the user's command where kerncheck itself was started, but in this checkout."""
        if command is not None:
            folder = trees.in_own(Path.cwd()) if Path.cwd().is_relative_to(trees.working) else self.root
            folder.mkdir(parents=True, exist_ok=True)
            sys.stdout.flush()
            arguments, variables = ["/bin/sh", "-c", _TETHERED, command], _build_environment(trees)
            with subprocess.Popen(
                arguments, cwd=folder, stdin=subprocess.PIPE, env=variables, start_new_session=True
            ) as done:
                done.wait()
            if done.returncode:
                raise SetupError(
                    f"--build exits with status {done.returncode} at {self.git('rev-parse', '--short', 'HEAD')}"
                )


@contextmanager
def checkout_of(repository: Repository) -> Iterator[Checkout]:
    """An empty one. Those that killed runs have left are removed first."""
    for stale in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/in-use"):
        with suppress(OSError), locked(stale):
            shutil.rmtree(stale.parent)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True)))
        (folder / "new").touch()
        stack.enter_context(locked(folder / "new"))
        (folder / "new").rename(folder / "in-use")  # only now, so that no other run finds it unlocked
        yield Checkout(repository, folder.resolve() / (repository.root.name or "root"))


def _build_environment(trees: Trees) -> dict[str, str]:
    """A build may import the project, as a code generator does, and must get the checkout's."""
    variables = environment()
    entries = (Path(each).resolve() for each in variables.get("PYTHONPATH", "").split(os.pathsep) if each)
    folders = (trees.own / each for each in PACKAGE_FOLDERS)
    path = [
        *(folder for folder in folders if any((folder / name).is_dir() for name in trees.installed)),
        *(trees.in_own(trees.in_working(entry)) for entry in entries),
    ]
    return variables | ({"PYTHONPATH": os.pathsep.join(map(str, path))} if path else {})


def _borrow(store: Path, root: Path) -> None:
    root.mkdir(parents=True, exist_ok=True)
    hashing = git(store, f"--git-dir={store}", "rev-parse", "--show-object-format")
    git(root, "init", "--quiet", "--template=", f"--object-format={hashing}")
    (root / ".git/objects/info/alternates").write_bytes(os.fsencode(store.resolve() / "objects") + b"\n")
    git(root, "config", "lfs.storage", store.resolve() / "lfs")
    if (store / "shallow").exists():
        shutil.copyfile(store / "shallow", root / ".git/shallow")


def _switch(store: Path, working: Path, root: Path, commit: str) -> None:
    try:
        git(root, "checkout", "--quiet", "--force", "--detach", commit)
    except GitError as error:
        cure = "If this is a partial clone, or a submodule that lacks the commit, fetch it first"
        raise SetupError(f"cannot check out {commit[:10]} of {display_path(working)}. {cure}.\n{error}") from None
    if missing := git(root, "ls-files", "--deleted"):  # git says no more of a file whose object it lacks
        cure = "If this is a partial clone, fetch it without `--filter`"
        raise SetupError(f"{display_path(working)} lacks {missing.splitlines()[0]} at {commit[:10]}. {cure}")
    git(root, "clean", "--quiet", "-d", "--force", "--force")
    for entry in filter(None, git(root, "ls-tree", "-r", "-z", commit).split("\0")):
        about, _, path = entry.partition("\t")
        if about.startswith(_SUBMODULE) and (inner := _submodule_store(store, working, path)):
            _borrow(inner, root / path)
            _switch(inner, working / path, root / path, about.split()[2])


def _submodule_store(store: Path, working: Path, path: str) -> Path | None:
    """None for one that the user has never checked out, which stays empty here too."""
    if (working / path / ".git").exists():
        return working / path / git(working / path, "rev-parse", "--git-common-dir")
    return store / "modules" / path if (store / "modules" / path).is_dir() else None


def _copy(working: Path, root: Path) -> None:
    def listed(folder: Path, *options: str) -> set[str]:
        return set(filter(None, git(folder, "ls-files", "-z", *options).split("\0")))

    names = listed(working, "--cached", "--others", "--exclude-standard")
    for name in sorted(names | (listed(root) if (root / ".git").exists() else set())):
        source, copy = working / name, root / name
        if copy.is_symlink() or copy.is_file():
            copy.unlink()
        if name not in names or is_environment(source, working):
            continue
        if source.is_symlink() or source.is_file():
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(source, copy, follow_symlinks=False)
        elif (source / ".git").exists():
            _copy(source, copy)
