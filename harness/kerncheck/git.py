"""Asks git about the user's repository. Nothing here writes to it."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path

from kerncheck.errors import SetupError

# A git hook sets these, and they would turn a command in a checkout of ours on the user's index or branches.
_OF_ONE_REPOSITORY = (
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX", "GIT_OBJECT_DIRECTORY"),
    *("GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_SHALLOW_FILE"),
)


class GitError(SetupError):
    """The cause is what git printed."""


def environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _OF_ONE_REPOSITORY}


def git(folder: Path, *arguments: str | Path) -> str:
    """What the command prints, without its last line's end."""
    command = ["git", "--no-optional-locks", "-c", f"core.hooksPath={os.devnull}", "-C", folder, *arguments]
    try:
        done = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, env=environment(), check=False)
    except OSError as error:
        raise GitError(f"git does not start: {error.strerror}") from None
    if done.returncode:
        raise GitError(os.fsdecode(done.stderr or done.stdout).strip())
    return os.fsdecode(done.stdout).removesuffix("\n")


def root_of(folder: Path) -> Path | None:
    """That of the working tree which holds the folder."""
    with suppress(GitError):
        return Path(git(folder, "rev-parse", "--show-toplevel"))
    return None


def commit_of(folder: Path) -> str:
    """The one that is checked out, with a `+` if tracked files differ from it. Empty outside a repository."""
    with suppress(GitError):
        commit = git(folder, "rev-parse", "--verify", "HEAD")
        return commit + "+" * bool(git(folder, "status", "--porcelain", "--untracked-files=no"))
    return ""


def path_in(root: Path | None, file: Path) -> str | None:
    """As git names the file, or None if it lies outside that working tree."""
    return file.relative_to(root).as_posix() if root is not None and file.is_relative_to(root) else None
